# Writes a completion for bash. Its helpers come from the bash-completion package.

function bash_offer(flag,    kind) {
  kind = value_kind(flag)
  if (kind == "words") return "offers='" choices(flag) "'"
  if (kind == "files") return "_filedir"
  if (kind == "folders") return "_filedir -d"
  if (kind == "pids") return "offers=$(cd /proc && echo [0-9]*)"
  if (kind == "units") return "offers=$(systemctl list-units --type=service,slice,scope --plain --no-legend 2>/dev/null | cut -d' ' -f1)"
  return ":"
}

function print_case(command,    flag, flags) {
  printf "    '%s')\n      case $prev in\n", command_name[command]
  for (flag = 1; flag <= flag_count; flag++) {
    if (owner[flag] != command) continue
    flags = flags " " long[flag]
    if (value[flag]) printf "        %s%s) %s ;;\n", short[flag] ? short[flag] " | " : "", long[flag], bash_offer(flag)
  }
  if (takes_program[command]) operand = "mapfile -t COMPREPLY < <(compgen -c -- \"$cur\")"
  else if (operand_name[command]) operand = "_filedir"
  else operand = "offers='" trimmed(command == 0 && last_command > 0 ? commands : flags) "'"
  printf "        *) if [[ $cur == -* ]]; then offers='%s'; else %s; fi ;;\n", trimmed(flags), operand
  print "      esac\n      ;;"
}

END {
  for (command = 1; command <= last_command; command++) commands = commands " " command_name[command]
  print "# Completion of " program " for bash."
  print "_" program "() {"
  print "  local cur prev words cword split command='' offers='' i"
  print "  _init_completion -s || return"
  if (last_command > 0) {
    print "  for ((i = 1; i < COMP_CWORD; i++)); do"
    print "    if [[ $command && ${COMP_WORDS[i]} == -- ]]; then"
    print "      _command_offset $((i + 1))\n      return\n    fi"
    print "    if [[ ! $command && '" commands " ' == *\" ${COMP_WORDS[i]} \"* ]]; then command=${COMP_WORDS[i]}; fi"
    print "  done"
  }
  print "  case $command in"
  for (command = 0; command <= last_command; command++) print_case(command)
  print "  esac"
  print "  if [[ $offers ]]; then mapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$cur\"); fi"
  print "}"
  print "complete -F _" program " " program
}
