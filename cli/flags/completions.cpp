#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "cli/flags/manual.h"

namespace allocprof::flags {
namespace {

constexpr const char* kListUnits =
    "systemctl list-units --type=service,slice,scope --plain --no-legend 2>/dev/null";

std::string shell_quoted(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

std::string spaced(const std::vector<std::string>& words) { return fmt::format("{}", fmt::join(words, " ")); }

// How each shell is told to offer a flag's value.
struct Offers {
  std::string bash;
  std::string zsh;
  std::string fish;
};

Offers offers_for(const Argument& flag) {
  const std::string words = spaced(flag.words);
  switch (flag.offer) {
    case Offer::kWords:
      return {"offers=" + shell_quoted(words), "(" + words + ")", "-x -a " + shell_quoted(words)};
    case Offer::kFiles:
      return {"_filedir", "_files", "-r -F"};
    case Offer::kFolders:
      return {"_filedir -d", "_files -/", "-x -a '(__fish_complete_directories)'"};
    case Offer::kPids:
      return {"offers=$(cd /proc && echo [0-9]*)", "_pids", "-x -a '(__fish_complete_pids)'"};
    case Offer::kUnits:
      return {fmt::format("offers=$({} | cut -d' ' -f1)", kListUnits),
              std::string("{compadd -- ${${(f)\"$(") + kListUnits + ")\"}%% *}}",
              "-x -a '(__fish_systemctl_services)'"};
    case Offer::kNothing:
      break;
  }
  return {":", " ", "-x"};
}

// The scripts below mark their blanks as @NAME@, since shells use every kind of bracket.

constexpr const char* kBashScript = R"sh(# Completion of @PROGRAM@ for bash.
_@PROGRAM@() {
  local cur prev words cword split command='' offers='' i
  _init_completion -s || return
  for ((i = 1; i < COMP_CWORD; i++)); do
    if [[ $command && ' @LAUNCHERS@ ' == *" $command "* && ${COMP_WORDS[i]} == -- ]]; then
      _command_offset $((i + 1))
      return
    fi
    if [[ ! $command && ' @COMMANDS@ ' == *" ${COMP_WORDS[i]} "* ]]; then command=${COMP_WORDS[i]}; fi
  done
  case $command in
@CASES@  esac
  if [[ $offers ]]; then mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$cur"); fi
}
complete -F _@PROGRAM@ @PROGRAM@
)sh";

std::string bash_case(const Command& command, const std::string& label) {
  std::string text = fmt::format("    '{}')\n      case $prev in\n", label);
  for (const Argument& flag : command.flags) {
    if (flag.value_name.empty()) continue;
    text += fmt::format("        {}{}) {} ;;\n", flag.short_name.empty() ? "" : flag.short_name + " | ",
                        flag.name, offers_for(flag).bash);
  }
  const std::string flags = "offers=" + shell_quoted(spaced(command.flag_names()));
  std::string other = flags;
  if (!command.commands.empty()) other = "offers=" + shell_quoted(spaced(command.command_names()));
  if (!command.positionals.empty()) other = "_filedir";
  if (command.runs_program) other = R"(mapfile -t COMPREPLY < <(compgen -c -- "$cur"))";
  return text + fmt::format("        *) if [[ $cur == -* ]]; then {}; else {}; fi ;;\n      esac\n      ;;\n",
                            flags, other);
}

constexpr const char* kZshStart = R"sh(#compdef @PROGRAM@

local context state state_descr line
typeset -A opt_args

)sh";

constexpr const char* kZshCommands = R"sh( \
  '1: :->command' '*:: :->arguments' && return

if [[ $state == command ]]; then
  local -a known=(
@SUMMARIES@  )
  _describe command known
  return
fi

case $line[1] in
@CASES@esac)sh";

constexpr const char* kZshAfterMark = R"sh(    local -i mark=${words[(i)--]}
    if ((mark < CURRENT)); then
      shift mark words
      ((CURRENT -= mark))
      _normal
      return
    fi
)sh";

