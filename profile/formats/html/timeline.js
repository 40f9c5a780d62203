// Draws live and resident bytes over time. The points are readings, between which a brief peak can fall, so the peak is
// added to them from its own record.
"use strict";

const MARGINS = { left: 62, right: 18, top: 8, bottom: 18 };

function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// The shortest round time that divides `seconds` into at most `count` parts.
function timeStep(seconds, count) {
  const steps = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
  return steps.find((step) => step * count >= seconds) ?? 86400 * Math.ceil(seconds / count / 86400);
}

class Timeline {
  constructor() {
    this.svg = byId("timeline");
    this.svg.onpointermove = (event) => {
      const distance = (point) => Math.abs(this.x(point.seconds) - (event.clientX - this.svg.getBoundingClientRect().left));
      this.read(this.points.reduce((best, point) => (distance(point) < distance(best) ? point : best)));
    };
    this.svg.onpointerleave = this.svg.onblur = () => this.read(null);
    this.svg.onfocus = () => this.read(this.reading ?? this.points.find((point) => point.peak) ?? this.points.at(-1));
    this.svg.onkeydown = (event) => {
      const next = event.altKey ? null : stepThrough(this.points, this.reading, event.key);
      if (!next) return;
      event.preventDefault();
      this.read(next);
    };
  }

  // `peak` is the figure of the peak of all processes, if the page has it.
  draw(data, peak) {
    byId("timeline-panel").hidden = data.timeline.length < 2;
    if (data.timeline.length < 2) return;
    this.data = data;
    this.isLiveKnown = data.live_heap === "known";
    byId("timeline-title").textContent = data.is_whole ? "Over time" : "Over time, for all that was profiled";
    byId("timeline-panel").querySelector(".live").hidden = !this.isLiveKnown;
    // A point has no RSS if the daemon was too far behind to read it in time.
    this.points = data.timeline.map(([seconds, live, rss]) => (live && !rss ? { seconds, live } : { seconds, live, rss }));
    if (peak && this.isLiveKnown && data.is_whole) {
      this.points.push({ seconds: data.peak_seconds, live: peak.value, peak });
      this.points.sort((left, right) => left.seconds - right.seconds);
    }
    const { width, height } = this.svg.getBoundingClientRect();
    const highest = Math.max(4, ...this.points.map((point) => Math.max(this.isLiveKnown ? point.live : 0, point.rss ?? 0)));
    const step = 2 ** Math.ceil(Math.log2(highest / 4));
    const top = step * Math.ceil(highest / step);
    const [start, end] = [this.points[0].seconds, this.points.at(-1).seconds];
    this.x = (seconds) => MARGINS.left + ((seconds - start) / (end - start || 1)) * (width - MARGINS.left - MARGINS.right);
    this.y = (bytes) => height - MARGINS.bottom - (bytes / top) * (height - MARGINS.bottom - MARGINS.top);

    const parts = [];
    for (let level = 0; level <= top; level += step) {
      parts.push(svgElement("line", { x1: MARGINS.left, x2: width - MARGINS.right, y1: this.y(level), y2: this.y(level) }));
      parts.push(svgElement("text", { x: MARGINS.left - 6, y: this.y(level) + 4, "text-anchor": "end" }, sizeText(level)));
    }
    const tick = timeStep(end - start, Math.max(width / 90, 2));
    for (let count = Math.ceil(start / tick); count * tick <= end; count++)
      parts.push(svgElement("text", { x: this.x(count * tick), y: height - 3, "text-anchor": "middle" }, secondsText(count * tick)));
    for (const name of this.isLiveKnown ? ["rss", "live"] : ["rss"]) {
      const points = this.points.filter((point) => name in point).map((point) => `${this.x(point.seconds)},${this.y(point[name])}`);
      parts.push(svgElement("polyline", { class: name, points: points.join(" ") }));
    }
    this.pointer = svgElement("line", { id: "pointer", y1: MARGINS.top, y2: this.y(0) });
    this.svg.replaceChildren(...parts, ...this.peakMark(width), this.pointer);
    this.read(this.points.find((point) => point.seconds === this.reading?.seconds) ?? null);
  }

  peakMark(width) {
    const point = this.points.find((one) => one.peak);
    if (!point) return [];
    const [x, y] = [this.x(point.seconds), this.y(point.live)];
    const [offset, anchor] = x > width / 2 ? [-8, "end"] : [8, "start"];
    return [
      svgElement("circle", { class: "live", cx: x, cy: y, r: 3 }),
      svgElement("text", { class: "live", x: x + offset, y: Math.max(y - 3, 11), "text-anchor": anchor }, `peak ${valueText(point.peak)}`),
    ];
  }

  read(point) {
    this.reading = point;
    this.pointer.style.display = point ? "" : "none";
    if (!point) return byId("moment").replaceChildren();
    for (const end of ["x1", "x2"]) this.pointer.setAttribute(end, this.x(point.seconds));
    const live = this.isLiveKnown && `${this.data.exact ? "" : "~"}${sizeText(point.live)} live`;
    const rss = "rss" in point && `${sizeText(point.rss)} resident`;
    const figures = point.peak ? `${valueText(point.peak)} live, the peak` : [live, rss].filter(Boolean).join(", ");
    byId("moment").textContent = `at ${secondsText(point.seconds)}: ${figures}`;
  }
}
