// Draws the table of lines, functions, files or types. Its rows are those of `top`, or in a comparison those of `diff`.
"use strict";

const FIRST_ROWS = 20; // These fit beside a flame graph, and above one on a phone.
const MORE_ROWS = 200;
const GROUPING_NOUNS = { site: "line", function: "function", file: "file", type: "type" };

// Returns the rows by `score`, highest first. Ties go as in `top`.
function ranked(rows, score) {
  const bytes = (row, live) => row.tally.sums[NOW]?.bytes[live] ?? 0;
  for (const row of rows) row.score = score(row);
  return [...rows].sort((left, right) => right.score - left.score || bytes(right, 1) - bytes(left, 1) || bytes(right, 0) - bytes(left, 0));
}

function lastPart(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

// "parse  shop.c:12", for a place with room for one line.
function entryText(stacks, by, entry) {
  const { short, place, remark } = describeEntry(stacks, by, entry);
  return [by === "file" ? lastPart(short) : short, lastPart(place), remark].filter(Boolean).join(" · ");
}

function figureCell(figure, className) {
  const value = element("div", valueText(figure), figure.isChange ? changeClass(figure) : figure.value ? "" : "ended");
  return element("td", [value, element("div", errorText(figure), "note")], className);
}

class Table {
  limit = FIRST_ROWS;

  constructor(choose) {
    enableList(byId("titles"), (title) => choose(title.choices));
    enableList(byId("rows"), ({ dataset: { key } }) => choose({ row: key === this.view.choices.row ? "" : key, zoom: [] }));
    byId("more").onclick = () => {
      const firstNew = this.limit;
      this.limit += MORE_ROWS;
      this.draw(this.view);
      byId("rows").children[firstNew]?.focus();
    };
  }

  // A column is { title, figure, className, order, choices }. It has an `order` if it sorts the rows, and `choices` is
  // what a click on its title changes.
  columns() {
    const { data, metric, metrics, choices: { sort } } = this.view;
    if (!data.comparison) {
      return metrics.map(([name, shown]) => {
        const order = shown !== metric || sort === "name" ? "" : sort === "least" ? "ascending" : "descending";
        const className = shown === metric ? "shown" : shown.bytes ? "figure" : "minor";
        const choices = { metric: name, sort: order === "descending" ? "least" : "" };
        return { title: shown.column, figure: (tally) => figureOf(tally, shown, data), className, order, choices };
      });
    }
    const side = (title, name, number) => ({
      title,
      figure: (tally) => figureOf(tally, metric, data, number),
      className: sort === name ? "shown" : "figure",
      order: sort === name ? "descending" : "",
      choices: { sort: name },
    });
    const [order, next] = sort === "" ? ["other", "grew"] : sort === "grew" ? ["descending", "shrank"] : [sort === "shrank" ? "ascending" : "", ""];
    const change = { title: "Change", figure: (tally) => changeOf(tally, metric, data), className: "shown", order, choices: { sort: next } };
    return [side("Before", "before", BASE), side("After", "after", NOW), change];
  }

  sortedRows(columns) {
    const { data, stacks, metric, by, search, matches } = this.view;
    let { rows } = this.view;
    if (search) {
      const names = (entry) => (by === "type" ? [entry] : stacks.entries.subarray(3 * entry, 3 * entry + 3));
      rows = rows.filter(({ entry }) => names(entry).some((name) => matches.names[name]));
    }
    const hasChanged = ({ mark, value }) => mark === "unknown" || Math.abs(value) >= 0.5;
    if (data.comparison) rows = rows.filter(({ tally }) => hasChanged(changeOf(tally, metric, data)));
    const column = columns.find(({ order }) => order);
    if (!column) {
      const name = ({ entry }) => stacks.names[by === "type" ? entry : stacks.entries[3 * entry]];
      const { compare } = new Intl.Collator();
      return [...rows].sort((left, right) => compare(name(left), name(right)));
    }
    const score = { descending: (value) => value, ascending: (value) => -value, other: Math.abs }[column.order];
    return ranked(rows, ({ tally }) => score(column.figure(tally).value));
  }

  drawTitles(columns) {
    const noun = GROUPING_NOUNS[this.view.by];
    const order = columns.some((column) => column.order) ? "" : "ascending";
    const names = { title: noun[0].toUpperCase() + noun.slice(1), order, choices: { sort: order ? "" : "name" } };
    const cells = [names, ...columns].map(({ title, className, order, choices }, at) => {
      const button = Object.assign(element("button", title), { choices });
      button.dataset.key = at;
      const cell = element("th", button, className);
      if (order) cell.setAttribute("aria-sort", order);
      return cell;
    });
    redrawList(byId("titles"), [element("tr", cells)]);
  }

  rowElement({ entry, tally }, columns) {
    const { stacks, by, choices } = this.view;
    const { name, short, place, remark, key } = describeEntry(stacks, by, entry);
    const isChosen = key === choices.row;
    const folder = name.slice(0, name.length - lastPart(name).length);
    const [first, second] = by === "file" ? [lastPart(name), folder] : isChosen ? [name, place] : [short, lastPart(place)];
    const below = [second, remark].filter(Boolean).join(" · ");
    const cell = element("td", [element("div", first, "line"), element("div", below, "line note")]);
    cell.title = key;
    const row = element("tr", [cell, ...columns.map((column) => figureCell(column.figure(tally), column.className))]);
    row.dataset.key = key;
    row.setAttribute("aria-selected", isChosen);
    return row;
  }

  draw(view) {
    const { data, metric, by, process, search } = (this.view = view);
    const columns = this.columns();
    const rows = this.sortedRows(columns);
    const subject = data.comparison ? `Change of ${metric.title.toLowerCase()}` : metric.title;
    const beneath = data.cumulative && by !== "type" ? ", with all that is allocated beneath it" : "";
    byId("table-title").textContent = `${subject} by ${GROUPING_NOUNS[by]}${beneath}${process ? `, only ${processText(process)}` : ""}`;
    this.drawTitles(columns);
    redrawList(byId("rows"), rows.slice(0, this.limit).map((row) => this.rowElement(row, columns)), view.choices.row);
    const whyEmpty = search ? `No ${GROUPING_NOUNS[by]} here has that text.` : data.comparison ? "Nothing changed." : "No allocation was recorded.";
    const hasEstimates = columns.some((column) => column.figure(view.total).mark === "estimate");
    byId("table-note").textContent = rows.length === 0 ? whyEmpty : hasEstimates ? "~ marks an estimate, and ± is its 95% error." : "";
    byId("more").hidden = rows.length <= this.limit;
    byId("more").textContent = `Show more (${countText(rows.length - this.limit)} left)`;
  }
}
