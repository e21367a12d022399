// All that the page shows follows from `state`. Modules change it with `update`, and redraw in `watch`.
export const study = JSON.parse(document.getElementById("study").textContent);

export const state = {
  tab: "case",
  listed: [], // The entries that pass the filters, in their order.
  entry: null,
  details: null, // Those of `entry`, or null while they load.
  cursor: null, // The array index through which the planes pass.
  plane: 0, // The plane that keys act on.
  enlarged: null,
  tool: "move",
  brushPixels: 10,
  structure: null,
  hidden: new Set(),
  outlines: "line",
  truth: true,
  landmarks: null, // Null leaves the choice to the case.
  smooth: true,
  channel: 0,
  window: null, // The values shown as black and white, or null for the case's own.
  comparison: "overlay",
  share: 50,
  moved: true, // Whether comparisons show the moving image after the registration.
  firstPoint: null, // The half of a pair of guide points that waits for the other.
  pending: 0, // Changes that the server has not yet answered.
  saving: "",
};

const watchers = [];

export function watch(keys, redraw) {
  watchers.push([keys, redraw]);
}

export function update(changes) {
  Object.assign(state, changes);
  for (const [keys, redraw] of watchers) if (keys.some((key) => key in changes)) redraw();
}

export const canEdit = () => study.isLive && !study.readOnly;

export function colourOf(name) {
  const number = state.details.structures.findIndex((structure) => structure.name === name);
  return study.colours[Math.max(number, 0) % study.colours.length];
}

/** A volume's surfaces carry too many landmarks to show unasked. */
export function showsLandmarks(name) {
  const { views, structures } = state.details;
  const standAlone = structures.some((structure) => structure.name === name && structure.size == null);
  return state.landmarks ?? (views.length === 1 || standAlone);
}

export const valueOf = (entry, column) => (entry.values[column.key] == null ? null : entry.values[column.key] * column.factor);

/** A verdict on a result that has changed since counts as none. */
export const verdictOf = (entry) => (entry.isOutdated ? "" : (entry.verdict ?? ""));
