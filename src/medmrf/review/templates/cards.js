// What stands around the pictures of the chosen case: notices, numbers and convergence curves.
const SIZE_TITLES = { ml: "volume ml", mm2: "area mm²", px: "area px", voxels: "voxels" };

const card = (title, kind, ...content) => html("section", { class: `card ${kind}` }, html("h3", {}, title), ...content);
const cells = (tag, values) => values.map((value) => html(tag, {}, value));
const scored = (measure, value) => (typeof value === "number" ? rounded(value * study.measures[measure][1]) : "");

function showNotices(entry, details) {
  const notices = (entry.reasons ?? []).map((reason) => ["review", `Needs review: ${reason}`]);
  const error = entry.error || details.scores?.failure;
  if (error) notices.push(["failed", `Failed: ${error}`]);
  if (entry.edited?.length) {
    const outdated = entry.outdated ? " The case was therefore not redone with the latest input and model." : "";
    notices.push(["", `You edited ${entry.edited.join(", ")}. The pictures show the original result.${outdated}`]);
  }
  byId("notices").replaceChildren(...notices.map(([kind, text]) => html("p", { class: kind }, text)));
}

/** Keep one structure in front, so that its landmarks can be reached where others lie on them. */
function showAlone(name) {
  viewing.alone = viewing.alone === name ? null : name;
  for (const row of document.querySelectorAll("[data-name]")) row.classList.toggle("alone", row.dataset.name === viewing.alone);
  highlight(viewing.alone);
}

function structuresCard(details) {
  const { structures, sizes, size_unit } = details.result;
  const scores = details.scores.structures ?? {};
  const measures = Object.keys(study.measures).filter((measure) => Object.values(scores).some((own) => measure in own));
  const rows = structures.map((name) =>
    html(
      "tr",
      { "data-name": name, onpointerenter: () => highlight(name), onpointerleave: () => highlight(viewing.alone), onclick: () => showAlone(name) },
      html("td", {}, html("span", { class: "swatch", style: `background: ${colourOf(details, name)}` }), name),
      ...cells("td", [rounded(sizes[name]), ...measures.map((measure) => scored(measure, scores[name]?.[measure]))]),
    ),
  );
  const titles = ["", SIZE_TITLES[size_unit], ...measures.map((measure) => study.measures[measure][0])];
  const head = html("thead", {}, html("tr", {}, ...cells("th", titles)));
  const hint = structures.length > 1 ? html("p", {}, "Click a structure to work on it alone.") : "";
  return card("Structures", measures.length ? "wide" : "", html("table", {}, head, html("tbody", {}, ...rows)), hint);
}

function factsCard(title, facts) {
  const rows = facts.filter(([, value]) => value !== "").map((fact) => html("tr", {}, ...cells("td", fact)));
  return rows.length ? card(title, "", html("table", {}, html("tbody", {}, ...rows))) : "";
}

function curvesFigure(stage, number) {
  const [width, height, left, bottom] = [240, 92, 44, 14];
  const curves = [stage.energy_curve, stage.bound_curve].map((curve, which) =>
    curve?.length ? curve : [which ? stage.lower_bound : stage.energy],
  );
  const values = curves.flat().filter(Number.isFinite);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const steps = Math.max(...curves.map((curve) => curve.length));
  const x = (step) => left + (width - left - 5) * (steps > 1 ? step / (steps - 1) : 0.5);
  const y = (value) => 6 + (height - bottom - 12) * (high > low ? (high - value) / (high - low) : 0.5);
  const drawn = curves.flatMap((curve, which) => {
    const points = curve.flatMap((value, step) => (Number.isFinite(value) ? [[x(step), y(value)]] : []));
    const colour = which ? "var(--good)" : "var(--accent)";
    const end = points.slice(-1).map(([cx, cy]) => svg("circle", { cx, cy, r: which ? 2 : 3.5, fill: colour }));
    return [svg("polyline", { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 1.5 }), ...end];
  });
  const label = (text, x, y) => svg("text", { x, y, "text-anchor": "end" }, text);
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Energy and lower bound by iteration" },
    svg("path", { d: `M${left - 4} 0V${height - bottom}H${width}`, fill: "none", stroke: "var(--line)" }),
    ...(values.length ? [high, low] : []).map((value) => label(String(Number(value.toPrecision(4))), left - 8, y(value) + 3)),
    label(`${steps} iteration${steps > 1 ? "s" : ""}`, width, height - 2),
    ...drawn,
  );
  const gap = Number.isFinite(stage.lower_bound) && stage.energy ? (stage.energy - stage.lower_bound) / Math.abs(stage.energy) : null;
  const verdict = gap === null ? "" : gap < 1e-9 ? " · optimal" : gap < 1e-4 ? " · gap under 0.01%" : ` · gap ${rounded(100 * gap)}%`;
  const covers = stage.covers ? html("p", {}, `The bound covers ${stage.covers}.`) : "";
  return html("figure", {}, html("figcaption", {}, (stage.name ?? `level ${number + 1}`) + verdict), chart, covers);
}

function convergenceCard(stages) {
  if (!stages?.length) return "";
  const key = (colour, text) => [html("span", { class: "swatch", style: `background: var(--${colour})` }), text, " "];
  const legend = html("p", {}, ...key("accent", "energy"), ...key("good", "lower bound"));
  return card("Convergence", "wide", html("div", { class: "curves" }, ...stages.map(curvesFigure)), legend);
}

function showCards(entry, details) {
  const about = Object.entries({ input: details.source, ...details.columns });
  if (!details.result) return byId("cards").replaceChildren(factsCard("Case", about));
  const numbers = Object.entries(details.values)
    .filter(([name, value]) => typeof value === "number" && !name.endsWith(`_${details.result.size_unit}`))
    .map(([name, value]) => [name.replaceAll("_", " "), rounded(value)]);
  const scores = Object.entries(study.measures).map(([measure, [title]]) => [title, scored(measure, details.scores[measure])]);
  about.push(["files", html("a", { href: entry.folder || ".", target: "_blank" }, "open the folder")]);
  byId("cards").replaceChildren(
    study.kind === "segment" ? structuresCard(details) : factsCard("Scores", scores),
    factsCard("Result", study.kind === "segment" ? [...numbers, ...scores] : numbers),
    factsCard("Case", about),
    convergenceCard(details.result.stages ?? details.result.levels),
  );
}
