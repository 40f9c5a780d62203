# Two views of a command's JSON. Each leaves out the keys that $released lacks, since keys may be added.

def path_name: map(if type == "number" then "[]" else "." + . end) | join("");

# The type of each value, by its path, such as ".sites[].live_bytes". A null may stand for any type.
def type_by_path: [paths as $path | {key: ($path | path_name), value: (getpath($path) | type)}]
  | sort_by(.value != "null") | from_entries;

def keep_paths($known; $at):
  if type == "object" then
    with_entries(($at + "." + .key) as $path | select($known[$path]) | .value |= keep_paths($known; $path))
  elif type == "array" then map(keep_paths($known; $at + "[]"))
  else . end;

# Sentences for people may be reworded, and rows that tie may change places.
def comparable:
  (.. | objects | (.warnings, .notes, .gaps, .reason) | select(. != null)) |= type
  | if has("sites") then .sites |= sort_by(with_entries(select(.key | endswith("_error") | not))) else . end;

# The error bars of an answer that was not exact may widen, to allow for more than they did.
def values($released):
  ($released | comparable) as $before
  | keep_paths($released | type_by_path; "") | comparable
  | reduce (paths | select(last | tostring | endswith("_error"))) as $bar (.;
      if $before.exact then . else setpath($bar; [(., $before) | getpath($bar)] | min) end);

# For answers about a live process, whose figures vary, as does whether a list of sentences is empty.
def types($released):
  type_by_path as $own
  | $released | type_by_path
  | with_entries(select(.key | test("(warnings|notes|gaps)\\[\\]$") | not)
      | .value = if .value == "null" and $own[.key] then "null" else $own[.key] end);
