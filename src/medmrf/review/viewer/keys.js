// The keyboard. One table serves both the keys and the page of help.
import { judge, redo, step, undo } from "viewer/actions.js";
import { byId, clamp, html, openDialog } from "viewer/elements.js";
import { playOrPause, stepFrame } from "viewer/panels/timeline.js";
import { useToolAtCursor } from "viewer/stage/gestures.js";
import { enlarge, jump, moveCursor, pickStructure, stepSlice, zoom } from "viewer/stage/stage.js";
import { offeredTools } from "viewer/stage/tools.js";
import { canEdit, showsLandmarks, state, study, update } from "viewer/state.js";

const OUTLINES = ["line", "fill", "none"];
const NUDGES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TABS = ["case", "gallery", "cohort"];

const after = (choices, current) => choices[(choices.indexOf(current) + 1) % choices.length];
const resizeBrush = (factor) => update({ brushPixels: clamp(state.brushPixels * factor, 1, 120) });
const pickNumber = (key) => pickStructure(state.details?.structures?.[key - 1]?.name ?? state.structure);
const pickTool = (key) => update({ tool: offeredTools().find((tool) => tool.key === key)?.name ?? state.tool, firstPoint: null });
const focusOn = (id) => byId(id)?.focus();

/** Groups of [keys as shown, what they do, the keys' names, the action, whether they are offered]. */
function bindings() {
  const [editing, outlining, hasFrames] = [canEdit(), study.kind === "segment", Boolean(state.details?.frames)];
  const arrows = Object.keys(NUDGES).map((key) => `Shift+${key}`);
  return {
    Cases: [
      ["↑ ↓", "Previous and next case", ["ArrowUp", "ArrowDown"], (key) => step(key === "ArrowUp" ? -1 : 1)],
      ["A", "Accept, and move on", ["a"], () => judge("accepted"), editing],
      ["R", "Reject, and move on", ["r"], () => judge("rejected"), editing],
      ["U", "Take the verdict back", ["u"], () => judge(""), editing],
      ["N", "Write a note", ["n"], () => focusOn("note"), editing],
      ["/", "Find a case", ["/"], () => focusOn("search")],
      ["C", "Case, gallery or cohort", ["c"], () => update({ tab: after(TABS, state.tab) })],
      ["?", "This help", ["?"], showHelp],
    ],
    Looking: [
      ["← →", "Previous and next slice", ["ArrowLeft", "ArrowRight"], (key) => stepSlice(key === "ArrowLeft" ? -1 : 1), study.isLive],
      [", .", "Previous and next frame", [",", "."], (key) => stepFrame(key === "," ? -1 : 1), hasFrames],
      ["Space", "Play or pause", [" "], playOrPause, hasFrames],
      ["J", "The structure's next piece or landmark", ["j"], jump, study.isLive && outlining],
      ["P", "Next plane", ["p"], () => update({ plane: (state.plane + 1) % (state.details?.views?.length || 1) })],
      ["M", "Enlarge the plane", ["m"], () => enlarge(state.plane)],
      ["+ − 0", "Zoom in, out, or to fit", ["+", "=", "-", "0"], (key) => zoom({ "-": 0.8, 0: 0 }[key] ?? 1.25)],
      ["F", "Outlines, fills or neither", ["f"], () => update({ outlines: after(OUTLINES, state.outlines) }), outlining],
      ["T", "The truth", ["t"], () => update({ truth: !state.truth }), outlining],
      ["L", "Landmarks", ["l"], () => state.details?.views && update({ landmarks: !showsLandmarks() }), outlining],
      ["W", "The image's own window", ["w"], () => update({ window: null })],
    ],
    Correcting: [
      ...offeredTools().map(({ key, label }) => [key.toUpperCase(), label, [key], pickTool, editing]),
      ["1 … 9", "Choose a structure", [..."123456789"], pickNumber, outlining],
      ["[ ]", "Smaller and larger brush", ["[", "]"], (key) => resizeBrush(key === "[" ? 0.8 : 1.25), editing && outlining],
      ["Shift ↑ ↓ ← →", "Move the crosshair", arrows, (key) => moveCursor(NUDGES[key.slice(6)]), study.isLive],
      ["Enter", "Use the tool at the crosshair", ["Enter"], useToolAtCursor, editing],
      ["Ctrl Z", "Undo", ["Control+z"], undo, editing],
      ["Ctrl Y", "Redo", ["Control+y", "Control+Shift+z"], redo, editing],
    ],
  };
}

const offered = (group) => group.filter(([, , , , isOffered = true]) => isOffered);

export function showHelp() {
  const line = ([shown, meaning]) => [html("dt", {}, shown.split(" ").map((key) => html("kbd", {}, key))), html("dd", {}, meaning)];
  const groups = Object.entries(bindings()).filter(([, group]) => offered(group).length);
  const lists = groups.map(([title, group]) => html("section", {}, html("h3", {}, title), html("dl", {}, offered(group).map(line))));
  const pointer = "Scroll for slices, or with Ctrl to zoom. Drag to pan. Drag with the right button for window and level.";
  openDialog("Keys", html("div", { class: "keys" }, lists), html("p", {}, pointer));
}

function nameOf(event) {
  const control = event.ctrlKey || event.metaKey;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  return `${control ? "Control+" : ""}${event.shiftKey && (control || key.length > 1) ? "Shift+" : ""}${key}`;
}

/** Controls keep the keys that they need, and leave the rest. */
function isTaken({ target, key }) {
  if (target.matches("#search")) return key !== "ArrowUp" && key !== "ArrowDown";
  if (target.matches("input[type=range]")) return key === "ArrowLeft" || key === "ArrowRight";
  if (target.matches("button, a, summary")) return key === "Enter" || key === " ";
  return target.matches("input, select");
}

addEventListener("keydown", (event) => {
  if (byId("dialog").open) return;
  if (event.key === "Escape") {
    event.target.blur();
    return update({ firstPoint: null });
  }
  const name = nameOf(event);
  const binding = offered(Object.values(bindings()).flat()).find(([, , keys]) => keys.includes(name));
  if (!binding || event.altKey || isTaken(event)) return;
  event.preventDefault();
  // A key that is held down must not judge case after case unseen.
  if (!event.repeat || !["a", "r"].includes(name)) binding[3](name);
});
