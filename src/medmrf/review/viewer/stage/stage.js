// The panes of the chosen case: one plane, or three and the surfaces.
import { byId, html, show } from "viewer/elements.js";
import { source } from "viewer/source.js";
import { listenTo } from "viewer/stage/gestures.js";
import { Plane } from "viewer/stage/plane.js";
import { Surfaces } from "viewer/stage/surfaces.js";
import { shownComparison } from "viewer/stage/tools.js";
import { state, update, watch } from "viewer/state.js";

const FLICKER_MS = 450;
const NUDGE_PIXELS = 4;
const stage = byId("stage");
export let planes = [];
let surfaces = null;

const each = (method) => () => planes.forEach((plane) => plane[method]());

export function enlarge(number) {
  if (planes.length > 1) update({ enlarged: state.enlarged === number ? null : number });
}

export const stepSlice = (by) => planes[state.plane]?.goTo(planes[state.plane].index + by);

/** Zoom all planes about the crosshair. A factor of 0 fits them. */
export function zoom(factor) {
  for (const plane of planes) plane.zoomAbout(state.cursor ? plane.pointAt(state.cursor) : plane.camera, factor);
}

export function moveCursor([right, down]) {
  const plane = planes[state.plane];
  if (!plane) return;
  const [{ x, y }, length] = [plane.pointAt(state.cursor), NUDGE_PIXELS / plane.scale];
  update({ cursor: plane.placeOf({ x: x + right * length, y: y + down * length }) });
}

/** Move the crosshair to the chosen structure's next piece or landmark. */
export async function jump() {
  const { details, structure, cursor } = state;
  const places = details?.cursor && structure ? await source.places(details, structure).catch(() => []) : [];
  if (!places.length || details !== state.details) return;
  const place = places[(places.findIndex((other) => `${other}` === `${cursor}`) + 1) % places.length];
  update({ cursor: place });
  for (const plane of planes) if (plane.camera.zoom > 1) plane.pan(plane.pointAt(place).x - plane.camera.x, plane.pointAt(place).y - plane.camera.y);
}

/** Choose a structure, and go to it unless the plane in use shows it. */
export function pickStructure(structure) {
  const { paths = {}, landmarks = [] } = planes[state.plane]?.marks ?? {};
  update({ structure });
  if (state.tool === "move" && !paths[structure] && !landmarks.some((landmark) => landmark.structure === structure)) jump();
}

function build() {
  const { details, entry } = state;
  if (details?.views && planes[0]?.key === details.key) return;
  const views = details?.views ?? [];
  planes = views.map((_, number) => new Plane(number, views.length > 1 && (() => enlarge(number))));
  planes.forEach(listenTo);
  surfaces = details?.hasSurfaces ? new Surfaces(() => enlarge(planes.length)) : null;
  const charts = (views.length ? [] : (details?.charts ?? [])).map((src) => html("figure", { class: "plane" }, html("img", { src, alt: "A chart of the motion" })));
  const waiting = !views.length && !charts.length && html("p", { class: details || !entry ? "empty" : "empty waiting" }, entry && !details ? "Opening…" : "Nothing to show");
  show(stage, planes.map((plane) => plane.element), surfaces?.element, charts, waiting);
}

function arrange() {
  const panes = [...stage.querySelectorAll(".plane")];
  const alone = panes[state.enlarged] ?? null;
  stage.dataset.panes = alone ? 1 : panes.length;
  stage.classList.toggle("pixelated", !state.smooth);
  panes.forEach((pane, number) => {
    pane.hidden = alone !== null && pane !== alone;
    pane.classList.toggle("main", !alone && panes.length > 1 && number === (state.details.mainPlane ?? (panes.length === 3 ? 0 : null)));
    pane.classList.toggle("active", panes.length > 1 && number === state.plane);
  });
}

watch(["details"], build);
watch(["plane"], () => state.enlarged !== null && state.enlarged < planes.length && (state.enlarged = state.plane));
watch(["details", "enlarged", "plane", "smooth"], arrange);
watch(["details", "cursor", "channel", "comparison", "moved", "tool", "firstPoint"], each("load"));
watch(["window", "share"], each("paint"));
watch(["outlines", "truth", "landmarks", "hidden", "structure", "share", "firstPoint"], each("draw"));
watch(["cursor"], each("drawCursor"));
watch(["details"], () => surfaces?.load());
watch(["hidden"], () => surfaces?.draw());

setInterval(() => {
  if (!state.details || shownComparison() !== "flicker") return;
  for (const plane of planes) plane.blink = !plane.blink;
  each("paint")();
}, FLICKER_MS);
