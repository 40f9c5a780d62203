// Formats sizes, counts and times as base/units.h does, so that the page and the command line agree.
"use strict";

function threeDigits(value) {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

function sizeText(bytes) {
  if (bytes < 1023.5) return `${Math.round(bytes)} B`;
  const units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (bytes /= 1024; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${threeDigits(bytes)} ${units[unit]}`;
}

function countText(count) {
  return Math.round(count).toLocaleString("en-US");
}

function secondsText(seconds) {
  if (seconds < 59.95) return `${+seconds.toPrecision(3)}s`;
  const whole = Math.round(seconds);
  const pair = (count, size, large, small) =>
    `${Math.floor(count / size)}${large}${String(count % size).padStart(2, "0")}${small}`;
  if (whole < 3600) return pair(whole, 60, "m", "s");
  return whole < 86400 ? pair(Math.floor(whole / 60), 60, "h", "m") : pair(Math.floor(whole / 3600), 24, "d", "h");
}

// Local time, which Swedish happens to write as ISO 8601 does.
function dateText(unixMillis) {
  return new Date(unixMillis).toLocaleString("sv");
}

function clockText(unixMillis) {
  return new Date(unixMillis).toLocaleTimeString("sv");
}

function percentText(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

function processText(process) {
  return `${process.comm} (${process.pid})`;
}
