# The work of .ci/layers. The first file holds the table, and the others are the sources.
#
# A row is | `FOLDER/` | its job | what it may use |, and covers only the files directly in that folder.
# - Several folders in the first cell are one layer.
# - `PARENT/NAME/` covers each folder in PARENT that has no row of its own: one runtime each. A runtime may not
#   use another. Only the .cpp files of PARENT, which list the runtimes, may use one from PARENT itself.
# - The last cell names rows by their path, or relative to a folder above. A name without a row, such as `bpf`,
#   means every row below it, and `all` means all.
# - A folder may also use base/, and whatever the folders that it names may use.

function fault(text) {
  print text
  faults++
}

function folder_of(path) { return sub(/\/[^\/]*$/, "", path) ? path : "." }
function last_part(path) { sub(/.*\//, "", path); return path }

# The row that covers a folder; "" if there is none.
function row_of(folder) {
  if (folder in row) return row[folder]
  return (folder_of(folder) "/NAME") in row ? folder_of(folder) "/NAME" : ""
}

function is_runtime(folder) { return row_of(folder) ~ /\/NAME$/ }
function layer_of(folder) { return is_runtime(folder) ? folder : row_of(folder) }

function read_row(line,    cell, folders, count, i) {
  gsub(/[` ]/, "", line)
  split(line, cell, "|")
  gsub(/\/,/, ",", cell[2])
  sub(/\/$/, "", cell[2])
  count = split(cell[2], folders, ",")
  for (i = 1; i <= count; i++) row[folders[i]] = folders[1]
  uses[folders[1]] = cell[4]
}

# Lets `user` use the row at `path`, or else those below it. Returns how many rows that was.
function allow(user, path,    folder, found) {
  if (path in row) return may[user, row[path]] = 1
  for (folder in row) if (index(folder, path "/") == 1) found += may[user, row[folder]] = 1
  return found
}

function read_uses(user,    names, count, i, above, found) {
  count = split(uses[user], names, ",")
  for (i = 1; i <= count; i++) {
    if (names[i] == "all") continue
    sub(/\/$/, "", names[i])
    found = 0
    for (above = folder_of(user); above != "." && !found; above = folder_of(above))
      found = allow(user, above "/" names[i])
    if (!found && !allow(user, names[i])) fault(table ": " user "/ may use '" names[i] "', which has no row")
  }
}

# Adds to `edges` each pair of `nodes` that a chain of them links.
function close_over(edges, nodes,    from, by, to) {
  for (by in nodes) for (from in nodes) if ((from, by) in edges) for (to in nodes) if ((by, to) in edges) edges[from, to] = 1
}

function may_include(file, from, to) {
  if (is_runtime(from) && is_runtime(to) && last_part(from) != last_part(to)) return 0
  if (is_runtime(to) && from == folder_of(to)) return file ~ /\.cpp$/
  return to == "base" || uses[row_of(from)] == "all" || (row_of(from), row_of(to)) in may
}

function check_include(file, place, path,    from, to) {
  from = folder_of(file)
  to = path ~ /\// ? folder_of(path) : from
  if (path ~ /\.skel\.h$/ && last_part(path) in skeleton) to = skeleton[last_part(path)]
  if (row_of(from) == "" || layer_of(from) == layer_of(to)) return
  if (row_of(to) == "") return fault(place ": " path " is in no folder of the table")
  if (!may_include(file, from, to)) fault(place ": " from "/ may not use " to "/")
  # Nothing can include a program's main, and the list of runtimes is the one link back to them.
  if (last_part(file) == "main.cpp" || (is_runtime(to) && from == folder_of(to))) return
  layers[layer_of(from)] = layers[layer_of(to)] = 1
  if (!((layer_of(from), layer_of(to)) in example)) example[layer_of(from), layer_of(to)] = place
}

function report_cycles(    pair, ends, reaches) {
  for (pair in example) reaches[pair] = 1
  close_over(reaches, layers)
  for (pair in example) {
    split(pair, ends, SUBSEP)
    if ((ends[2], ends[1]) in reaches) fault(example[pair] ": " ends[1] "/ uses " ends[2] "/, which leads back to it")
  }
}

BEGIN {
  table = ARGV[1]
  while ((getline line < table) > 0) if (line ~ /^\| `[^`]+\/`/) read_row(line)
  ARGV[1] = ""
  for (user in uses) read_uses(user)
  close_over(may, uses)
  for (user in uses) if ((user, user) in may) fault(table ": what " user "/ may use leads back to it")

  for (i = 2; i < ARGC; i++) {
    if (row_of(folder_of(ARGV[i])) == "") fault(ARGV[i] ": its folder has no row in " table)
    top = ARGV[i]
    sub(/\/.*/, "", top)
    is_ours[top] = 1
    # The build makes the header bpf/X.skel.h from the program X.bpf.c.
    name = last_part(ARGV[i])
    if (sub(/\.bpf\.c$/, ".skel.h", name)) skeleton[name] = folder_of(ARGV[i])
  }
  if (ARGC < 3) { fault("there are no sources"); exit }
}

/^[ \t]*(#[ \t]*include|import)[ \t]*["<]/ {
  split($0, part, /["<>]/)
  top = part[2]
  sub(/\/.*/, "", top)
  if ($0 ~ /^[^<]*"/ || top in is_ours && part[2] !~ /^bpf\/[a-z_]+\.h$/) check_include(FILENAME, FILENAME ":" FNR, part[2])
}

END {
  report_cycles()
  exit faults > 0
}
