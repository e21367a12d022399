// The chosen case's structures: which one the tools work on, which are shown, and their sizes and scores.
import { byId, html, icon, rounded, show } from "viewer/elements.js";
import { pickStructure } from "viewer/stage/stage.js";
import { colourOf, state, update, watch } from "viewer/state.js";

const UNITS = { ml: "ml", mm2: "mm²", px: "px", voxels: "voxels" };

function flip(name) {
  const hidden = new Set(state.hidden);
  if (!hidden.delete(name)) hidden.add(name);
  update({ hidden });
}

function showStructures() {
  const { details, entry } = state;
  byId("structures").hidden = !details?.structures?.length;
  if (byId("structures").hidden) return;
  const scoreOf = (name, measure) => entry.scores?.structures?.[name]?.[measure];
  const columns = [
    [UNITS[details.sizeUnit], ({ size }) => size],
    ["Dice", ({ name }) => 100 * scoreOf(name, "dice")],
    ["expected", ({ expectedDice }) => 100 * (expectedDice ?? NaN)],
  ].filter(([, valueOf]) => details.structures.some((structure) => Number.isFinite(valueOf(structure))));
  const row = (structure) => {
    const { name } = structure;
    const swatch = html("i", { class: "swatch", style: `background: ${colourOf(name)}` });
    const pick = html("button", { "aria-pressed": name === state.structure, title: name, onclick: () => pickStructure(name) }, swatch, name);
    const eye = html("button", { class: "tool", "aria-pressed": !state.hidden.has(name), "aria-label": `Show ${name}`, onclick: () => flip(name) }, icon("shown"));
    const cells = columns.slice(0, 2).map(([, valueOf]) => html("td", {}, rounded(valueOf(structure))));
    return html("tr", { class: name === state.structure && "chosen" }, html("th", {}, pick), cells, html("td", {}, eye));
  };
  const head = html("tr", {}, html("th", {}, html("h3", {}, "Structures")), columns.slice(0, 2).map(([title]) => html("td", {}, title)), html("td"));
  show(byId("structures"), html("table", {}, html("thead", {}, head), html("tbody", {}, details.structures.map(row))));
}

watch(["details", "entries", "structure", "hidden"], showStructures);
