// Starts the page. Every control only changes the address, and the page is then drawn from the address and the data.
"use strict";

class App {
  constructor(data) {
    const choose = (changes) => this.choose(changes);
    this.flame = new Flame((zoom) => choose({ zoom }));
    this.table = new Table(choose);
    this.timeline = new Timeline();
    enableList(byId("answers"), (button) => choose(button.choices));
    enableList(byId("processes"), (row) => choose({ process: row.getAttribute("aria-selected") === "true" ? "" : row.dataset.key }));
    byId("metric").onchange = ({ target }) => choose({ metric: target.value });
    byId("by").onchange = ({ target }) => choose({ by: target.value, row: "" });
    byId("widths").onchange = ({ target }) => choose({ widths: target.value });
    byId("inverted").onchange = ({ target }) => choose({ inverted: target.checked ? "1" : "", zoom: [] });
    // A word that is being typed is one step in the history, not one for each letter.
    byId("search").oninput = ({ target }) => this.choose({ search: target.value }, this.isTyping && target.value !== "");
    byId("reset").onclick = () => choose({ search: "", process: "", row: "", sort: "", zoom: [] });
    document.onkeydown = (event) => {
      if (event.key !== "/" || event.target === byId("search") || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      byId("search").focus();
    };
    window.onhashchange = () => {
      if (addressOf(readChoices()) === addressOf(this.choices)) return;
      this.choices = readChoices();
      this.isTyping = false;
      this.draw();
    };
    window.onresize = () => byId("flame").clientWidth !== this.flame.pixels && this.draw();

    byId("legend").hidden = byId("widths").hidden = !data.comparison;
    byId("follow-control").hidden = !data.is_served;
    // A comparison matches rows by function, since lines move from build to build.
    if (data.comparison) byId("by").options[0].remove();
    this.choices = readChoices();
    this.show(data);
    if (data.is_served) new Connection((fresh) => this.show(fresh));
  }

  show(data) {
    this.data = data;
    this.stacks = unpackStacks(data.stacks);
    this.processTallies = tallyProcesses(data, this.stacks);
    this.total = Object.assign(new Tally(), { sums: data.totals });
    this.tables = new Map();
    this.metrics = Object.entries(METRICS).filter(([, metric]) => metric.side !== PEAK || data.has_peak);
    if (byId("metric").length !== this.metrics.length)
      byId("metric").replaceChildren(...this.metrics.map(([name, { title }]) => new Option(title, name)));
    this.draw();
  }

  choose(changes, replacesLast = false) {
    // The address always names the metric, since an empty one would scroll the page to its top.
    const before = { ...this.choices, metric: this.metricName };
    if (addressOf({ ...before, ...changes }) === addressOf(before)) return;
    this.choices = { ...before, ...changes };
    this.isTyping = Boolean(changes.search);
    if (replacesLast) location.replace(addressOf(this.choices));
    else location.hash = addressOf(this.choices);
    this.draw();
  }

  // A zoom or a search leaves the sums as they were, so they are kept until the next data.
  tallies(by, process) {
    const key = `${by} ${process?.id}`;
    if (!this.tables.has(key)) this.tables.set(key, tallyEntries(this.stacks, by, process));
    return this.tables.get(key);
  }

  // Everything that the parts of the page are drawn from. An address may come from anywhere, so what it gets wrong
  // falls back on the default.
  view() {
    const { data, stacks, choices, metrics, processTallies } = this;
    const metricName = metrics.some(([name]) => name === choices.metric) ? choices.metric : data.metric;
    const groupings = [...byId("by").options].map((option) => option.value);
    const by = groupings.includes(choices.by) ? choices.by : groupings[0];
    const process = findProcess(data.processes, choices.process);
    const rows = this.tallies(by, process);
    const total = process ? processTallies.get(process.id) : this.total;
    const chosenRow = choices.row ? rows.find(({ entry }) => describeEntry(stacks, by, entry).key === choices.row) : undefined;
    const search = choices.search.trim();
    const matches = searchStacks(stacks, search);
    const metric = METRICS[metricName];
    return { data, stacks, choices, metrics, metric, metricName, by, process, processTallies, total, rows, chosenRow, search, matches };
  }

  draw() {
    const { data, choices } = this;
    const view = this.view();
    this.metricName = view.metricName;
    const values = { metric: view.metricName, by: view.by, widths: choices.widths, search: choices.search };
    for (const [id, value] of Object.entries(values)) if (byId(id).value !== value) byId(id).value = value;
    byId("inverted").checked = Boolean(choices.inverted);
    drawHeader(view);
    drawAnswers(view);
    drawProcesses(view);
    this.table.draw(view);
    const peak = data.has_peak ? METRICS.peak_space : data.moment === "peak" ? METRICS.inuse_space : null;
    this.timeline.draw(data, peak && data.peak_seconds !== null && figureOf(this.total, peak, data));
    this.flame.draw(view);
  }
}

document.addEventListener("DOMContentLoaded", () => new App(JSON.parse(byId("data").textContent)));
