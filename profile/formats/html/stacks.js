// The profile's stacks, and the part of their tree that is wide enough to draw. The whole tree is never built:
// it can have millions of nodes.
"use strict";

const METRICS = {
  inuse_space: { live: true, bytes: true, noun: "live" },
  inuse_objects: { live: true, bytes: false, noun: "live objects" },
  alloc_space: { live: false, bytes: true, noun: "allocated" },
  alloc_objects: { live: false, bytes: false, noun: "allocations" },
};
// Each drawn frame is several SVG elements, and these limits keep a redraw quick. Zooming shows the rest.
const MAX_DRAWN_FRAMES = 2500;
const MAX_DRAWN_DEPTH = 400;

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

// Reads what profile/formats/html/packed_stacks.h describes. Stack N is frames[starts[N]] to frames[starts[N + 1]], root first.
function unpackStacks(packed) {
  const next = varintReader(packed.bytes);
  const frames = new Uint32Array(packed.frames);
  const starts = new Uint32Array(packed.stacks + 1);
  const column = (Type) => new Type(packed.rows);
  const rows = {
    stack: column(Uint32Array), group: column(Uint32Array), kind: column(Uint8Array),
    objects: column(Float64Array), bytes: column(Float64Array), deviation: column(Float64Array),
  };
  for (let stack = 0, row = 0, end = 0; stack < packed.stacks; stack++) {
    const previous = stack ? starts[stack - 1] : 0;
    for (let shared = next(), i = 0; i < shared; i++) frames[end++] = frames[previous + i];
    for (let own = next(); own > 0; own--) frames[end++] = next();
    starts[stack + 1] = end;
    for (let count = next(); count > 0; count--, row++) {
      rows.stack[row] = stack;
      rows.kind[row] = next();
      rows.group[row] = next();
      rows.objects[row] = next();
      rows.bytes[row] = next();
      rows.deviation[row] = next();
    }
  }
  return { names: packed.names, groups: packed.groups, count: packed.stacks, frames, starts, rows };
}

// Each stack's figure in one metric, now and in the baseline, for one process image or (0) for all.
function weigh(stacks, metric, image) {
  const side = () => ({ value: new Float64Array(stacks.count), variance: new Float64Array(stacks.count) });
  const sides = [side(), side()];
  const counted = stacks.groups.map((images) => !image || images.includes(image));
  const { stack, group, kind, objects, bytes, deviation } = stacks.rows;
  for (let row = 0; row < stack.length; row++) {
    if (Boolean(kind[row] & 1) !== metric.live || !counted[group[row]]) continue;
    const { value, variance } = sides[kind[row] >> 1];
    value[stack[row]] += metric.bytes ? bytes[row] : objects[row];
    // A count is off by about the same share as its bytes.
    const error = metric.bytes ? deviation[row] : (deviation[row] * objects[row]) / (bytes[row] || 1);
    variance[stack[row]] += error * error;
  }
  return { now: sides[0], base: sides[1] };
}

// Which stacks pass through a function whose name holds `text`, in any case.
function searchStacks(stacks, text) {
  const wanted = text.toLowerCase();
  const names = Uint8Array.from(stacks.names, (name) => wanted !== "" && name.toLowerCase().includes(wanted));
  const found = new Uint8Array(stacks.count);
  for (let stack = 0; wanted && stack < stacks.count; stack++) {
    for (let at = stacks.starts[stack]; at < stacks.starts[stack + 1] && !found[stack]; at++) {
      found[stack] = names[stacks.frames[at]];
    }
  }
  return { names, found };
}

class TreeBuilder {
  // `widths` is the side of `weights` that sets how wide frames are.
  constructor(stacks, weights, widths, matches, inverted) {
    Object.assign(this, { stacks, weights, widths, matches, inverted });
    // A node's stacks are a linked list; `heads` and `sums` are scratch space, by name.
    this.links = new Int32Array(stacks.count);
    this.heads = new Int32Array(stacks.names.length).fill(-1);
    this.sums = new Float64Array(stacks.names.length);
  }

  // The chain of frames that `path` names, or as much of it as exists, and what is drawable beyond its end.
  build(path, pixels) {
    for (let stack = 0; stack < this.stacks.count; stack++) this.links[stack] = stack - 1;
    const root = this.tally({ name: "all", depth: 0, head: this.stacks.count - 1, children: [] });
    let focus = root;
    for (const name of path) {
      const callee = this.callees(focus, 0).find((node) => node.name === name);
      if (!callee) break;
      focus.children = [callee];
      focus.fade = true;
      focus = callee;
    }
    this.grow(focus, focus.width / pixels);
    return { root, focus };
  }

  // Widest first, so that what the limit leaves out is the least visible.
  grow(focus, narrowest) {
    const pending = [focus];
    for (let drawn = 0; pending.length; ) {
      const node = pending.pop();
      const full = drawn > MAX_DRAWN_FRAMES || node.depth - focus.depth >= MAX_DRAWN_DEPTH;
      node.children = this.callees(node, full ? Infinity : narrowest).filter((child) => child.width >= narrowest);
      drawn += node.children.length;
      for (const child of node.children) {
        if (child.isRest) continue;
        let at = pending.length;
        while (at > 0 && pending[at - 1].width > child.width) at--;
        pending.splice(at, 0, child);
      }
    }
  }

  // Splits the stacks of `parent` by their next frame. Those narrower than `narrowest` share one last node.
  callees(parent, narrowest) {
    const { stacks: { frames, starts, names }, links, heads, sums } = this;
    const seen = [];
    for (let stack = parent.head, next; stack >= 0; stack = next) {
      next = links[stack];
      if (parent.depth >= starts[stack + 1] - starts[stack]) continue;
      const name = frames[this.inverted ? starts[stack + 1] - 1 - parent.depth : starts[stack] + parent.depth];
      if (heads[name] < 0) seen.push(name);
      links[stack] = heads[name];
      heads[name] = stack;
      sums[name] += this.widths.value[stack];
    }
    const blank = () => ({ depth: parent.depth + 1, parent, children: [] });
    const nodes = [];
    const rest = { ...blank(), isRest: true };
    let hidden = 0;
    for (const name of seen) {
      if (sums[name] > 0 && sums[name] >= narrowest) {
        const isMatch = this.matches.names[name];
        nodes.push(this.tally({ ...blank(), name: names[name], head: heads[name], isMatch }));
      } else if (sums[name] > 0) {
        rest.head = heads[name];
        this.tally(rest);
        hidden++;
      }
      heads[name] = -1;
      sums[name] = 0;
    }
    nodes.sort((left, right) => (left.name < right.name ? -1 : 1));
    if (hidden) nodes.push(Object.assign(rest, { name: `[${countText(hidden)} narrow frames]` }));
    return nodes;
  }

  // Adds the stacks in the node's list to its figures.
  tally(node) {
    const { now, base } = this.weights;
    let { width = 0, matched = 0, current = 0, variance = 0, before = 0, varianceBefore = 0 } = node;
    for (let stack = node.head; stack >= 0; stack = this.links[stack]) {
      width += this.widths.value[stack];
      if (this.matches.found[stack]) matched += this.widths.value[stack];
      current += now.value[stack];
      variance += now.variance[stack];
      before += base.value[stack];
      varianceBefore += base.variance[stack];
    }
    return Object.assign(node, { width, matched, current, variance, before, varianceBefore });
  }
}
