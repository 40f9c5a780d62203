// Appended to a page under test: uses it as a person would, and reports what they would see.
const errors = [];
window.addEventListener("error", (event) => errors.push(event.message));

const frames = () => [...document.querySelectorAll("#flame g")];
const frame = (name) => frames().find((g) => g.getAttribute("name") === name);
const text = (id) => document.getElementById(id).textContent;
const colour = (name) => frame(name).querySelector("rect").getAttribute("fill");
const percentWidth = (g) => Math.round((100 * g.firstChild.getBBox().width) / document.getElementById("flame").clientWidth);
const click = (target) => target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const press = (id) => document.getElementById(id).click();
const processRows = () => [...document.querySelectorAll("#processes tr")];

// Each frame as "NAME ROW WIDTH%", sorted.
const picture = () =>
  frames().map((g) => `${g.getAttribute("name")} ${g.transform.baseVal[0].matrix.f / 18} ${percentWidth(g)}%`).sort();

function hover(name) {
  frame(name).dispatchEvent(new MouseEvent("mouseover"));
  return document.querySelector("#details .note").textContent;
}

function enter(id, value) {
  const control = Object.assign(document.getElementById(id), { value });
  for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
}

function drive(steps) {
  window.addEventListener("load", () => setTimeout(() => {
    const seen = { errors };
    try {
      steps(seen);
    } catch (error) {
      errors.push(error.stack);
    }
    const escape = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;
    document.body.textContent = `SEEN${JSON.stringify(seen).replace(/[<>&\u0080-\uffff]/g, escape)}`;
  }, 500));
}
