// Folding tables about the chosen case: its scores, its result, where it came from, and how the solvers ended.
import { byId, html, rounded, show } from "viewer/elements.js";
import { convergenceOf } from "viewer/panels/convergence.js";
import { state, study, watch } from "viewer/state.js";

const unfolded = new Set(["Scores", "Result"]);

function folding(title, content) {
  if (!content.length) return null;
  const remember = ({ target }) => (target.open ? unfolded.add(title) : unfolded.delete(title));
  return html("details", { open: unfolded.has(title), ontoggle: remember }, html("summary", {}, title), content);
}

function facts(pairs) {
  const lines = pairs.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return lines.length ? [html("dl", {}, lines)] : [];
}

const scoresOf = (scores = {}) =>
  Object.entries(study.measures).map(([measure, [title, factor]]) => [title, rounded((scores[measure] ?? NaN) * factor)]);

function showFacts() {
  const { entry, details, structure } = state;
  if (!details) return show(byId("facts"));
  const own = facts(scoresOf(entry.scores?.structures?.[structure]));
  const whole = facts(scoresOf(entry.scores));
  const numbers = Object.entries(details.values ?? {}).map(([name, value]) => [name.replaceAll("_", " "), rounded(value)]);
  show(
    byId("facts"),
    folding("Scores", [...(own.length ? [html("p", {}, structure), own] : []), ...(own.length && whole.length ? [html("p", {}, "whole case")] : []), ...whole]),
    folding("Result", facts(numbers)),
    folding("Case", facts(Object.entries({ input: details.source, ...details.about, ...entry.columns }))),
    folding("Charts", (details.views ? (details.charts ?? []) : []).map((src) => html("img", { src, alt: "A chart of the motion" }))),
    folding("Convergence", convergenceOf(details.stages ?? [])),
  );
}

watch(["details", "entries", "structure"], showFacts);