std::string zsh_specification(const Argument& flag, const std::string& name) {
  const std::string help = "[" + absl::StrReplaceAll(flag.summary(), {{"[", "\\["}, {"]", "\\]"}}) + "]";
  if (flag.value_name.empty()) return name + help;
  // The star lets a flag be offered again, since many with a value are repeatable.
  return fmt::format("*{}{}{}:{}:{}", name, name.starts_with("--") ? '=' : '+', help,
                     absl::StrReplaceAll(flag.value_name, {{":", "\\:"}}), offers_for(flag).zsh);
}

std::string zsh_arguments(const Command& command, std::string_view indent) {
  std::string text = fmt::format("{}_arguments -S", indent);
  for (const Argument& flag : command.flags) {
    for (const std::string& name : {flag.short_name, flag.name}) {
      if (!name.empty())
        text += fmt::format(" \\\n{}  {}", indent, shell_quoted(zsh_specification(flag, name)));
    }
  }
  if (command.runs_program) text += " '*:program:_command_names -e'";
  if (!command.positionals.empty()) text += " '*:profile:_files'";
  return text;
}

constexpr const char* kFishFunctions = R"sh(
# Whether this is the command on the line; with no argument, whether there is none yet.
function __@PROGRAM@_is_in
    for word in (commandline -opc)[2..]
        if contains -- $word @COMMANDS@
            test "$argv" = $word
            return
        end
    end
    test -z "$argv"
end

function __@PROGRAM@_launched
    set -l words (commandline -opc)
    set -l mark (contains -i -- -- $words); or return
    set -e words[1..$mark]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end

)sh";

std::string fish_flags(const Command& command, const std::string& rule) {
  std::string text;
  for (const Argument& flag : command.flags) {
    text += rule;
    if (!flag.short_name.empty()) text += " -s " + flag.short_name.substr(1);
    text += " -l " + flag.name.substr(2);
    if (!flag.value_name.empty()) text += " " + offers_for(flag).fish;
    text += " -d " + shell_quoted(flag.summary()) + "\n";
  }
  return text;
}

}  // namespace

std::string bash_completion(const Command& program) {
  std::string cases = bash_case(program, "");
  std::vector<std::string> launchers;
  for (const Command& command : program.commands) {
    cases += bash_case(command, command.name);
    if (command.runs_program) launchers.push_back(command.name);
  }
  return absl::StrReplaceAll(kBashScript, {{"@PROGRAM@", program.name},
                                           {"@LAUNCHERS@", spaced(launchers)},
                                           {"@COMMANDS@", spaced(program.command_names())},
                                           {"@CASES@", cases}});
}

std::string zsh_completion(const Command& program) {
  std::string text =
      absl::StrReplaceAll(kZshStart, {{"@PROGRAM@", program.name}}) + zsh_arguments(program, "");
  std::string summaries, cases;
  for (const Command& command : program.commands) {
    summaries += fmt::format("    {}\n", shell_quoted(command.name + ":" + command.summary));
    cases += fmt::format("  {})\n{}{}\n    ;;\n", command.name, command.runs_program ? kZshAfterMark : "",
                         zsh_arguments(command, "    "));
  }
  if (!cases.empty())
    text += absl::StrReplaceAll(kZshCommands, {{"@SUMMARIES@", summaries}, {"@CASES@", cases}});
  return text + "\n";
}

std::string fish_completion(const Command& program) {
  const std::string complete = "complete -c " + program.name;
  std::string text = fmt::format("# Completion of {} for fish.\n{} -f\n", program.name, complete);
  if (program.commands.empty()) return text + fish_flags(program, complete);

  const auto rule_in = [&](const std::string& command) {
    return fmt::format("{} -n '__{}_is_in {}'", complete, program.name, command);
  };
  text += absl::StrReplaceAll(kFishFunctions,
                              {{"@PROGRAM@", program.name}, {"@COMMANDS@", spaced(program.command_names())}});
  text += fish_flags(program, rule_in(""));
  for (const Command& command : program.commands) {
    const std::string rule = rule_in(command.name);
    text += fmt::format("{} -a {} -d {}\n", rule_in(""), command.name, shell_quoted(command.summary));
    if (command.runs_program) text += fmt::format("{} -a '(__{}_launched)'\n", rule, program.name);
    if (!command.positionals.empty()) text += rule + " -F\n";
    text += fish_flags(command, rule);
  }
  return text;
}

}  // namespace allocprof::flags
