// Adds rows up, and says how far each sum can be trusted: exact, an estimate, a lower bound, unknown or absent.
// The rules are those of profile/model/figures.cpp, so that the page shows what `top` does.
"use strict";

const [NOW, BASE, PEAK] = [0, 1, 2]; // The sides that a row can be of.
const [SCALED, LOWER_BOUND, UNKNOWN_LIVE, KNOWN_LIVE] = [1, 2, 4, 8]; // The bits of profile::WindowEffects.
const LINE_IN_DOUBT = 16; // A further bit of `effects`: the blocks may all belong to another line.
const DEVIATIONS = 1.96; // 95% of a normal distribution lies within this many of its mean.

// `key` is the figure's name in `top --json`.
const METRICS = {
  inuse_space: { side: NOW, live: 1, bytes: true, key: "live_bytes", title: "Live bytes", column: "Live", noun: "live" },
  inuse_objects: { side: NOW, live: 1, bytes: false, key: "live_objects", title: "Live objects", column: "Objects", noun: "live objects" },
  peak_space: { side: PEAK, live: 1, bytes: true, key: "live_bytes", title: "Bytes at the peak", column: "At peak", noun: "at the peak" },
  alloc_space: { side: NOW, live: 0, bytes: true, key: "alloc_bytes", title: "Allocated bytes", column: "Allocated", noun: "allocated" },
  alloc_objects: { side: NOW, live: 0, bytes: false, key: "alloc_objects", title: "Allocated objects", column: "Allocs", noun: "allocations" },
};

// The sums of one side. Each pair is of what was allocated, and of what is live.
class Sum {
  objects = [0, 0];
  bytes = [0, 0];
  variance = [0, 0];
  misplaced = [0, 0]; // The bytes that may belong elsewhere.
  interval = [0, 0];
  lost = [0, 0];
  effects = 0;

  allowFor({ effects, interval, lost }) {
    this.effects |= effects;
    for (let live = 0; live < 2; live++) {
      this.interval[live] = Math.max(this.interval[live], interval[live]);
      this.lost[live] = Math.max(this.lost[live], lost[live]);
    }
  }
}

const NO_SUM = new Sum();

// The sums of every side, for a table's row, a frame or a process.
class Tally {
  sums = [null, null, null];

  side(side) {
    return (this.sums[side] ??= new Sum());
  }

  addRow(stacks, row) {
    const { kind, objects, bytes, deviation, quality } = stacks.rows;
    const sum = this.side(kind[row] >> 1);
    const live = kind[row] & 1;
    sum.objects[live] += objects[row];
    sum.bytes[live] += bytes[row];
    sum.variance[live] += deviation[row] ** 2;
    sum.allowFor(stacks.qualities[quality[row]]);
  }

  // For a tally of a site or a frame.
  addStackRow(stacks, row) {
    this.addRow(stacks, row);
    const { kind, bytes, quality } = stacks.rows;
    if (stacks.qualities[quality[row]].effects & LINE_IN_DOUBT) this.side(kind[row] >> 1).misplaced[kind[row] & 1] += bytes[row];
  }

  add(other) {
    other.sums.forEach((part, side) => {
      if (!part) return;
      const sum = this.side(side);
      for (const live of [0, 1]) {
        sum.objects[live] += part.objects[live];
        sum.bytes[live] += part.bytes[live];
        sum.variance[live] += part.variance[live];
        sum.misplaced[live] += part.misplaced?.[live] ?? 0;
      }
      sum.allowFor(part);
    });
  }
}

// The sum of a side that has no row in the tally. If it was sampled, it may have passed over all that the other side
// has there. As in `diff`, that side's own bar stands for both, unless it was sampled much more finely.
function missingSum(tally, side, data) {
  if (side === PEAK) return { ...NO_SUM, interval: (tally.sums[NOW] ?? NO_SUM).interval };
  const interval = data.intervals[side];
  const isCoarser = data.comparison && interval / 4 >= data.intervals[side === NOW ? BASE : NOW];
  return { ...NO_SUM, interval: isCoarser ? [interval, interval] : [0, 0], isDoubted: data.comparison && interval > 0 };
}

