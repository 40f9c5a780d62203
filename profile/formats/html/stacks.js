// Unpacks the profile that packed_stacks.h describes, and adds it up by process and by the table's rows.
"use strict";

const STACK_GROUPINGS = ["site", "function", "file"]; // In the order in which they are packed.
const FIXED_POINT = 64; // kFixedPoint in packed_stacks.h.

function varintReader(base64) {
  const bytes = atob(base64);
  let at = 0;
  return () => {
    let byte = bytes.charCodeAt(at++);
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) value += ((byte = bytes.charCodeAt(at++)) & 127) * scale;
    return value;
  };
}

// Stack N has frames[starts[N]] to before frames[starts[N + 1]], root first. `rowStarts` does the same for its rows,
// and `listStarts`, with one list for each stack and grouping, for the entries that it counts under.
function unpackStacks(packed) {
  const next = varintReader(packed.bytes);
  const frames = new Uint32Array(packed.frames);
  const [starts, rowStarts] = [0, 1].map(() => new Uint32Array(packed.stacks + 1));
  const lists = new Uint32Array(packed.listed);
  const listStarts = new Uint32Array(packed.stacks * STACK_GROUPINGS.length + 1);
  const [kind, group, type, quality] = [0, 1, 2, 3].map(() => new Uint32Array(packed.rows));
  const [objects, bytes, deviation] = [0, 1, 2].map(() => new Float64Array(packed.rows));
  for (let stack = 0, row = 0, end = 0, list = 0, listed = 0; stack < packed.stacks; stack++) {
    const previous = stack ? starts[stack - 1] : 0;
    for (let shared = next(), i = 0; i < shared; i++) frames[end++] = frames[previous + i];
    for (let own = next(); own > 0; own--) frames[end++] = next();
    starts[stack + 1] = end;
    for (let i = 0; i < STACK_GROUPINGS.length; i++) {
      for (let count = next(); count > 0; count--) lists[listed++] = next();
      listStarts[++list] = listed;
    }
    for (let count = next(); count > 0; count--, row++) {
      kind[row] = next();
      group[row] = next();
      type[row] = next();
      quality[row] = next();
      objects[row] = next() / FIXED_POINT;
      bytes[row] = next() / FIXED_POINT;
      deviation[row] = next() / FIXED_POINT;
    }
    rowStarts[stack + 1] = row;
  }
  const entries = Uint32Array.from({ length: 3 * packed.entries }, next);
  const { names, short_names: shortNames, groups, qualities, stacks: count } = packed;
  const rows = { kind, group, type, quality, objects, bytes, deviation };
  return { names, shortNames, groups, qualities, count, frames, starts, lists, listStarts, entries, rowStarts, rows };
}

function shortName(stacks, name) {
  return stacks.shortNames[name] || stacks.names[name];
}

// The words for a row of the table. By type an entry is the type's name, and otherwise one of `stacks.entries`.
function describeEntry(stacks, by, entry) {
  const [name, place, remark] = by === "type" ? [entry, 0, 0] : stacks.entries.subarray(3 * entry, 3 * entry + 3);
  const words = { name: stacks.names[name] || "[no type]", place: stacks.names[place], remark: stacks.names[remark] };
  return { ...words, short: shortName(stacks, name) || words.name, key: Object.values(words).filter(Boolean).join(" ") };
}

// Says for each group of images whether it has the chosen process, or any if none is chosen.
function groupsWith(stacks, process) {
  return stacks.groups.map((images) => !process || images.includes(process.id));
}

// Returns the table's rows as { entry, tally }.
function tallyEntries(stacks, by, process) {
  const { rowStarts, listStarts, lists, rows: { group, type } } = stacks;
  const counted = groupsWith(stacks, process);
  const tallies = new Array(by === "type" ? stacks.names.length : stacks.entries.length / 3).fill(null);
  const grouping = STACK_GROUPINGS.indexOf(by);
  for (let stack = 0; stack < stacks.count; stack++) {
    const list = stack * STACK_GROUPINGS.length + grouping;
    for (let row = rowStarts[stack]; row < rowStarts[stack + 1]; row++) {
      if (!counted[group[row]]) continue;
      if (grouping < 0) (tallies[type[row]] ??= new Tally()).addRow(stacks, row);
      else for (let at = listStarts[list]; at < listStarts[list + 1]; at++) (tallies[lists[at]] ??= new Tally()).addStackRow(stacks, row);
    }
  }
  const rows = [];
  tallies.forEach((tally, entry) => tally && rows.push({ entry, tally }));
  return rows;
}

// Returns a tally for each process, by id. A block that several hold counts for each of them.
function tallyProcesses(data, stacks) {
  const byGroup = stacks.groups.map(() => new Tally());
  stacks.rows.group.forEach((group, row) => byGroup[group].addRow(stacks, row));
  const tallies = new Map(data.processes.map((process) => [process.id, new Tally()]));
  // A process with no row may still have allocated between samples or windows.
  for (const { id, quality } of data.processes) for (const side of [NOW, PEAK]) tallies.get(id).side(side).allowFor(quality);
  stacks.groups.forEach((images, group) => images.forEach((id) => tallies.get(id)?.add(byGroup[group])));
  return tallies;
}

// Returns a function that says whether a stack's row is of the chosen process and of the chosen entry, if any.
function rowFilter(stacks, process, by, entry) {
  const counted = groupsWith(stacks, process);
  const { listStarts, lists, rows: { group, type } } = stacks;
  if (entry === undefined) return (stack, row) => counted[group[row]];
  if (by === "type") return (stack, row) => counted[group[row]] && type[row] === entry;
  const grouping = STACK_GROUPINGS.indexOf(by);
  return (stack, row) => {
    const list = stack * STACK_GROUPINGS.length + grouping;
    for (let at = listStarts[list]; at < listStarts[list + 1]; at++) if (lists[at] === entry) return counted[group[row]];
    return false;
  };
}

// Which names hold `text`, in any case, and which stacks pass through one of them.
function searchStacks(stacks, text) {
  const wanted = text.toLowerCase();
  const names = new Uint8Array(stacks.names.length);
  const found = new Uint8Array(stacks.count);
  if (wanted) stacks.names.forEach((name, at) => (names[at] = name.toLowerCase().includes(wanted)));
  for (let stack = 0; wanted && stack < stacks.count; stack++) {
    for (let at = stacks.starts[stack]; at < stacks.starts[stack + 1] && !found[stack]; at++) found[stack] = names[stacks.frames[at]];
  }
  return { names, found };
}
