// Everything a user named enters the page as a text node or an attribute, never as markup.
const study = JSON.parse(document.getElementById("study").textContent);
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const colourOf = (details, name) =>
  study.colours[Math.max(0, details.result.structures.indexOf(name)) % study.colours.length];

function rounded(value) {
  if (value === null || value === undefined) return "";
  const size = Math.abs(value);
  if (size > 0 && size < 0.005) return value.toExponential(0);
  return value.toFixed(size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : 2);
}

/** Fill a container with buttons, of which one is pressed. */
function offerChoices(container, labels, chosen, choose) {
  const buttons = labels.map((label, number) => {
    const press = () => {
      buttons.forEach((button, other) => button.setAttribute("aria-pressed", other === number));
      choose(number);
    };
    return html("button", { "aria-pressed": number === chosen, onclick: press }, label);
  });
  container.replaceChildren(...buttons);
  return container;
}
