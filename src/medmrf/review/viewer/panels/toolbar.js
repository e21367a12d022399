// The tools above the stage, and the slider, scale and hint below it.
import { canRedo, canUndo, correct, redo, undo } from "viewer/actions.js";
import { byId, counted, html, icon, rounded, show, toggle } from "viewer/elements.js";
import { comparisonOf, offeredComparisons, offeredTools, shownComparison } from "viewer/stage/tools.js";
import { colourOf, state, study, update, watch } from "viewer/state.js";

const toolButton = ({ name, key, label }) =>
  toggle([icon(name), label], name === state.tool, () => update({ tool: name, firstPoint: null }), `${label} (${key.toUpperCase()})`);
const comparisonButton = ([comparison, { label }]) =>
  toggle(label, comparison === shownComparison(), () => update({ comparison, tool: "move", firstPoint: null }));

function historyButtons() {
  const { details, pending } = state;
  const button = (name, onclick, isOffered, keys) =>
    html("button", { class: "tool", "aria-label": name, title: `${name} (${keys})`, disabled: !isOffered, onclick }, icon(name.toLowerCase()));
  const action = (tool, kind, label, title) => html("button", { class: kind, title, disabled: pending > 0, onclick: () => correct({ tool }) }, label);
  return [
    details?.hasNewGuides && action("register", "primary", pending ? "Registering…" : `Register with ${counted(details.guides.length, "pair")}`),
    details?.canRestore && action("restore", "plain", "Restore", "Go back to the model's own result"),
    button("Undo", undo, canUndo(), "Ctrl Z"),
    button("Redo", redo, canRedo(), "Ctrl Y"),
  ];
}

function showToolbar() {
  const [tools, compares] = [offeredTools(), study.kind !== "segment" && !(state.details && !state.details.views)];
  byId("toolbar").hidden = !tools.length && !compares;
  show(
    byId("toolbar"),
    compares && html("div", { class: "choices" }, offeredComparisons().map(comparisonButton)),
    tools.length > 0 && [html("div", { class: "choices" }, tools.map(toolButton)), html("div", { class: "history" }, historyButtons())],
  );
}

function scaleOf({ colours, from, to, unit = "" }) {
  const ticks = [from, from > 0 ? Math.sqrt(from * to) : (from + to) / 2, to].map((value) => html("span", {}, `${rounded(value)} ${unit}`));
  return html("div", { class: "scale", style: `border-image: linear-gradient(90deg, ${colours}) 1` }, ticks);
}

function hintOf(comparison) {
  const { details, tool, firstPoint } = state;
  if (tool === "pair" && firstPoint) return "Now click the same feature in the moving image, which is shown as registered.";
  if (tool !== "pair" && study.kind !== "segment") return comparisonOf(comparison).hint;
  if (!study.isLive) return details.canPin ? "Drag a landmark to pin it, and double-click to let it go. Hollow ones are unsure." : "";
  return offeredTools().find(({ name }) => name === tool)?.hint ?? "";
}

function showLegend() {
  const { details, structure, tool } = state;
  if (!details?.views) return ["legend", "hint", "probe"].forEach((id) => show(byId(id)));
  const comparison = shownComparison();
  const { ends } = comparisonOf(comparison);
  const slide = ({ target }) => update({ share: target.valueAsNumber });
  const slider = ends && html("input", { type: "range", value: state.share, "aria-label": `From ${ends[0]} to ${ends[1]}`, oninput: slide });
  show(
    byId("legend"),
    ends && [ends[0], slider, ends[1]],
    details.scales?.[comparison] && scaleOf(details.scales[comparison]),
    tool === "pair" && html("b", {}, state.firstPoint ? "moving" : "fixed"),
    tool !== "move" && structure && [html("i", { class: "swatch", style: `background: ${colourOf(structure)}` }), html("b", {}, structure)],
  );
  show(byId("hint"), hintOf(comparison));
}

watch(["details", "tool", "comparison", "pending"], showToolbar);
watch(["details", "tool", "comparison", "structure", "firstPoint"], showLegend);
