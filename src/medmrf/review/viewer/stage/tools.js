// The tools that a case offers, and the ways to compare a registered pair.
import { canEdit, state, study } from "viewer/state.js";

const MOVE = { name: "move", key: "v", label: "Move", hint: "Drag a contour or a landmark to its place. Double-click a pin to let it go." };
const OUTLINING = [
  { name: "inside", key: "i", label: "Inside", hint: "Click or draw on what the structure should hold." },
  { name: "outside", key: "o", label: "Outside", hint: "Click or draw on what the structure should not hold." },
  { name: "brush", key: "b", label: "Brush", hint: "Paint on this slice alone. [ and ] change the size." },
  { name: "erase", key: "e", label: "Erase", hint: "Erase on this slice alone. [ and ] change the size." },
];
const PAIRING = [
  { ...MOVE, hint: "" },
  { name: "pair", key: "g", label: "Guide points", hint: "Click a feature in the fixed image, then the same in the moving one." },
];

export function offeredTools() {
  if (!canEdit() || state.details?.isStored) return [];
  return study.kind === "segment" ? [MOVE, ...OUTLINING] : state.details?.takesGuides ? PAIRING : [];
}

// `ends` label the slider, whose right end shows the most of the second.
const COMPARISONS = {
  overlay: { label: "Before and after", ends: ["before", "after"], hint: "Fixed is magenta and moving is green. Grey is aligned." },
  blend: { label: "Blend", ends: ["fixed", "moving"], hint: "Edges that agree stay sharp." },
  checkerboard: { label: "Checkerboard", ends: ["small", "large"], hint: "Edges should run on from square to square." },
  flicker: { label: "Flicker", hint: "What is aligned stands still." },
  grid: { label: "Grid", hint: "How the registration bends a square grid, apart from its linear part.", needs: "hasGrid" },
  jacobian: { label: "Jacobian", hint: "Size in the moving image over size in the fixed. Folds are green.", needs: "scales" },
  uncertainty: { label: "Uncertainty", hint: "How far the motion may be off.", needs: "scales" },
};

export const offeredComparisons = () => Object.entries(COMPARISONS).filter(([, { needs }]) => !needs || state.details?.[needs]);
export const comparisonOf = (name) => COMPARISONS[name] ?? {};

/** While guide points are placed, each image is seen alone. */
export function shownComparison() {
  if (study.kind === "segment") return "image";
  if (state.tool === "pair") return state.firstPoint ? "warped" : "fixed";
  return offeredComparisons().some(([name]) => name === state.comparison) ? state.comparison : "overlay";
}
