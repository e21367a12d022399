// What is drawn over a plane's voxels, and which of it lies nearest to the pointer.
import { svg } from "viewer/elements.js";
import { colourOf, showsLandmarks, state } from "viewer/state.js";

const UNSURE_BELOW = 0.25; // A landmark with less confidence is drawn hollow.
const LANDMARK_REACH_PIXELS = 7;
const CONTOUR_REACH_PIXELS = 7;
// Where two structures share an edge or a landmark, the chosen one wins by this much.
const PREFERENCE_PIXELS = 0.01;

const shownPaths = (paths = {}) => Object.entries(paths).filter(([name, path]) => path && !state.hidden.has(name));
const shownLandmarks = ({ marks }) => (marks?.landmarks ?? []).filter(({ structure }) => !state.hidden.has(structure) && showsLandmarks(structure));
const pointOf = (plane, landmark) => (landmark.pin ? plane.pointAt(landmark.pin) : landmark);

function drawLandmark(plane, landmark) {
  const { structure, index, confidence, pin } = landmark;
  const { x, y } = pointOf(plane, landmark);
  const kind = pin ? "pin" : confidence < UNSURE_BELOW ? "unsure" : "";
  const attributes = { cx: x, cy: y, color: colourOf(structure), "data-structure": structure, "data-index": index };
  return [pin && svg("line", { x1: landmark.x, y1: landmark.y, x2: x, y2: y }), svg("circle", { class: `landmark ${kind}`, ...attributes })];
}

function drawComparison(plane) {
  const [{ comparison }, [width, height]] = [plane.loaded, plane.view.size];
  if (comparison === "grid") return svg("path", { class: "grid", d: plane.marks.grid });
  if (comparison !== "overlay") return null;
  const x = (width * state.share) / 100;
  const label = (text, side) => svg("text", { class: side, x, y: height }, text);
  return [svg("line", { x1: x, x2: x, y2: height }), state.share > 0 && label("after", "left"), state.share < 100 && label("before", "right")];
}

function drawGuides(plane) {
  const dot = (place, kind) => svg("circle", { class: `landmark ${kind}`, cx: plane.pointAt(place).x, cy: plane.pointAt(place).y });
  const isHere = (place) => plane.view.axis == null || Math.abs(place[plane.view.axis] - plane.loaded.index) <= 1;
  const pairs = (state.details.guides ?? []).filter((pair) => pair.some(isHere)).map(([fixed, moved]) => {
    const [from, to] = [plane.pointAt(fixed), plane.pointAt(moved)];
    return [svg("line", { x1: from.x, y1: from.y, x2: to.x, y2: to.y }), dot(moved, "guide moving"), dot(fixed, "guide fixed")];
  });
  return [...pairs.flat(), state.firstPoint && isHere(state.firstPoint) && dot(state.firstPoint, "guide fixed")];
}

export function drawMarks(plane) {
  const { paths, truth } = plane.marks;
  const outline = ([name, d]) =>
    svg("path", { class: `outline ${state.outlines}${name === state.structure ? " chosen" : ""}`, d, color: colourOf(name), "data-structure": name });
  return [
    state.truth && shownPaths(truth).map(([, d]) => [svg("path", { class: "halo", d }), svg("path", { class: "truth", d })]),
    state.outlines !== "none" && shownPaths(paths).map(outline),
    shownLandmarks(plane).map((landmark) => drawLandmark(plane, landmark)),
    drawComparison(plane),
    drawGuides(plane),
  ];
}

/** A picture has a crosshair only once the keys have moved it. */
export function drawCrosshair(plane) {
  if (!state.cursor || (plane.view.axis == null && state.cursor === state.details.cursor)) return null;
  const [{ x, y }, [width, height]] = [plane.pointAt(state.cursor), plane.view.size];
  const gap = 10 / plane.scale;
  return svg("path", { d: `M0 ${y}H${x - gap}M${x + gap} ${y}H${width}M${x} 0V${y - gap}M${x} ${y + gap}V${height}` });
}

function nearest(plane, point, candidates, reach) {
  const pixelsTo = ({ at, structure }) =>
    Math.hypot(at.x - point.x, at.y - point.y) * plane.scale - (structure === state.structure ? PREFERENCE_PIXELS : 0);
  return candidates.reduce((best, other) => (pixelsTo(other) < (best ? pixelsTo(best) : reach) ? other : best), null);
}

export function nearestLandmark(plane, point) {
  const candidates = shownLandmarks(plane).map((landmark) => ({ ...landmark, at: pointOf(plane, landmark) }));
  return nearest(plane, point, candidates, LANDMARK_REACH_PIXELS);
}

/** Return the foot of a point on each side of the closed polygons in a path, which reads "Mx y x y …Z". */
function feetOn(path, { x, y }) {
  return path.split("M").slice(1).flatMap((piece) => {
    const numbers = piece.slice(0, -1).split(" ").map(Number);
    return Array.from({ length: numbers.length / 2 }, (_, side) => {
      const [x1, y1, x2, y2] = [0, 1, 2, 3].map((offset) => numbers[(2 * side + offset) % numbers.length]);
      const along = ((x - x1) * (x2 - x1) + (y - y1) * (y2 - y1)) / ((x2 - x1) ** 2 + (y2 - y1) ** 2 || 1);
      const share = Math.min(Math.max(along, 0), 1);
      return { x: x1 + share * (x2 - x1), y: y1 + share * (y2 - y1) };
    });
  });
}

export function nearestContour(plane, point) {
  if (state.outlines === "none") return null;
  const candidates = shownPaths(plane.marks?.paths).flatMap(([structure, path]) => feetOn(path, point).map((at) => ({ structure, at })));
  return nearest(plane, point, candidates, CONTOUR_REACH_PIXELS);
}
