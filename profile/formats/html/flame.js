// Draws the flame graph with d3-flame-graph, from a tree that TreeBuilder in stacks.js has cut down to size.
"use strict";

const errorBar = (variance) => 1.96 * Math.sqrt(variance);

// The change since the baseline; 0 if sampling could explain it.
function clearChange(node) {
  const change = node.current - node.before;
  return Math.abs(change) > errorBar(node.variance + node.varianceBefore) ? change : 0;
}

function frameColour(node, view) {
  if (node.isMatch) return "#d98cf0";
  if (view.hasBase) {
    const share = view.isLowerBound ? 0 : clearChange(node) / Math.max(node.current, node.before);
    if (!share) return "#e2e2e2";
    return share > 0 ? d3.interpolateRgb("#fbd9d5", "#f0685b")(share) : d3.interpolateRgb("#d5e4fa", "#5b97e8")(-share);
  }
  if (node.isRest || node.depth === 0) return "#e2e2e2";
  let hash = 0;
  for (const letter of node.name) hash = (hash * 31 + letter.codePointAt(0)) % 9973;
  const dimmed = view.isSearching && !node.matched;
  return `hsl(${14 + (hash % 38)}, ${dimmed ? 25 : 90}%, ${(dimmed ? 80 : 66) + (hash % 11)}%)`;
}

function figureText(value, variance, view) {
  const text = view.metric.bytes ? sizeText : countText;
  const error = errorBar(variance);
  if (view.isLowerBound) return `at least ${text(Math.max(value - error, 0))}`;
  return error >= 1 ? `~${text(value)} ±${text(error)}` : `${view.isWindowed && value ? "~" : ""}${text(value)}`;
}

function frameFigures(node, root, view) {
  const figure = `${figureText(node.current, node.variance, view)} ${view.metric.noun}`;
  const whole = view.isLivePartial ? "the known part" : "all";
  const rootNote = view.isLivePartial ? " in the known part; the rest of the live heap is unknown" : "";
  const share = node === root ? rootNote : `, ${percentText(node.current, root.current)} of ${whole}`;
  if (!view.hasBase) return figure + share;
  if (view.isLowerBound) return `${figure}${share}; the change is unknown`;
  const change = node.current - node.before;
  const size = figureText(Math.abs(change), node.variance + node.varianceBefore, view);
  const verdict = change ? `${change > 0 ? "up" : "down"} ${size}` : "unchanged";
  return `${figure}${share}; ${verdict} from ${figureText(node.before, node.varianceBefore, view)}`;
}

function pathTo(node) {
  const path = [];
  for (let at = node.isRest ? node.parent : node; at.parent; at = at.parent) path.unshift(at.name);
  return path;
}

function drawFlame({ root, focus }, view, onZoom) {
  const describe = (node) =>
    byId("details").replaceChildren(element("div", node.name), element("div", frameFigures(node, root, view), "note"));
  const holder = byId("flame");
  if (view.isLiveUnknown || (view.isLivePartial && !root.width)) {
    byId("details").replaceChildren();
    return holder.replaceChildren(element("p", "The live heap is unknown; the warnings above say why.", "warning"));
  }
  describe(focus);
  if (!root.width) return holder.replaceChildren(element("p", "Nothing to show for this metric.", "note"));
  const chart = flamegraph.default()
    .width(holder.clientWidth)
    .inverted(true) // This is the library's word for growing downwards.
    .transitionDuration(0)
    .getName((drawn) => drawn.data.name)
    .getValue((item) => (item.data ?? item).width)
    .setColorMapper((drawn) => frameColour(drawn.data, view))
    .setLabelHandler((drawn) => `${drawn.data.name}\n${frameFigures(drawn.data, root, view)}`)
    .onHover((drawn) => describe(drawn.data))
    .onClick((drawn) => onZoom(pathTo(drawn.data)));
  const graph = document.createElement("div");
  d3.select(graph).datum(root).call(chart).on("mouseleave", () => describe(focus));
  // The library animates new frames in whatever its duration, which would make a live page flicker.
  const frames = d3.select(graph).selectAll("g");
  frames.interrupt().selectAll("*").interrupt();
  frames.select("rect").attr("width", (drawn) => (drawn.x1 - drawn.x0) * chart.width());
  frames.select("div").text((drawn) => drawn.data.name);
  holder.replaceChildren(graph);
}
