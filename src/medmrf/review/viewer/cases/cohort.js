// The cohort's sizes and scores: a strip of dots for each, over the box of its quartiles. A dot opens its case.
import { choose } from "viewer/actions.js";
import { byId, html, rounded, show, svg } from "viewer/elements.js";
import { state, study, update, valueOf, verdictOf, watch } from "viewer/state.js";

const [HEIGHT, MARGIN, AXIS] = [84, 16, 62];
const FENCE = 1.5; // Tukey's: an outlier lies this many interquartile ranges beyond the box.
const MOST_NAMED = 4;
const REACH_PIXELS = 12;
const cohort = byId("cohort");

function open(entry) {
  update({ tab: "case" });
  choose(entry);
}

function quantile(sorted, share) {
  const at = share * (sorted.length - 1);
  return sorted[Math.floor(at)] + (at % 1) * (sorted[Math.ceil(at)] - sorted[Math.floor(at)]);
}

function ticksOf(low, high, count) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = decade * [1, 2, 5, 10].find((factor) => (high - low) / (factor * decade) <= count);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, number) => Number(((first + number) * step).toPrecision(10)));
}

function strip(column, width) {
  const entries = state.listed.filter((entry) => valueOf(entry, column) !== null);
  if (!entries.length) return null;
  const sorted = entries.map((entry) => valueOf(entry, column)).sort((a, b) => a - b);
  const [first, median, third] = [0.25, 0.5, 0.75].map((share) => quantile(sorted, share));
  const slack = (sorted.at(-1) - sorted[0]) * 0.02 || Math.abs(median) * 0.05 || 1;
  const [low, high] = [sorted[0] - slack, sorted.at(-1) + slack];
  const x = (value) => MARGIN + ((width - 2 * MARGIN) * (value - low)) / (high - low);
  const dots = entries.map((entry) => {
    const value = valueOf(entry, column);
    const beyond = Math.max(first - value, value - third) - FENCE * (third - first);
    // A key is a hash, so it scatters the dots, and each stays where it was.
    return { entry, value, beyond, x: x(value), y: 16 + (36 * parseInt(entry.key.slice(0, 2), 16)) / 255 };
  });
  const kindOf = (dot) => verdictOf(dot.entry) || (dot.beyond > 0 ? "outlier" : "open");
  const path = (kind, own) => svg("path", { class: `dots ${kind}`, d: own.map((dot) => `M${dot.x.toFixed(1)} ${dot.y.toFixed(1)}h0`).join("") });
  const label = svg("text", { class: "pointed", y: 10 });
  const nearest = ({ offsetX, offsetY }) => {
    const distance = (dot) => Math.hypot(dot.x - offsetX, dot.y - offsetY);
    const dot = dots.reduce((best, other) => (distance(other) < distance(best) ? other : best));
    return distance(dot) < REACH_PIXELS ? dot : null;
  };
  const point = (dot) => {
    label.textContent = dot ? `${dot.entry.id} · ${rounded(dot.value)}` : "";
    label.setAttribute("x", dot?.x ?? 0);
    label.setAttribute("text-anchor", dot?.x > width / 2 ? "end" : "start");
    plot.style.cursor = dot ? "pointer" : "";
  };
  const listeners = {
    onpointermove: (event) => point(nearest(event)),
    onpointerleave: () => point(null),
    onclick: (event) => nearest(event) && open(nearest(event).entry),
  };
  const plot = svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": column.title, ...listeners },
    svg("rect", { x: x(first), y: 12, width: x(third) - x(first), height: 44, rx: 4 }),
    svg("path", { class: "rule", d: `M${x(median)} 12v44M0 ${AXIS}H${width}` }),
    ticksOf(low, high, width / 90).map((tick) => svg("text", { x: x(tick), y: AXIS + 15, "text-anchor": "middle" }, tick.toLocaleString("en"))),
    ["open", "accepted", "rejected", "outlier"].map((kind) => path(kind, dots.filter((dot) => kindOf(dot) === kind))),
    dots.filter((dot) => dot.entry === state.entry).map((dot) => svg("circle", { cx: dot.x, cy: dot.y, r: 7 })),
    label,
  );
  const outliers = dots.filter((dot) => dot.beyond > 0).sort((a, b) => b.beyond - a.beyond);
  const named = outliers.slice(0, MOST_NAMED).map(({ entry }) => html("button", { class: "chip", onclick: () => open(entry) }, entry.id));
  const caption = [html("b", {}, column.title), html("span", {}, `median ${rounded(median)}`), html("span", { class: "spacer" }), named];
  return html("figure", {}, html("figcaption", {}, caption), plot);
}

function showCohort() {
  if (state.tab !== "cohort" || cohort.hidden) return;
  const key = (kind, text) => html("span", {}, html("i", { class: `swatch ${kind}` }), text);
  const legend = html("p", {}, key("open", "not judged"), key("outlier", "outlier"), key("accepted", "accepted"), key("rejected", "rejected"));
  const sizesFirst = study.columns.toSorted((a, b) => Boolean(b.isSize) - Boolean(a.isSize));
  show(cohort, legend, sizesFirst.map((column) => strip(column, cohort.clientWidth - 40)));
}

new ResizeObserver(showCohort).observe(cohort);
watch(["listed", "entry", "entries"], showCohort);
