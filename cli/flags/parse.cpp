#include "cli/flags/parse.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/files.h"
#include "base/text.h"
#include "cli/flags/manual.h"
#include "cli/flags/mistakes.h"

namespace allocprof::flags {
namespace {

class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() {
    column_width(kNameColumns);
    label("SUBCOMMAND", "COMMAND");
  }

  // CLI11 cannot list the words after "--", which it never sees.
  std::string make_usage(const CLI::App* app, std::string name) const override {
    if (!app->get_prefix_command()) return Formatter::make_usage(app, std::move(name));
    return fmt::format("Usage: {} [OPTIONS] -- COMMAND [ARGUMENT...]\n", name);
  }

  // CLI11 indents each line of a description, but does not break long ones.
  std::string make_option_desc(const CLI::Option* option) const override {
    std::string text = option->get_description();
    for (size_t start = 0; text.size() - start > kDescriptionColumns;) {
      const size_t blank = text.rfind(' ', start + kDescriptionColumns);
      if (blank == std::string::npos || blank < start) break;
      text[blank] = '\n';
      start = blank + 1;
    }
    return text;
  }

 private:
  // Together they fill 100 columns. The first fits nearly every flag with the name of its value.
  static constexpr size_t kNameColumns = 28;
  static constexpr size_t kDescriptionColumns = 72;
};

Result<std::string> generated_file(const CLI::App& app, std::string_view kind) {
  constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
  const Command program = describe(app);
  if (kind == "bash") return bash_completion(program);
  if (kind == "zsh") return zsh_completion(program);
  if (kind == "fish") return fish_completion(program);
  if (kind != "man") return fail("--generate takes man, bash, zsh or fish");
  return read_all(STDIN_FILENO, kMaxTemplateBytes).map([&](const std::string& page) {
    return man_page(program, app.version(), page);
  });
}

int generate(const CLI::App& app, std::string_view kind) {
  const auto written = generated_file(app, kind).and_then(
      [](const std::string& text) { return write_all(STDOUT_FILENO, text); });
  if (!written) fmt::print(stderr, "{}: {}\n", app.get_name(), written.error().message);
  return written ? 0 : kExitFailed;
}

// The first word that the parser of `app` could not place. Those after it are often only its value.
std::optional<std::string> unknown_word(const CLI::App& app) {
  std::vector<std::string> words = app.remaining();
  std::erase(words, "--");
  if (words.empty() || (app.get_prefix_command() && !words[0].starts_with('-'))) return std::nullopt;
  return words[0];
}

int refuse_usage(const CLI::App& app, const std::string& message) {
  const std::string name = app.get_parent() ? app.get_parent()->get_name() : app.get_name();
  fmt::print(stderr, "{0}: {1} (see '{0}{2} --help')\n", name, printable(message),
             app.get_parent() ? " " + app.get_name() : "");
  return kExitUsage;
}

}  // namespace

void lay_out_help(CLI::App& app) { app.formatter(std::make_shared<HelpFormatter>()); }

std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "--generate") return generate(app, argv[2]);
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const CLI::App* command = app.get_subcommands().empty() ? &app : app.get_subcommands()[0];
    if (error.get_exit_code() == 0) {
      // Help is given whatever else is wrong, unless it was asked about a command that does not exist.
      const auto word =
          command == &app && app.get_require_subcommand_max() > 0 ? unknown_word(app) : std::nullopt;
      if (!word || word->starts_with('-')) return app.exit(error);
    }
    // An unknown word comes first, since a mistyped flag is often why a required one is missing.
    for (const CLI::App* parser : std::array<const CLI::App*, 2>{&app, command}) {
      if (const auto word = unknown_word(*parser))
        return refuse_usage(*parser, explain_unknown_word(*word, describe(*parser)));
    }
    return refuse_usage(*command, error.what());
  }
}

}  // namespace allocprof::flags
