// Draws the top of the page: what it shows and how far to trust it, the short answers, and the process tree.
"use strict";

const MAX_PROCESS_ROWS = 2000; // The table is rebuilt at every redraw, and a longer one makes typing lag.

function titleOf({ kind, moment, comparison }) {
  const memory = { heap: "Heap", mapped: "Mapped memory", resident: "Resident memory" }[kind];
  if (comparison) return `${memory} diff: ${comparison.before} → ${comparison.after}`;
  return memory + { now: "", peak: " at its peak", oom: " at the OOM kill", time: " in a past snapshot" }[moment];
}

function drawHeader({ data, process, choices }) {
  const subject = process ? `only ${processText(process)}` : data.subject;
  byId("title").textContent = titleOf(data);
  byId("subject").textContent = subject;
  document.title = [subject, titleOf(data), "allocprof"].filter(Boolean).join(" - ");
  byId("facts").textContent = [
    { unknown: "live heap unknown", partial: "live heap partly unknown" }[data.live_heap],
    data.exact ? "exact" : data.sample_bytes > 1 ? `sampled 1/${sizeText(data.sample_bytes)}` : "not exact",
    { mapped: "by who called mmap or brk", resident: "by who first touched each page" }[data.kind],
    data.real_sizes && "real sizes",
    data.focus && `only stacks through '${data.focus}'`,
    data.skip.length && `skipping ${data.skip.join(", ")}`,
    !data.comparison && data.elapsed_seconds && `${secondsText(data.elapsed_seconds)} recorded`,
    !data.comparison && data.time_unix_millis && dateText(data.time_unix_millis),
  ].filter(Boolean).join(" · ");

  const warnings = [...data.warnings];
  if (process && !process.holds) warnings.unshift(`${processText(process)} has ended, and what it held is no longer counted as live.`);
  if (choices.process && !process)
    warnings.unshift(`The chosen process, ${parseInt(choices.process)}, is no longer in this profile, so all processes are shown.`);
  const remarks = [...warnings.map((text) => element("li", text, "warning")), ...data.notes.map((text) => element("li", text, "note"))];
  // An unchanged list is left alone, so that a refresh does not drop what the user has selected in it.
  if (remarks.map((remark) => remark.textContent).join("") !== byId("remarks").textContent) byId("remarks").replaceChildren(...remarks);
}

function answer(title, figure, lines, choices, isCurrent) {
  const size = element("b", figure ? valueText(figure) : "nothing", figure?.isChange ? changeClass(figure) : "");
  const head = element("span", [`${title} `, size, element("span", figure ? ` ${errorText(figure)}` : "", "note")]);
  const button = element("button", [head, ...lines.filter(Boolean).map((text) => Object.assign(element("span", text, "line"), { title: text }))]);
  button.dataset.key = title;
  button.setAttribute("aria-pressed", isCurrent);
  return Object.assign(button, { choices });
}

// Returns the item with the highest score, if any has one above 0.
function highest(items, score) {
  let best = { score: 0 };
  for (const item of items) if (score(item) > best.score) best = { item, score: score(item) };
  return best.item;
}

function changeAnswers({ data, stacks, metric, by, rows, total, choices }) {
  const change = (row) => changeOf(row.tally, metric, data);
  const most = (title, sign, sort) => {
    const row = highest(rows, (one) => (change(one).isClear ? sign * change(one).value : 0));
    const whole = changeOf(total, metric, data);
    const isBlind = whole.mark === "unknown" || whole.mark === "absent";
    const line = row ? entryText(stacks, by, row.entry) : whole.mark === "estimate" ? "beyond the error of sampling" : "";
    return answer(title, row ? change(row) : isBlind ? whole : null, [line], { sort }, choices.sort === sort);
  };
  const [before, after] = [BASE, NOW].map((side) => valueText(figureOf(total, metric, data, side)));
  const overall = answer(metric.title, changeOf(total, metric, data), [`from ${before} to ${after}`], { sort: "" }, choices.sort === "");
  return [overall, most("Grew most", 1, "grew"), most("Shrank most", -1, "shrank")];
}

function figureAnswers({ data, stacks, metric: current, metrics, by, rows, total, process, processTallies }) {
  return metrics.filter(([, metric]) => metric.bytes).map(([name, metric]) => {
    const figure = (tally) => figureOf(tally, metric, data);
    const isPeak = metric.side === PEAK || (metric.live && data.moment === "peak");
    const row = highest(rows, ({ tally }) => figure(tally).value);
    const holder = data.processes.length > 1 && !process && highest(data.processes, ({ id }) => figure(processTallies.get(id)).value);
    const lines = [
      row && `${valueText(figure(row.tally))} from ${entryText(stacks, by, row.entry)}`,
      holder && `${valueText(figure(processTallies.get(holder.id)))} ${metric.live ? "held by" : "by"} ${processText(holder)}`,
      isPeak && data.peak_unix_millis && `at ${data.peak_seconds === null ? "" : `${secondsText(data.peak_seconds)}, `}${clockText(data.peak_unix_millis)}`,
    ];
    const title = !isPeak ? metric.column : process ? "At the peak of all" : "Peak";
    return answer(title, figure(total), lines, { metric: name, sort: "" }, metric === current);
  });
}

function drawAnswers(view) {
  redrawList(byId("answers"), view.data.comparison ? changeAnswers(view) : figureAnswers(view));
}

function drawProcesses({ data, metric: current, metrics, process: chosen, processTallies }) {
  byId("process-panel").hidden = data.processes.length === 0;
  const columns = metrics.map(([, metric]) => metric).filter((metric) => metric.bytes);
  const classOf = (metric) => (metric.live === current.live && metric.side === current.side ? "shown" : "figure");
  const titles = [element("th", "Process"), element("th", "Pid"), element("th", "State", "minor")];
  byId("process-titles").replaceChildren(element("tr", [...titles, ...columns.map((metric) => element("th", metric.column, classOf(metric)))]));
  const rows = data.processes.slice(0, MAX_PROCESS_ROWS).map((process) => {
    // The folders of the program would push its name out of sight.
    const name = element("td", `${process.depth ? "└ " : ""}${process.command.replace(/^\/\S*\//, "")}`, "line");
    name.title = `${process.command}\n${process.state}`;
    name.style.textIndent = `${Math.min(Math.max(process.depth - 1, 0), 8) * 0.7}em`;
    const figures = columns.map((metric) => {
      const isCounted = process.holds || !metric.live || metric.side === PEAK;
      return element("td", isCounted ? valueText(figureOf(processTallies.get(process.id), metric, data)) : "", classOf(metric));
    });
    const row = element("tr", [name, element("td", String(process.pid)), element("td", process.state, "minor"), ...figures]);
    row.className = process.state === "running" ? "" : "ended";
    row.dataset.key = processKey(process);
    row.setAttribute("aria-selected", process === chosen);
    return row;
  });
  if (data.processes.length > rows.length)
    rows.push(element("tr", element("td", `${countText(data.processes.length - rows.length)} more; 'allocprof tree' lists them all`), "note"));
  redrawList(byId("processes"), rows, chosen && processKey(chosen));
}
