// Makes elements, and keeps lists of them usable by keyboard. A list is one tab stop, within which the arrow keys
// move. Every redraw replaces its items, so each has a `data-key` by which the focus finds it again.
"use strict";

function byId(id) {
  return document.getElementById(id);
}

// Names come from targets, so they only ever enter the page as text. `content` is text, an element or a list of both.
function element(tag, content = [], className = "") {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...[content].flat());
  return made;
}

function itemsOf(list) {
  return [...list.querySelectorAll("[data-key]")];
}

// Replaces the list's children. The focus stays with its key, or falls back on the item with `fallbackKey`.
function redrawList(list, children, fallbackKey) {
  const hadFocus = list.contains(document.activeElement);
  const key = (hadFocus ? document.activeElement : list.querySelector('[tabindex="0"]'))?.dataset.key;
  list.replaceChildren(...children);
  const items = itemsOf(list);
  const withKey = (wanted) => items.find((item) => item.dataset.key === wanted);
  const current = withKey(key) ?? withKey(fallbackKey) ?? items[0];
  for (const item of items) item.tabIndex = item === current ? 0 : -1;
  if (hadFocus) current?.focus({ preventScroll: true });
}

function stepThrough(items, item, key) {
  const steps = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
  if (!Object.hasOwn(steps, key)) return null;
  return items[Math.min(Math.max(items.indexOf(item) + steps[key], 0), items.length - 1)];
}

// `neighbour` gives the item that a key leads to, or null for a key that means nothing to the list.
function enableList(list, onChoose, neighbour = (item, key) => stepThrough(itemsOf(list), item, key)) {
  const itemAt = (event) => event.target.closest("[data-key]");
  list.addEventListener("click", (event) => itemAt(event) && onChoose(itemAt(event)));
  list.addEventListener("focusin", (event) => {
    if (!itemAt(event)) return;
    for (const item of list.querySelectorAll('[tabindex="0"]')) item.tabIndex = -1;
    itemAt(event).tabIndex = 0;
  });
  list.addEventListener("keydown", (event) => {
    if (!itemAt(event) || event.altKey || event.ctrlKey || event.metaKey) return;
    const isChoice = event.key === "Enter" || event.key === " ";
    const next = isChoice ? null : neighbour(itemAt(event), event.key);
    if (isChoice || next) event.preventDefault();
    if (isChoice) onChoose(itemAt(event));
    next?.focus();
  });
}
