// Builds the part of the call tree that is wide enough to draw. The whole tree is never built, since it can have
// millions of nodes. Instead one array lists the stacks, and each node sorts its own range of it by the next frame.
"use strict";

// These limits keep a redraw quick. Zooming shows the rest.
const MAX_DRAWN_FRAMES = 2500;
const MAX_DRAWN_DEPTH = 400;
// Narrow frames that are still narrow when zoomed to are split into this many groups, so that each click gets closer.
const NARROW_GROUPS = 20;

// A node is { name, step, parent, children, depth, level, begin, end, width }. `step` is how the address names it, and
// `level` counts the frames up to it. A group of narrow frames has no `name`, and takes up no level.
class FlameTree {
  // Only rows that pass `counts` are in the tree, and those of `sides` set its widths.
  constructor(stacks, counts, metric, sides, inverted) {
    Object.assign(this, { stacks, counts, inverted });
    const { rowStarts, qualities, rows: { kind, quality } } = stacks;
    const values = metric.bytes ? stacks.rows.bytes : stacks.rows.objects;
    this.widths = new Float64Array(stacks.count);
    this.order = new Uint32Array(stacks.count);
    this.root = { children: [], depth: 0, level: 0, begin: 0, end: 0, width: 0 };
    for (let stack = 0; stack < stacks.count; stack++) {
      let isCounted = false;
      for (let row = rowStarts[stack]; row < rowStarts[stack + 1]; row++) {
        if (!counts(stack, row)) continue;
        isCounted = true;
        const isUnknown = metric.live && qualities[quality[row]].effects & UNKNOWN_LIVE;
        if ((kind[row] & 1) === metric.live && sides.includes(kind[row] >> 1) && !isUnknown) this.widths[stack] += values[row];
      }
      if (isCounted) this.order[this.root.end++] = stack;
      this.root.width += this.widths[stack];
    }
    // Scratch space for split(). The name 0 is empty, and stands for a stack that has no next frame.
    this.copy = new Uint32Array(stacks.count);
    this.nextNames = new Uint32Array(stacks.count);
    this.sizes = new Uint32Array(stacks.names.length);
    this.sums = new Float64Array(stacks.names.length);
  }

  // Follows `path` as far as it exists, grows what is drawable beyond it, and returns the node that it reached.
  zoom(path, pixels) {
    let focus = this.root;
    for (const step of path) {
      const callees = this.split(focus);
      const ranks = /^\[(\d+)-(\d*)\]$/.exec(step);
      const next = callees.find((callee) => callee.step === step) ?? (ranks && this.group(focus, callees, +ranks[1], +ranks[2] || Infinity));
      if (!next) break;
      focus.children = [next];
      focus = next;
    }
    this.grow(focus, focus.width / pixels);
    return focus;
  }

  // Widest first, so that what the limit leaves out is the least visible.
  grow(focus, narrowest) {
    const pending = [focus];
    for (let drawn = 0; pending.length; ) {
      const node = pending.pop();
      const isFull = drawn > MAX_DRAWN_FRAMES || node.depth - focus.depth >= MAX_DRAWN_DEPTH;
      const callees = this.split(node);
      const wide = isFull ? [] : callees.filter((callee) => callee.width >= narrowest);
      node.children = [...wide].sort((left, right) => (left.step < right.step ? -1 : 1));
      const size = node === focus && node.count ? Math.ceil((callees.length - wide.length) / NARROW_GROUPS) : Infinity;
      for (let from = wide.length; from < callees.length; from += size) {
        const group = this.group(node, callees, from, from + size);
        if (group.width >= narrowest) {
          node.children.push(group);
          continue;
        }
        if (node === focus) node.children.push(this.group(node, callees, from, Infinity));
        break;
      }
      drawn += node.children.length;
      for (const child of wide) {
        let at = pending.length;
        while (at > 0 && pending[at - 1].width > child.width) at--;
        pending.splice(at, 0, child);
      }
    }
  }

  // Returns a node for each next frame that has any width, widest first, and puts their stacks in that order.
  split(parent) {
    const { stacks: { frames, starts, names }, order, copy, nextNames, sizes, sums, widths, inverted } = this;
    const { begin, end, level } = parent;
    const seen = [];
    for (let at = begin; at < end; at++) {
      const stack = (copy[at] = order[at]);
      const hasNext = level < starts[stack + 1] - starts[stack];
      const name = (nextNames[at] = hasNext ? frames[inverted ? starts[stack + 1] - 1 - level : starts[stack] + level] : 0);
      if (sizes[name]++ === 0) seen.push(name);
      if (hasNext) sums[name] += widths[stack];
    }
    seen.sort((left, right) => sums[right] - sums[left] || (names[left] < names[right] ? -1 : 1));
    const callees = [];
    let position = begin;
    for (const name of seen) {
      const node = { name, step: names[name], parent, children: [], depth: parent.depth + 1, level: level + 1, begin: position };
      position += sizes[name];
      sizes[name] = node.begin;
      if (sums[name] > 0) callees.push(Object.assign(node, { end: position, width: sums[name] }));
    }
    for (let at = begin; at < end; at++) order[sizes[nextNames[at]]++] = copy[at];
    for (const name of seen) sizes[name] = sums[name] = 0;
    return callees;
  }

  // One node for the callees whose ranks are `from` to before `to`.
  group(parent, callees, from, to) {
    const members = callees.slice(from, to);
    if (members.length <= 1) return members[0];
    const step = `[${from}-${to < callees.length ? to : ""}]`;
    const width = members.reduce((sum, member) => sum + member.width, 0);
    const range = { begin: members[0].begin, end: members.at(-1).end };
    return { step, count: members.length, parent, children: [], depth: parent.depth + 1, level: parent.level, width, ...range };
  }

  // The node's figures. It reuses those of its children, so that all of them together cost one pass.
  tally(node) {
    if (node.tally) return node.tally;
    const { stacks, order, counts } = this;
    const tally = (node.tally = new Tally());
    let at = node.begin;
    const addUpTo = (end) => {
      for (; at < end; at++) {
        const stack = order[at];
        for (let row = stacks.rowStarts[stack]; row < stacks.rowStarts[stack + 1]; row++) if (counts(stack, row)) tally.addStackRow(stacks, row);
      }
    };
    for (const child of [...node.children].sort((left, right) => left.begin - right.begin)) {
      addUpTo(child.begin);
      tally.add(this.tally(child));
      at = child.end;
    }
    addUpTo(node.end);
    return tally;
  }

  // Whether any of the node's stacks that have a width is marked in `found`.
  leadsTo(node, found) {
    for (let at = node.begin; at < node.end; at++) if (found[this.order[at]] && this.widths[this.order[at]] > 0) return true;
    return false;
  }
}
