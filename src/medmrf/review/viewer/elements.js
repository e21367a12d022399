// Making elements. Strings always become text nodes, so users' text is never read as markup.
const ICONS = {
  move: "M4 2.5v10l3-2.6 1.8 3.9 1.8-.8-1.8-3.8h3.9z",
  inside: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M5.2 8h5.6M8 5.2v5.6",
  outside: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M5.2 8h5.6",
  brush: "M13.5 2.5 7.5 9M7 8.5c-3-.5-2 4-4.5 4.5 3 1.5 6.5-.5 5.5-3.5z",
  erase: "M6.5 13.5 2.5 9.5l7-7 4.5 4.5-6.5 6.5zM5.5 6.5 10 11M7 13.5h7",
  pair: "M4 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4M12 2a2 2 0 1 0 0 4 2 2 0 0 0 0-4M5.5 10.5l5-5",
  undo: "M5.5 3 2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
  redo: "m10.5 3 3 3-3 3M13.5 6h-7a3.5 3.5 0 0 0 0 7H9",
  accepted: "m3 8.5 3.2 3.2L13 4.5",
  rejected: "m4 4 8 8M12 4l-8 8",
  previous: "m4 10 4-4 4 4",
  next: "m4 6 4 4 4-4",
  shown: "M1.5 8C4.5 2.5 11.5 2.5 14.5 8c-3 5.5-10 5.5-13 0M8 6.3a1.7 1.7 0 1 0 0 3.4 1.7 1.7 0 0 0 0-3.4",
  enlarge: "M9.5 3H13v3.5M6.5 13H3V9.5",
};

export const byId = (id) => document.getElementById(id);

/** Set attributes, of which those named on… are listeners, and add the children that are not null or false. */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-") || (value !== false && value != null)) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

/** Replace an element's content. The keyboard's focus stays on the control that takes the focused one's place. */
export function show(element, ...children) {
  const controls = () => [...element.querySelectorAll("button, input, select, summary")];
  const focused = controls().indexOf(document.activeElement);
  element.replaceChildren(...present(children));
  controls()[focused]?.focus({ preventScroll: true });
}

export const toggle = (label, isOn, onclick, title) => html("button", { "aria-pressed": isOn, onclick, title }, label);

/** A menu of [value, label] pairs. */
export function menu(label, options, chosen, choose) {
  const items = options.map(([value, text]) => html("option", { selected: value === chosen }, text));
  return html("select", { "aria-label": label, onchange: ({ target }) => choose(options[target.selectedIndex][0]) }, items);
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function rounded(value) {
  if (!Number.isFinite(value)) return "";
  const size = Math.abs(value);
  if (size > 0 && size < 0.001) return value.toExponential(1);
  const digits = size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : size >= 0.1 ? 2 : 3;
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

let toastTimer;

export function toast(message) {
  Object.assign(byId("toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 8000);
}

export function openDialog(title, ...content) {
  const dialog = byId("dialog");
  const close = html("button", { class: "tool", "aria-label": "Close", onclick: () => dialog.close() }, icon("rejected"));
  show(dialog, html("div", { class: "title" }, html("h2", {}, title), close), content);
  if (!dialog.open) dialog.showModal();
}
