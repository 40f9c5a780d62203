#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include "cli/flags/manual.h"

namespace allocprof::flags {
namespace {

// Unescaped, roff would print typographic hyphens and quotes, which cannot be pasted into a shell.
std::string roff(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"`", "\\(aq"}});
}

// `heading` formats the name of each group but the first, which is that of the section.
std::string roff_flags(const Command& command, std::string_view heading) {
  std::string text;
  std::string_view group = "Options";
  for (const Argument& flag : command.flags) {
    if (flag.group != group) text += fmt::format(fmt::runtime(heading), flag.group);
    group = flag.group;
    text += ".TP\n";
    if (!flag.short_name.empty()) text += fmt::format("\\fB{}\\fR, ", roff(flag.short_name));
    text += fmt::format("\\fB{}\\fR", roff(flag.name));
    if (!flag.value_name.empty()) text += fmt::format(" \\fI{}\\fR", roff(flag.value_name));
    text += fmt::format("\n{}.\n", roff(flag.help));
  }
  return text;
}

// In --help a remark stands beside its example, after two blanks. A man page is narrower, so it goes above.
std::string roff_examples(const Command& command) {
  std::string text = ".EX\n";
  for (const std::string& example : command.examples) {
    const size_t gap = example.find("  ");
    if (gap != std::string::npos)
      text += "# " + roff(example.substr(example.find_first_not_of(' ', gap))) + "\n";
    text += roff(example.substr(0, gap)) + "\n";
  }
  return text + ".EE\n";
}

std::string roff_commands(const Command& program) {
  std::string text;
  for (const Command& command : program.commands) {
    text += fmt::format(".SS {}\n{}.\n", roff(command.usage), roff(command.summary));
    for (const Argument& positional : command.positionals)
      text += fmt::format(".TP\n.I {}\n{}.\n", roff(positional.name), roff(positional.help));
    text += roff_flags(command, ".PP\n{}:\n") + ".PP\nExamples:\n.PP\n" + roff_examples(command);
  }
  return text;
}

}  // namespace

std::string man_page(const Command& program, const std::string& version, std::string_view page) {
  return absl::StrReplaceAll(std::string(page), {{"@VERSION@", version},
                                                 {"@OPTIONS@\n", roff_flags(program, ".SS {}\n")},
                                                 {"@COMMANDS@\n", roff_commands(program)},
                                                 {"@EXAMPLES@\n", roff_examples(program)}});
}

}  // namespace allocprof::flags
