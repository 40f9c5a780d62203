# Writes a completion for fish.

function fish_offer(flag,    kind) {
  kind = value_kind(flag)
  if (kind == "none") return ""
  if (kind == "words") return " -x -a '" choices(flag) "'"
  if (kind == "files") return " -r -F"
  if (kind == "folders") return " -x -a '(__fish_complete_directories)'"
  if (kind == "pids") return " -x -a '(__fish_complete_pids)'"
  if (kind == "units") return " -x -a '(__fish_systemctl_services)'"
  return " -x"
}

function rule_for(command) {
  return "complete -c " program (last_command > 0 ? " -n '__" program "_is_in " command_name[command] "'" : "")
}

END {
  print "# Completion of " program " for fish."
  print "complete -c " program " -f"
  if (last_command > 0) {
    for (command = 1; command <= last_command; command++) commands = commands " " command_name[command]
    print "\n# Whether this is the command on the line; with no argument, whether there is none yet."
    print "function __" program "_is_in\n    for word in (commandline -opc)[2..]"
    print "        if contains -- $word" commands "\n            test \"$argv\" = $word\n            return\n        end\n    end"
    print "    test -z \"$argv\"\nend"
    print "\nfunction __" program "_launched\n    set -l words (commandline -opc)"
    print "    set -l mark (contains -i -- -- $words); or return"
    print "    set -e words[1..$mark]\n    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))\nend\n"
  }
  for (command = 1; command <= last_command; command++) {
    print rule_for(0) " -a " command_name[command] " -d " shell_quoted(summary[command])
    if (takes_program[command]) print rule_for(command) " -a '(__" program "_launched)'"
    else if (operand_name[command]) print rule_for(command) " -F"
  }
  for (flag = 1; flag <= flag_count; flag++) {
    print rule_for(owner[flag]) (short[flag] ? " -s " substr(short[flag], 2) : "") " -l " substr(long[flag], 3) \
      fish_offer(flag) " -d " shell_quoted(help[flag])
  }
}