// Returns { value, error, mark, bytes }. The mark is "", "estimate", "bound", "unknown" or "absent", and with the last
// two the value is 0. Only bytes have an error.
function figureOf(tally, metric, data, side = metric.side) {
  const sum = tally.sums[side] ?? missingSum(tally, side, data);
  const figure = (mark, value = 0, error = 0) => ({ mark, value, error, bytes: metric.bytes });
  if (data.absent.includes(metric.key)) return figure("absent");
  if (metric.live && (sum.effects & (UNKNOWN_LIVE | KNOWN_LIVE)) === UNKNOWN_LIVE) return figure("unknown");
  const [objects, bytes] = [sum.objects[metric.live], sum.bytes[metric.live]];
  const value = metric.bytes ? bytes : objects;
  const spread = Math.hypot(DEVIATIONS * Math.sqrt(sum.variance[metric.live]), sum.misplaced?.[metric.live] ?? 0);
  if (sum.effects & (metric.live ? UNKNOWN_LIVE : LOWER_BOUND))
    return figure("bound", bytes > 0 ? value * Math.max(1 - spread / bytes, 0) : value);
  if (data.lacks_errors[side]) return figure("estimate", value);
  const [interval, lost] = [sum.interval[metric.live], sum.lost[metric.live]];
  const half = (DEVIATIONS ** 2 / 2) * interval;
  const error = half + Math.hypot(half, spread) + lost * Math.max(bytes / Math.max(objects, 1) + interval, 1);
  const isScaled = !metric.live && sum.effects & SCALED && objects > 0;
  return figure(error >= 1 || isScaled || sum.isDoubted ? "estimate" : "", value, metric.bytes && error >= 1 ? error : 0);
}

// The signed change since the baseline. `isClear` if sampling alone could not have made it.
function changeOf(tally, metric, data) {
  const [before, after] = [BASE, NOW].map((side) => figureOf(tally, metric, data, side));
  const marks = [before.mark, after.mark];
  const figure = (mark, value = 0, error = 0, isClear = false) => ({ mark, value, error, isClear, bytes: metric.bytes, isChange: true });
  if (marks.includes("absent")) return figure("absent");
  // A side that missed calls may have missed a whole row, so a row that it lacks did not start from zero.
  const isBlind = data.live_heap === "unknown" && (metric.live || data.totals.some((sum) => sum?.effects & LOWER_BOUND));
  if (isBlind || marks.includes("unknown") || marks.includes("bound")) return figure("unknown");
  const value = after.value - before.value;
  const error = Math.hypot(before.error, after.error);
  const mark = marks.includes("estimate") ? "estimate" : "";
  // A count has no error bar of its own, so it is as clear as the change of its bytes.
  const isClear = mark && !metric.bytes ? changeOf(tally, { ...metric, bytes: true }, data).isClear : Math.abs(value) > error;
  return figure(mark, value, error, isClear && Math.abs(value) >= 0.5);
}

function valueText({ mark, value, bytes, isChange }) {
  if (mark === "unknown" || mark === "absent") return mark;
  const sign = !isChange || Math.abs(value) < 0.5 ? "" : value > 0 ? "+" : "−";
  return { "": "", estimate: "~", bound: "at least " }[mark] + sign + (bytes ? sizeText : countText)(Math.abs(value));
}

function errorText({ error }) {
  return error >= 1 ? `±${sizeText(error)}` : "";
}

function figureText(figure) {
  return `${valueText(figure)} ${errorText(figure)}`.trim();
}

function changeClass(change) {
  return !change.isClear ? "note" : change.value > 0 ? "up" : "down";
}
