# Reads the text of --help into tables, for the END rule of another script. Command 0 is the program itself.
#
#   commands 0..last_command: command_name, summary, usage, examples, operand_name, operand_help, takes_program
#   flags 1..flag_count:      owner (a command), group, short, long, value (its name, or ""), help

BEGIN { last_command = 0 }

function trimmed(text) {
  gsub(/^ +| +$/, "", text)
  return text
}

/^Command: / { command_name[++last_command] = $2; section = ""; next }
!(last_command in summary) { summary[last_command] = $0; next }
/^Usage: / {
  usage[last_command] = substr($0, 8)
  takes_program[last_command] = / -- /
  next
}
/^[A-Z].*:$/ { section = substr($0, 1, length($0) - 1); next }
!/^ / { next }
section == "Examples" { examples[last_command] = examples[last_command] trimmed($0) "\n"; next }
section == "Commands" { next }
section == "Positionals" {
  operand_name[last_command] = $1
  operand_help[last_command] = trimmed(substr(trimmed($0), length($1) + 1))
  next
}
/^  -/ {
  owner[++flag_count] = last_command
  group[flag_count] = section
  names = split($1, name, ",")
  short[flag_count] = names > 1 ? name[1] : ""
  long[flag_count] = name[names]
  # One blank leads to the value's name, and more to the help.
  rest = substr($0, length($1) + 3)
  value[flag_count] = rest ~ /^ [^ ]/ ? $2 : ""
  sub(/^ [^ ]+( \.\.\.)?/, "", rest)
  help[flag_count] = trimmed(rest)
  next
}
{ help[flag_count] = trimmed(help[flag_count] " " trimmed($0)) }

# The words that a flag's value may be: from a name such as PCT|off, or from help that ends in "a, b or c".
function choices(flag,    text, count, item, i, words) {
  if (value[flag] ~ /\|/) {
    count = split(value[flag], item, "|")
    for (i = 1; i <= count; i++) if (item[i] ~ /^[a-z]+$/) words = words " " item[i]
    return trimmed(words)
  }
  text = help[flag]
  gsub(/ \([^)]*\)/, "", text)
  sub(/^(.*: |One of )/, "", text)
  count = split(text, item, /, | or /)
  for (i = 1; i <= count && item[i] ~ /^[a-z][a-z-]*$/; i++) words = words " " item[i]
  return i > 2 ? trimmed(words) : ""
}

# What to offer for a flag's value: none, words, files, folders, pids, units, or text (nothing to offer).
function value_kind(flag) {
  if (value[flag] == "") return "none"
  if (choices(flag) != "") return "words"
  if (value[flag] == "DIR" || long[flag] == "--cgroup") return "folders"
  if (value[flag] ~ /^(FILE|PATH)$/) return "files"
  if (value[flag] ~ /^PID/) return "pids"
  return long[flag] == "--unit" ? "units" : "text"
}

# gsub's treatment of backslashes differs between awks.
function replaced(text, old, new,    at, done) {
  while ((at = index(text, old)) > 0) {
    done = done substr(text, 1, at - 1) new
    text = substr(text, at + length(old))
  }
  return done text
}

function shell_quoted(text) { return "'" replaced(text, "'", "'\\''") "'" }
