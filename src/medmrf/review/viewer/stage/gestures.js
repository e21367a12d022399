// What the pointer does on a plane.
import { correct } from "viewer/actions.js";
import { byId, rounded, show, svg } from "viewer/elements.js";
import { nearestContour, nearestLandmark } from "viewer/stage/marks.js";
import { shownWindow } from "viewer/stage/pixels.js";
import { planes } from "viewer/stage/stage.js";
import { canEdit, colourOf, state, update } from "viewer/state.js";

const CLICK_PIXELS = 3; // A press that moves less than this is a click.
const WHEEL_NOTCH = 50;
const WINDOW_DRAG_PIXELS = 300; // Dragging this far moves the level by the window's whole width.
let scrolled = 0;

/** Follow the pointer that `press` put down, until it is let go. */
export function follow(press, move, release) {
  const [target, listening] = [press.currentTarget, new AbortController()];
  let hasMoved = false;
  const on = (type, listener) => target.addEventListener(type, listener, { signal: listening.signal });
  target.setPointerCapture(press.pointerId);
  on("pointermove", (event) => {
    hasMoved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) >= CLICK_PIXELS;
    if (hasMoved) move(event);
  });
  on("pointerup", (event) => target.isConnected && release?.(event, hasMoved));
  on("lostpointercapture", () => listening.abort());
}

function pan(plane, press) {
  const held = plane.pointOf(press);
  const move = (event) => plane.pan(held.x - plane.pointOf(event).x, held.y - plane.pointOf(event).y);
  follow(press, move, (event, hasMoved) => {
    if (!hasMoved && plane.view.axis != null) update({ cursor: plane.placeOf(held).map(Math.round) });
  });
}

function adjustWindow(press) {
  const [black, white] = shownWindow();
  follow(press, (event) => {
    const width = (white - black) * Math.exp((event.clientX - press.clientX) / WINDOW_DRAG_PIXELS);
    const level = (black + white) / 2 + ((white - black) * (event.clientY - press.clientY)) / WINDOW_DRAG_PIXELS;
    update({ window: [level - width / 2, level + width / 2] });
  });
}

function grabbable(plane, point) {
  const landmark = state.details.canPin && nearestLandmark(plane, point);
  return landmark || (canEdit() && !state.details.isStored && nearestContour(plane, point));
}

function handle({ structure, at }, to = at) {
  const dot = svg("circle", { class: "landmark handle", cx: to.x, cy: to.y, color: colourOf(structure) });
  return [svg("line", { x1: at.x, y1: at.y, x2: to.x, y2: to.y }), dot];
}

function drag(plane, press, grabbed) {
  const { structure, index, at } = grabbed;
  update({ structure });
  const release = (event, hasMoved) => {
    const to = plane.placeOf(plane.pointOf(event));
    if (!hasMoved) return;
    correct(index === undefined ? { tool: "drag", structure, points: [plane.placeOf(at), to], axis: plane.view.axis } : { tool: "pin", structure, index, points: [to] });
  };
  follow(press, (event) => show(plane.preview, handle(grabbed, plane.pointOf(event))), release);
}

const isPainting = () => state.tool === "brush" || state.tool === "erase";

function strokeOf(plane, points) {
  const d = `M${points.map(({ x, y }) => `${x} ${y}`).join(" ")}h0`;
  const colour = ["outside", "erase"].includes(state.tool) ? "var(--bad)" : colourOf(state.structure);
  return svg("path", { class: "stroke", d, style: `stroke: ${colour}; stroke-width: ${(isPainting() ? 2 * state.brushPixels : 5) / plane.scale}px` });
}

function useTool(plane, places) {
  const { tool, structure, brushPixels, firstPoint, details } = state;
  if (tool !== "pair") {
    const radius = (brushPixels / plane.scale) * details.worldPerUnit;
    return correct({ tool, structure, points: places, axis: plane.view.axis, radius });
  }
  if (firstPoint) correct({ tool, points: [firstPoint, places[0]] });
  update({ firstPoint: firstPoint ? null : places[0], cursor: places[0].map(Math.round) });
}

function draw(plane, press) {
  const points = [plane.pointOf(press)];
  const move = (event) => {
    points.push(plane.pointOf(event));
    show(plane.preview, strokeOf(plane, points));
  };
  show(plane.preview, strokeOf(plane, points));
  follow(press, move, () => useTool(plane, points.map((point) => plane.placeOf(point))));
}

export function useToolAtCursor() {
  if (state.details?.views && state.tool !== "move") useTool(planes[state.plane], [state.cursor]);
}

function onPress(plane, event) {
  if (!plane.marks) return;
  document.activeElement?.blur();
  update({ plane: plane.number });
  if (event.button === 2) return adjustWindow(event);
  if (event.button === 1 || event.shiftKey) return pan(plane, event);
  if (state.details.isStored && state.tool !== "move") return pan(plane, event);
  if (state.tool === "pair") return useTool(plane, [plane.placeOf(plane.pointOf(event))]);
  if (state.tool !== "move") return draw(plane, event);
  const grabbed = grabbable(plane, plane.pointOf(event));
  return grabbed ? drag(plane, event, grabbed) : pan(plane, event);
}

function onHover(plane, event) {
  if (event.buttons || !plane.marks || !plane.isCurrent) return;
  const point = plane.pointOf(event);
  const grabbed = state.tool === "move" && grabbable(plane, point);
  const brush = isPainting() && svg("circle", { class: "brush", cx: point.x, cy: point.y, r: state.brushPixels / plane.scale });
  if (!state.pending) show(plane.preview, grabbed ? handle(grabbed) : brush);
  plane.overlay.style.cursor = grabbed ? "grab" : state.tool === "move" ? "" : "crosshair";
  const value = state.details.cursor && plane.valueAt(point);
  const place = () => plane.placeOf(point).map(Math.round).reverse().join(", ");
  const voxel = value === undefined ? "" : `(${place()})  ${Number.isInteger(value) ? value : rounded(value)}`;
  const landmark = nearestLandmark(plane, point);
  byId("probe").value = landmark ? `${landmark.structure} ${landmark.index}, confidence ${Math.round(100 * landmark.confidence)}%` : voxel;
}

function onWheel(plane, event) {
  const zooms = event.ctrlKey || event.metaKey || !(plane.view.count > 1);
  if (zooms && !event.ctrlKey && event.deltaY > 0 && plane.camera.zoom === 1) return; // Zoomed out, the wheel scrolls the page.
  event.preventDefault();
  if (zooms) return plane.zoomAbout(plane.pointOf(event), Math.exp(-event.deltaY / 400));
  scrolled += event.deltaY;
  if (Math.abs(scrolled) < WHEEL_NOTCH) return;
  plane.goTo(plane.index + Math.sign(scrolled));
  scrolled = 0;
}

function onDoubleClick(plane, event) {
  const landmark = state.tool === "move" && state.details.canPin && nearestLandmark(plane, plane.pointOf(event));
  if (landmark?.pin) correct({ tool: "unpin", structure: landmark.structure, index: landmark.index });
}

export function listenTo(plane) {
  const listeners = { pointerdown: onPress, pointermove: onHover, wheel: onWheel, dblclick: onDoubleClick };
  for (const [type, listener] of Object.entries(listeners)) plane.overlay.addEventListener(type, (event) => listener(plane, event), { passive: false });
  plane.overlay.addEventListener("contextmenu", (event) => event.preventDefault());
  plane.overlay.addEventListener("pointerleave", () => state.pending || plane.preview.replaceChildren());
}
