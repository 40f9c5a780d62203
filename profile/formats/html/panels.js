// Draws the parts of the page above the flame graph: the header with its warnings, the timeline and the process tree.
"use strict";

const MAX_PROCESS_ROWS = 2000; // The table is rebuilt at every redraw, and a longer one makes typing lag.

function drawHeader(data) {
  const subject = data.subject || "allocprof";
  byId("subject").textContent = subject;
  document.title = data.subject ? `${subject} - allocprof` : subject;
  const inexact = data.sample_bytes ? `sampled 1/${sizeText(data.sample_bytes)}` : "not exact";
  byId("facts").textContent = [
    { unknown: "live heap unknown", partial: "live heap partly unknown" }[data.live_heap],
    data.exact ? "exact" : inexact,
    data.elapsed_seconds && `${secondsText(data.elapsed_seconds)} recorded`,
    data.time_unix_millis && new Date(data.time_unix_millis).toLocaleString("sv"),
  ].filter(Boolean).join(" · ");
  byId("remarks").replaceChildren(
    ...data.warnings.map((text) => element("li", text, "warning")),
    ...data.notes.map((text) => element("li", text, "note")));
}

// Each point is [seconds since the capture began, live bytes, resident bytes].
function drawTimeline(points, isLiveKnown) {
  document.querySelector("#timeline-panel .live").hidden = !isLiveKnown;
  byId("timeline-panel").hidden = points.length < 2;
  if (points.length < 2) return;
  const svg = d3.select("#timeline");
  svg.selectAll("*").remove();
  const { width, height } = svg.node().getBoundingClientRect();
  const highest = d3.max(points, (point) => Math.max(point[1], point[2], 4));
  const step = 2 ** Math.ceil(Math.log2(highest / 4));
  const levels = d3.range(Math.ceil(highest / step) + 1).map((level) => level * step);
  const x = d3.scaleLinear(d3.extent(points, (point) => point[0]), [64, width - 16]);
  const y = d3.scaleLinear([0, levels.at(-1)], [height - 18, 8]);
  const label = (text, left, top, anchor) =>
    svg.append("text").text(text).attr("x", left).attr("y", top).attr("text-anchor", anchor);
  for (const level of levels) {
    svg.append("line").attr("x1", 64).attr("x2", width - 16).attr("y1", y(level)).attr("y2", y(level));
    label(sizeText(level), 58, y(level) + 4, "end");
  }
  for (const seconds of x.ticks(6)) label(secondsText(seconds), x(seconds), height - 3, "middle");
  for (const [column, name] of isLiveKnown ? [[2, "rss"], [1, "live"]] : [[2, "rss"]]) {
    const line = points.map((point) => `${x(point[0])},${y(point[column])}`).join(" ");
    svg.append("polyline").attr("class", name).attr("points", line);
  }
  svg.on("mouseleave", () => byId("moment").replaceChildren()).on("mousemove", (event) => {
    const wanted = x.invert(d3.pointer(event)[0]);
    const [seconds, live, rss] = d3.least(points, (point) => Math.abs(point[0] - wanted));
    const liveText = isLiveKnown ? `${sizeText(live)} live, ` : "";
    byId("moment").textContent = `at ${secondsText(seconds)}: ${liveText}${sizeText(rss)} resident`;
  });
}

// Without `onChoose`, rows cannot be chosen.
function drawProcesses(processes, chosen, onChoose) {
  byId("process-panel").hidden = processes.length === 0;
  const rows = processes.slice(0, MAX_PROCESS_ROWS).map((image) => {
    const row = element("tr", "", image.id === chosen ? "chosen" : image.state === "running" ? "" : "ended");
    const name = element("td", `${image.depth ? "└ " : ""}${image.command}`);
    name.title = image.command;
    name.style.textIndent = `${Math.min(Math.max(image.depth - 1, 0), 12)}em`;
    row.append(name, ...[image.pid, image.state, image.live, image.allocated].map((text) => element("td", text)));
    if (!onChoose) return Object.assign(row, { style: "cursor: default" });
    row.tabIndex = 0;
    row.onclick = () => onChoose(image.id === chosen ? 0 : image.id);
    row.onkeydown = (event) => void (event.key === "Enter" && row.click());
    return row;
  });
  if (processes.length > rows.length) {
    const more = `${countText(processes.length - rows.length)} more; 'allocprof tree' lists them all`;
    rows.push(element("tr", "", "note"));
    rows.at(-1).append(element("td", more));
  }
  byId("processes").replaceChildren(...rows);
}
