// Each stage's energy and lower bound, by iteration.
import { counted, html, rounded, svg } from "viewer/elements.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM] = [240, 92, 48, 14];
const COLOURS = ["var(--accent)", "var(--good)"];

function gapOf({ energy, lower_bound }) {
  if (!Number.isFinite(lower_bound) || !energy) return "";
  const gap = (energy - lower_bound) / Math.abs(energy);
  return gap < 1e-9 ? " · optimal" : gap < 1e-4 ? " · gap under 0.01%" : ` · gap ${rounded(100 * gap)}%`;
}

function figureOf(stage, number) {
  const curves = [stage.energy_curve?.length ? stage.energy_curve : [stage.energy], stage.bound_curve?.length ? stage.bound_curve : [stage.lower_bound]];
  const values = curves.flat().filter(Number.isFinite);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const steps = Math.max(...curves.map((curve) => curve.length));
  const x = (step) => LEFT + (WIDTH - LEFT - 5) * (steps > 1 ? step / (steps - 1) : 0.5);
  const y = (value) => 6 + (HEIGHT - BOTTOM - 12) * (high > low ? (high - value) / (high - low) : 0.5);
  const drawn = curves.map((curve, which) => {
    const points = curve.flatMap((value, step) => (Number.isFinite(value) ? [[x(step), y(value)]] : []));
    const end = points.slice(-1).map(([cx, cy]) => svg("circle", { cx, cy, r: which ? 2 : 3.5, fill: COLOURS[which] }));
    return [svg("polyline", { points: points.join(" "), fill: "none", stroke: COLOURS[which], "stroke-width": 1.5 }), end];
  });
  const label = (text, x, y) => svg("text", { x, y, "text-anchor": "end" }, text);
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Energy and lower bound by iteration" },
    svg("path", { d: `M${LEFT - 4} 0V${HEIGHT - BOTTOM}H${WIDTH}`, fill: "none", stroke: "var(--line)" }),
    (values.length ? [high, low] : []).map((value) => label(String(Number(value.toPrecision(4))), LEFT - 8, y(value) + 3)),
    label(counted(steps, "iteration"), WIDTH, HEIGHT - 2),
    drawn,
  );
  const caption = html("figcaption", {}, (stage.name ?? `level ${number + 1}`) + gapOf(stage));
  return html("figure", { class: "curves" }, caption, chart, stage.covers ? html("p", {}, `The bound covers ${stage.covers}.`) : null);
}

export function convergenceOf(stages) {
  const key = (text, which) => [html("i", { class: "swatch", style: `background: ${COLOURS[which]}` }), text, " "];
  return stages.length ? [html("p", {}, ["energy", "lower bound"].map(key)), ...stages.map(figureOf)] : [];
}
