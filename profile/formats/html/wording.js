// Formats sizes, counts and times as base/units.h does, so that the page and the command line agree.
"use strict";

function threeDigits(value) {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

function sizeText(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${unit ? threeDigits(bytes) : Math.round(bytes)} ${units[unit]}`;
}

function countText(count) {
  return Math.round(count).toLocaleString("en-US");
}

function secondsText(seconds) {
  if (seconds < 60) return `${+seconds.toPrecision(3)}s`;
  const whole = Math.round(seconds);
  const pair = (count, large, small) =>
    `${Math.floor(count / 60)}${large}${String(count % 60).padStart(2, "0")}${small}`;
  return whole < 3600 ? pair(whole, "m", "s") : pair(Math.floor(whole / 60), "h", "m");
}

function percentText(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

// Names come from targets, so they only ever enter the page as text.
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function byId(id) {
  return document.getElementById(id);
}
