# Fills in a template's @VERSION@, @OPTIONS@, @COMMANDS@ and @EXAMPLES@.

function roff(text) {
  text = replaced(replaced(text, "\\", "\\e"), "-", "\\-")
  return replaced(replaced(text, "'", "\\(aq"), "`", "\\(aq")
}

function print_flags(command, heading,    flag, current) {
  current = "Options"
  for (flag = 1; flag <= flag_count; flag++) {
    if (owner[flag] != command) continue
    if (group[flag] != current) printf heading, current = group[flag]
    print ".TP"
    printf "%s\\fB%s\\fR%s\n", short[flag] ? "\\fB" roff(short[flag]) "\\fR, " : "", roff(long[flag]),
      value[flag] ? " \\fI" roff(value[flag]) "\\fR" : ""
    print roff(help[flag]) "."
  }
}

# A comment beside an example goes above it, where it fits.
function print_examples(command,    count, line, i, part) {
  print ".EX"
  count = split(examples[command], line, "\n")
  for (i = 1; i < count; i++) {
    if (split(line[i], part, /  +/) > 1) print "# " roff(part[2])
    print roff(part[1])
  }
  print ".EE"
}

function print_command(command) {
  print ".SS " roff(usage[command])
  print roff(summary[command]) "."
  if (operand_name[command]) print ".TP\n.I " operand_name[command] "\n" roff(operand_help[command]) "."
  print_flags(command, ".PP\n%s:\n")
  print ".PP\nExamples:\n.PP"
  print_examples(command)
}

END {
  while ((status = (getline text < template)) > 0) {
    if (text == "@OPTIONS@") print_flags(0, ".SS %s\n")
    else if (text == "@EXAMPLES@") print_examples(0)
    else if (text == "@COMMANDS@") for (command = 1; command <= last_command; command++) print_command(command)
    else print replaced(text, "@VERSION@", version)
  }
  exit status < 0
}
