# Writes a completion for zsh.

function zsh_offer(flag,    kind) {
  kind = value_kind(flag)
  if (kind == "words") return "(" choices(flag) ")"
  if (kind == "files") return "_files"
  if (kind == "folders") return "_files -/"
  if (kind == "pids") return "_pids"
  if (kind == "units") return "{compadd -- ${${(f)\"$(systemctl list-units --type=service,slice,scope --plain --no-legend 2>/dev/null)\"}%% *}}"
  return " "
}

function print_flag(name, flag, indent,    text) {
  text = "[" replaced(replaced(help[flag], "[", "\\["), "]", "\\]") "]"
  # Any flag with a value may be offered again, since many are repeatable.
  if (value[flag]) text = "*" name (name ~ /^--/ ? "=" : "+") text ":" replaced(value[flag], ":", "\\:") ":" zsh_offer(flag)
  else text = name text
  printf " \\\n%s%s", indent, shell_quoted(text)
}

function print_arguments(command, indent,    flag) {
  printf "%s_arguments -S", indent
  for (flag = 1; flag <= flag_count; flag++) {
    if (owner[flag] != command) continue
    if (short[flag]) print_flag(short[flag], flag, indent "  ")
    print_flag(long[flag], flag, indent "  ")
  }
}

END {
  print "#compdef " program "\n"
  print "local context state state_descr line\ntypeset -A opt_args\n"
  print_arguments(0, "")
  if (last_command == 0) { print ""; exit }
  print " \\\n  '1: :->command' '*:: :->arguments' && return\n"
  print "if [[ $state == command ]]; then\n  local -a known=("
  for (command = 1; command <= last_command; command++) print "    " shell_quoted(command_name[command] ":" summary[command])
  print "  )\n  _describe command known\n  return\nfi\n\ncase $line[1] in"
  for (command = 1; command <= last_command; command++) {
    print "  " command_name[command] ")"
    if (takes_program[command]) {
      print "    local -i mark=${words[(i)--]}"
      print "    if ((mark < CURRENT)); then\n      shift mark words\n      ((CURRENT -= mark))\n      _normal\n      return\n    fi"
    }
    print_arguments(command, "    ")
    if (takes_program[command]) printf " '*:program:_command_names -e'"
    else if (operand_name[command]) printf " '*:profile:_files'"
    print "\n    ;;"
  }
  print "esac"
}
