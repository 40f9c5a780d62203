// Starts the page and redraws it as the user chooses. The choices are kept in the address, so that a link or a reload
// shows the same.
"use strict";

const REFRESH_MILLIS = 2000; // Each refresh has the daemon build a profile, so this is slower than top.

class App {
  constructor(data) {
    const saved = new URLSearchParams(location.hash.slice(1));
    byId("metric").value = Object.hasOwn(METRICS, saved.get("metric")) ? saved.get("metric") : data.metric;
    byId("search").value = saved.get("search") ?? "";
    byId("inverted").checked = saved.has("inverted");
    byId("base").checked = data.has_base && saved.has("base");
    this.image = data.has_base ? 0 : Number(saved.get("image")) || 0;
    this.path = saved.getAll("zoom");

    byId("base-control").hidden = byId("legend").hidden = !data.has_base;
    byId("follow-control").hidden = !data.is_served;
    byId("metric").onchange = byId("base").onchange = byId("search").oninput = () => this.choose({});
    byId("inverted").onchange = () => this.choose({ path: [] });
    byId("reset").onclick = () => {
      byId("search").value = "";
      this.choose({ path: [], image: 0 });
    };
    window.onresize = () => this.draw();
    this.show(data);
    if (data.is_served) setTimeout(() => this.refresh(), REFRESH_MILLIS);
  }

  show(data) {
    this.data = data;
    this.stacks = unpackStacks(data.stacks);
    if (!data.processes.some((image) => image.id === this.image)) this.image = 0;
    drawHeader(data);
    this.draw();
  }

  choose(changes) {
    Object.assign(this, changes);
    this.draw();
    const saved = new URLSearchParams({ metric: byId("metric").value });
    for (const id of ["inverted", "base"]) if (byId(id).checked) saved.set(id, "1");
    if (byId("search").value) saved.set("search", byId("search").value);
    if (this.image) saved.set("image", this.image);
    for (const name of this.path) saved.append("zoom", name);
    location.replace(`#${saved}`);
  }

  draw() {
    const { data, stacks } = this;
    drawProcesses(data.processes, this.image, data.has_base ? null : (image) => this.choose({ image }));
    drawTimeline(data.timeline, data.live_heap === "known");
    const search = byId("search").value.trim();
    const metric = METRICS[byId("metric").value];
    const weights = weigh(stacks, metric, this.image);
    const widths = byId("base").checked ? weights.base : weights.now;
    const builder = new TreeBuilder(stacks, weights, widths, searchStacks(stacks, search), byId("inverted").checked);
    const tree = builder.build(this.path, Math.max(byId("flame").clientWidth / 2, 1));
    const view = {
      metric,
      hasBase: data.has_base,
      isSearching: search !== "",
      isWindowed: !metric.live && data.is_windowed,
      isLowerBound: !metric.live && data.lower_bounds,
      isLiveUnknown: metric.live && data.live_heap === "unknown",
      isLivePartial: metric.live && data.live_heap === "partial",
    };
    drawFlame(tree, view, (path) => this.choose({ path }));
    const { matched, width, variance } = tree.root;
    const figure = figureText(matched, 0, { ...view, isWindowed: view.isWindowed || errorBar(variance) >= 1 });
    byId("matched").textContent = search && !view.isLiveUnknown ? `${figure} matched, ${percentText(matched, width)} of all` : "";
  }

  async refresh() {
    const start = performance.now();
    try {
      if (byId("follow").checked && !document.hidden) {
        // The page's own address may hold a password, which fetch refuses.
        const reply = await fetch(`${location.origin}${location.pathname}page.json${location.search}`);
        if (!reply.ok) throw new Error((await reply.text()).trim());
        this.show(await reply.json());
        byId("trouble").hidden = true;
      }
    } catch (error) {
      byId("trouble").textContent = `These figures are old, since the daemon does not answer: ${error.message}`;
      byId("trouble").hidden = false;
    }
    // A large profile is fetched less often, to spare the daemon and the browser.
    setTimeout(() => this.refresh(), Math.max(REFRESH_MILLIS, 5 * (performance.now() - start)));
  }
}

document.addEventListener("DOMContentLoaded", () => new App(JSON.parse(byId("data").textContent)));
