// What a person would see on the page, for the expressions in page_test.cpp. It reads only what is visible.
if (!window.errors) {
  window.errors = [];
  window.addEventListener("error", (event) => window.errors.push(event.message));
}
if (window.errors.length) throw new Error(`the page failed: ${window.errors}`);

const one = (selector) => document.querySelector(selector);
const visible = (selector, within = document) => [...within.querySelectorAll(selector)].filter((found) => found.getClientRects().length);
const words = (found) => found.innerText.trim().replace(/\s+/g, " ");
const text = (id) => visible(`#${id}`).map(words).join("");
const saying = (selector, start) => visible(selector).find((found) => words(found).replace("└ ", "").startsWith(start));
const cells = (selector) => visible(`${selector} tr`).map((row) => visible("td, th", row).map(words).join("|"));
const names = () => visible("#rows td:first-child").map(words);
const answers = () => visible("#answers button").map(words);
const option = (id, value) => one(`#${id} [value="${value}"]`);
const focused = () => document.activeElement.getAttribute("aria-label") ?? words(document.activeElement);

const frames = () => visible("#flame [role=treeitem]");
const frame = (name) => frames().find((found) => found.getAttribute("aria-label").includes(name));

// Each frame as "NAME ROW WIDTH%", sorted.
function picture() {
  const whole = one("#flame").getBoundingClientRect();
  return frames().map((found) => {
    const { top, width, height } = found.getBoundingClientRect();
    return `${found.getAttribute("aria-label")} ${Math.round((top - whole.top) / height)} ${Math.round((100 * width) / whole.width)}%`;
  }).sort();
}

function tint(name) {
  const [red, green, blue] = getComputedStyle(frame(name)).backgroundColor.match(/\d+/g).map(Number);
  return red === blue ? "grey" : red > green && blue > green && blue > red ? "purple" : red > blue ? "red" : "blue";
}

// Each point of a line of the timeline as "X,Y", in percent of the grid.
function line(name) {
  const grid = [...document.querySelectorAll("#timeline line:not(#pointer)")];
  const [left, right, bottom, top] = [grid[0].x1, grid[0].x2, grid[0].y1, grid.at(-1).y1].map((length) => length.baseVal.value);
  const percent = (value, from, to) => Math.abs(Math.round((100 * (value - from)) / (to - from)));
  return one(`#timeline polyline.${name}`).getAttribute("points").split(" ").map((point) => point.split(","))
    .map(([x, y]) => `${percent(x, left, right)},${percent(y, bottom, top)}`);
}

const scale = () => [...document.querySelectorAll("#timeline text")].map((label) => label.textContent);
const isCut = (found) => found.scrollWidth > found.clientWidth;
