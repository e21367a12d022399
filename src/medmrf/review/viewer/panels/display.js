// How the chosen case is shown: outlines, channel, and window and level.
import { byId, html, menu, show, toggle } from "viewer/elements.js";
import { shownWindow } from "viewer/stage/pixels.js";
import { showsLandmarks, state, study, update, watch } from "viewer/state.js";

const OUTLINES = { line: "Outline", fill: "Fill", none: "Off" };
// As [level, width], in Hounsfield units.
const CT_WINDOWS = { "Soft tissue": [40, 400], Liver: [60, 160], Lung: [-600, 1500], Bone: [400, 1800], Brain: [40, 80] };

const between = (level, width) => [level - width / 2, level + width / 2];
const numberInput = (label) => html("input", { type: "number", step: "any", "aria-label": label, onchange: readWindow });
const [level, width] = [numberInput("Level"), numberInput("Window")];

function readWindow() {
  if (width.valueAsNumber > 0 && Number.isFinite(level.valueAsNumber)) update({ window: between(level.valueAsNumber, width.valueAsNumber) });
}

function showWindow() {
  if (!state.details?.views) return;
  const [black, white] = shownWindow();
  level.value = Number(((black + white) / 2).toPrecision(4));
  width.value = Number((white - black).toPrecision(4));
}

function showDisplay() {
  const { details } = state;
  byId("display").hidden = !details?.views;
  if (!details?.views) return;
  const choices = (...buttons) => html("div", { class: "choices" }, buttons);
  const flag = (label, key, isOn = state[key]) => toggle(label, isOn, () => update({ [key]: !isOn }));
  const presets = [[null, "Own window"], ...(details.isCT ? Object.entries(CT_WINDOWS).map(([name, preset]) => [between(...preset), name]) : [])];
  const outlining = study.kind === "segment";
  show(
    byId("display"),
    html("h3", {}, "Display"),
    outlining && choices(Object.entries(OUTLINES).map(([outlines, label]) => toggle(label, outlines === state.outlines, () => update({ outlines })))),
    !outlining && choices([false, true].map((moved) => toggle(moved ? "Registered" : "Unregistered", moved === state.moved, () => update({ moved })))),
    choices(details.hasTruth && flag("Truth", "truth"), details.hasLandmarks && flag("Landmarks", "landmarks", showsLandmarks(state.structure)), flag("Smooth", "smooth")),
    details.channels?.length > 1 && menu("Channel", [...details.channels.entries()], state.channel, (channel) => update({ channel, window: null })),
    html("div", { class: "window" }, html("label", {}, "Level", level), html("label", {}, "Window", width)),
    presets.length > 1 && menu("Preset window", presets, presets.find(([own]) => `${own}` === `${state.window}`)?.[0], (window) => update({ window })),
  );
}

// Only Hounsfield units mean the same from scan to scan, so only a CT keeps the last case's window.
watch(["entry"], () => state.isCT || (state.window = null));
watch(["details"], () => state.details && (state.isCT = state.details.isCT));
watch(["details", "outlines", "truth", "landmarks", "smooth", "channel", "moved"], showDisplay);
watch(["details", "window", "channel"], showWindow);
