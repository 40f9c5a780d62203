// Draws the flame graph. Each frame is a plain element, so that it can take the focus and a screen reader can name it.
"use strict";

const FRAME_HEIGHT = 18; // As in style.css.
const NARROWEST_PIXELS = 3; // Anything narrower cannot be clicked.

function hashOf(text, seed = 0) {
  for (let at = 0; at < text.length; at++) seed = (seed * 131 + text.charCodeAt(at)) % 68719476731;
  return seed;
}

function pathTo(node) {
  const path = [];
  for (let at = node; at.parent; at = at.parent) path.push(at.step);
  return path.reverse();
}

class Flame {
  constructor(onZoom) {
    this.holder = byId("flame");
    enableList(this.holder, (frame) => onZoom(pathTo(frame.node)), (frame, key) => this.neighbour(frame.node, key)?.frame);
    this.holder.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && this.focus.parent) onZoom(pathTo(this.focus.parent));
    });
    for (const kind of ["mouseover", "focusin"]) this.holder.addEventListener(kind, ({ target }) => target.node && this.describe(target.node));
    this.holder.addEventListener("mouseleave", () => this.describe(document.activeElement.node ?? this.focus));
  }

  draw(view) {
    const { data, stacks, metric, choices, process, chosenRow, matches } = (this.view = view);
    const sides = !data.comparison ? [metric.side] : choices.widths === "before" ? [BASE] : choices.widths === "after" ? [NOW] : [NOW, BASE];
    const counts = rowFilter(stacks, process, view.by, chosenRow?.entry);
    this.tree = new FlameTree(stacks, counts, metric, sides, Boolean(choices.inverted));
    const { root } = this.tree;
    this.pixels = this.holder.clientWidth;
    this.focus = this.tree.zoom(choices.zoom, Math.max(this.pixels / NARROWEST_PIXELS, 1));
    const rowName = chosenRow && describeEntry(stacks, view.by, chosenRow.entry).short;
    this.rootName = [rowName, process && processText(process)].filter(Boolean).join(" in ") || "all";
    if (!chosenRow) root.tally = view.total;
    byId("flame-title").textContent = `${metric.title} by call stack${this.rootName === "all" ? "" : `, only ${this.rootName}`}`;
    this.drawMatched(matches.found);

    this.nodes = [];
    if (root.width > 0) this.place(root, 0, 1);
    this.holder.style.height = this.nodes.length ? `${FRAME_HEIGHT * (Math.max(...this.nodes.map((node) => node.depth)) + 1)}px` : "";
    this.describe(this.focus);
    redrawList(this.holder, this.nodes.length ? this.nodes.map((node) => node.frame) : [this.whyEmpty()], String(this.focus.key));
  }

  whyEmpty() {
    const { data, metric, total } = this.view;
    const { mark } = figureOf(total, metric, data);
    if (mark === "absent") return element("p", "This profile's file does not have that figure.", "warning");
    if (metric.live && (mark === "unknown" || mark === "bound"))
      return element("p", "The live heap is unknown; the warnings above say why.", "warning");
    return element("p", `No stack has any ${metric.title.toLowerCase()}.`, "note");
  }

  // Makes the frames of `node` and its descendants. `left` and `share` are fractions of the whole width.
  place(node, left, share) {
    node.key = node.parent ? hashOf(node.step, node.parent.key + 1) : 0;
    const frame = (node.frame = Object.assign(element("div", [], node.depth < this.focus.depth ? "above" : ""), { node }));
    const name = this.nameOf(node, shortName);
    if (share * this.pixels > 24) frame.textContent = name;
    frame.dataset.key = node.key;
    frame.setAttribute("role", "treeitem");
    frame.setAttribute("aria-level", node.depth + 1);
    frame.setAttribute("aria-label", name);
    frame.style.cssText = `left:${100 * left}%;width:${100 * share}%;top:${FRAME_HEIGHT * node.depth}px;background:${this.colourOf(node)}`;
    this.nodes.push(node);
    for (const child of node.children) {
      const part = node.depth < this.focus.depth ? 1 : (share * child.width) / node.width;
      this.place(child, left, part);
      left += part;
    }
  }

  nameOf(node, spell = (stacks, name) => stacks.names[name]) {
    return !node.parent ? this.rootName : node.count ? `[${countText(node.count)} narrow frames]` : spell(this.view.stacks, node.name);
  }

  colourOf(node) {
    const { data, metric, matches, search } = this.view;
    if (matches.names[node.name]) return "#d98cf0";
    if (data.comparison) {
      const tally = this.tree.tally(node);
      const change = changeOf(tally, metric, data);
      if (!change.isClear) return "#e2e2e2";
      const share = Math.abs(change.value) / Math.max(...[NOW, BASE].map((side) => figureOf(tally, metric, data, side).value));
      return `hsl(${change.value > 0 ? 5 : 214}, 80%, ${91 - 24 * share}%)`;
    }
    if (!node.name) return "#e2e2e2";
    const hash = hashOf(node.step);
    const isPale = search && !this.tree.leadsTo(node, matches.found);
    return `hsl(${14 + (hash % 38)}, ${isPale ? 25 : 90}%, ${(isPale ? 80 : 66) + (hash % 11)}%)`;
  }

  figuresOf(node) {
    const { data, metric } = this.view;
    const { root } = this.tree;
    const tally = this.tree.tally(node);
    const figure = figureOf(tally, metric, data);
    if (figure.mark === "absent" || figure.mark === "unknown") return `${metric.title}: ${figure.mark}`;
    if (data.comparison) {
      const before = figureText(figureOf(tally, metric, data, BASE));
      return `${figureText(changeOf(tally, metric, data))} ${metric.noun}, from ${before} to ${figureText(figure)}`;
    }
    const isPartial = metric.live && figureOf(this.tree.tally(root), metric, data).mark === "bound";
    const share = `, ${percentText(node.width, root.width)} of ${isPartial ? "the known part" : this.rootName}`;
    return `${figureText(figure)} ${metric.noun}${node !== root ? share : isPartial ? "; only the known part is drawn" : ""}`;
  }

  describe(node) {
    const [name, figures] = [this.nameOf(node), this.figuresOf(node)];
    byId("details").replaceChildren(element("div", name, "line"), element("div", figures, "note"));
    node.frame?.setAttribute("title", `${name}\n${figures}`);
  }

  drawMatched(found) {
    const { stacks, data, metric, search } = this.view;
    const tally = new Tally();
    const { order, root, counts } = this.tree;
    for (let at = 0; search && at < root.end; at++) {
      const stack = order[at];
      if (!found[stack]) continue;
      for (let row = stacks.rowStarts[stack]; row < stacks.rowStarts[stack + 1]; row++) if (counts(stack, row)) tally.addStackRow(stacks, row);
    }
    const whole = this.tree.tally(root);
    const figure = (data.comparison ? changeOf : figureOf)(tally, metric, data);
    const total = figureOf(whole, metric, data);
    const hasShare = !data.comparison && (total.mark === "" || total.mark === "estimate");
    const share = hasShare ? `, ${percentText(figure.value, total.value)} of ${this.rootName}` : "";
    const isShown = search && total.mark !== "unknown" && total.mark !== "absent";
    byId("matched").textContent = isShown ? `${valueText(figure)} matched${share}` : "";
  }

  // Returns the node itself at an edge, so that the key does not scroll the page instead.
  neighbour(node, key) {
    if (key === "ArrowUp") return node.parent ?? node;
    if (key === "ArrowDown") return node.children.reduce((widest, child) => (widest === node || child.width > widest.width ? child : widest), node);
    if (key === "Home") return this.tree.root;
    if (key !== "ArrowLeft" && key !== "ArrowRight") return null;
    return stepThrough(this.nodes.filter((other) => other.depth === node.depth), node, key);
  }
}
