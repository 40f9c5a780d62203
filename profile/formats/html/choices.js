// Keeps the user's choices in the address, and nowhere else. A reload, a link and the Back button then all work alike.
"use strict";

const CHOICE_NAMES = ["metric", "by", "sort", "search", "inverted", "widths", "process", "row"];

// Every choice is text, and empty for its default, but for `zoom`, which is a list of frames.
function readChoices() {
  const saved = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(CHOICE_NAMES.map((name) => [name, saved.get(name) ?? ""])), zoom: saved.getAll("zoom") };
}

function addressOf(choices) {
  const saved = new URLSearchParams(CHOICE_NAMES.filter((name) => choices[name]).map((name) => [name, choices[name]]));
  for (const step of choices.zoom) saved.append("zoom", step);
  return `#${saved}`;
}

// An image's id means nothing to the next daemon, and a pid is shared by the images of one process and then reused.
function processKey({ pid, start, comm }) {
  return `${pid}:${start}:${comm}`;
}

// A daemon that was restarted has a new image for a process that ran on, which it attached to under the same name.
function findProcess(processes, key) {
  const [, pid, comm] = /^(\d+):[^:]*:(.*)$/.exec(key) ?? [];
  return processes.find((process) => processKey(process) === key) ??
    processes.find((process) => process.was_attached && process.pid === Number(pid) && process.comm === comm);
}
