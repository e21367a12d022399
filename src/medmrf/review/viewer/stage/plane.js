// One plane of the chosen case: its voxels on a canvas, and its marks in an SVG above.
// Points are { x, y } in the view's own units, which have the true aspect; places are array indices.
import { clamp, html, icon, show, svg, toast } from "viewer/elements.js";
import { source } from "viewer/source.js";
import { drawCrosshair, drawMarks } from "viewer/stage/marks.js";
import { layersOf, paint } from "viewer/stage/pixels.js";
import { shownComparison } from "viewer/stage/tools.js";
import { state, update } from "viewer/state.js";

const MOST_ZOOM = 60;
const MARGIN_PIXELS = 6;
const CAPTION_PIXELS = 22; // A volume's planes have their name above them, and a slider below.
const SIDES = ["left", "right", "top", "bottom"];

export class Plane {
  layers = {};
  marks = null;
  loaded = {}; // What `layers` and `marks` are of.
  isLoading = false;
  blink = false;
  scale = 1;

  constructor(number, enlarge) {
    const view = state.details.views[number];
    Object.assign(this, { number, view, key: state.details.key });
    const [row, column] = view.to_index ?? [[0, 1, 0], [1, 0, 0]];
    this.toIndex = new DOMMatrix([row[0], column[0], row[1], column[1], row[2], column[2]]);
    this.canvas = html("canvas", { width: 0, height: 0 });
    [this.drawn, this.crosshair, this.preview] = [svg("g"), svg("g", { class: "crosshair" }), svg("g", { class: "preview" })];
    this.overlay = svg("svg", { class: "marks" }, this.drawn, this.crosshair, this.preview);
    this.caption = html("figcaption");
    const slide = ({ target }) => this.goTo(target.valueAsNumber);
    this.slider = view.count > 1 && html("input", { type: "range", max: view.count - 1, "aria-label": `Slice of the ${view.name} plane`, oninput: slide });
    const letters = [...(view.letters ?? "")].map((letter, side) => html("span", { class: `letter ${SIDES[side]}` }, letter));
    const corner = enlarge && html("button", { class: "tool corner", "aria-label": `Enlarge the ${view.name} plane`, onclick: enlarge }, icon("enlarge"));
    this.element = html("figure", { class: "plane" }, this.canvas, this.overlay, letters, this.caption, corner, this.slider);
    this.fit();
    new ResizeObserver(() => this.arrange()).observe(this.element);
  }

  get index() {
    return this.view.axis == null ? 0 : Math.round(state.cursor[this.view.axis]);
  }

  get isCurrent() {
    return state.details?.key === this.key && this.element.isConnected;
  }

  goTo(index) {
    if (this.view.count > 1) update({ cursor: state.cursor.with(this.view.axis, clamp(index, 0, this.view.count - 1)), plane: this.number });
  }

  pointOf(event) {
    return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.overlay.getScreenCTM().inverse());
  }

  /** Return the place of a point, within the image and on the slice that is on show. */
  placeOf({ x, y }) {
    const [width, height] = this.view.size;
    const at = this.toIndex.transformPoint({ x: clamp(x, 0.01, width - 0.01), y: clamp(y, 0.01, height - 0.01) });
    return this.view.axis == null ? [at.x, at.y] : [at.x, at.y].toSpliced(this.view.axis, 0, this.loaded.index ?? this.index);
  }

  pointAt(place) {
    const [x, y] = this.view.axis == null ? place : place.toSpliced(this.view.axis, 1);
    return this.toIndex.inverse().transformPoint({ x, y });
  }

  valueAt({ x, y }) {
    const layer = Object.values(this.layers)[0];
    const [column, row] = [Math.floor((x / this.view.size[0]) * layer?.width), Math.floor((y / this.view.size[1]) * layer?.height)];
    const map = this.layers.jacobian ?? this.layers.uncertainty ?? layer;
    return column >= 0 && column < layer.width && map.components === 1 ? map.values[row * layer.width + column] : undefined;
  }

  fit() {
    this.camera = { zoom: 1, x: this.view.size[0] / 2, y: this.view.size[1] / 2 };
    this.arrange();
  }

  zoomAbout({ x, y }, factor) {
    const { camera } = this;
    const zoom = clamp(camera.zoom * factor, 1, MOST_ZOOM);
    if (zoom === 1) return this.fit();
    const kept = camera.zoom / zoom;
    this.camera = { zoom, x: x + (camera.x - x) * kept, y: y + (camera.y - y) * kept };
    this.arrange();
  }

  pan(x, y) {
    const [width, height] = this.view.size;
    Object.assign(this.camera, { x: clamp(this.camera.x + x, 0, width), y: clamp(this.camera.y + y, 0, height) });
    this.arrange();
  }

  arrange() {
    const [{ clientWidth, clientHeight }, [width, height]] = [this.element, this.view.size];
    if (!clientWidth || !clientHeight) return;
    const margin = this.view.name === "image" ? MARGIN_PIXELS : CAPTION_PIXELS;
    const scale = this.camera.zoom * Math.min((clientWidth - 2 * MARGIN_PIXELS) / width, (clientHeight - 2 * margin) / height);
    const [left, top] = [this.camera.x - clientWidth / scale / 2, this.camera.y - clientHeight / scale / 2];
    this.scale = scale;
    this.overlay.setAttribute("viewBox", `${left} ${top} ${clientWidth / scale} ${clientHeight / scale}`);
    this.overlay.style.setProperty("--pixel", `${1 / scale}px`);
    for (const [side, length] of Object.entries({ left: -left, top: -top, width, height })) this.canvas.style[side] = `${length * scale}px`;
  }

  /** Fetch what is wanted and not yet here. Slices that were passed meanwhile are skipped. */
  async load() {
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      while (this.isCurrent && (await this.fetchWanted()));
    } catch (error) {
      if (this.isCurrent) toast(error.message);
    }
    this.isLoading = false;
  }

  async fetchWanted() {
    const [{ details, channel }, { index, number, loaded }, comparison] = [state, this, shownComparison()];
    const names = layersOf(comparison);
    const voxels = JSON.stringify([index, channel, names, details.voxelsRevision]);
    const needsMarks = loaded.details !== details || loaded.index !== index;
    if (loaded.voxels === voxels && loaded.comparison === comparison && !needsMarks) return false;
    const fetched = async (name) => [name, await source.layer(details, number, index, name, channel)];
    const [layers, marks] = await Promise.all([
      loaded.voxels === voxels ? this.layers : Promise.all(names.map(fetched)).then(Object.fromEntries),
      needsMarks ? source.marks(details, number, index) : this.marks,
    ]);
    if (!this.isCurrent) return false;
    // Voxels and marks change together, so an outline is never seen on another slice.
    const needsPaint = layers !== this.layers || loaded.comparison !== comparison;
    Object.assign(this, { layers, marks, loaded: { details, index, voxels, comparison } });
    if (needsPaint) this.paint();
    this.draw();
    this.preview.replaceChildren();
    Object.assign(this.element.dataset, { comparison, shows: `${details.key} ${index} ${details.entry?.revision ?? ""}` });
    return true;
  }

  paint() {
    if (this.loaded.voxels && this.isCurrent) paint(this.canvas, this.loaded.comparison, this.layers, this.view.size, this.blink);
  }

  draw() {
    if (!this.marks || !this.isCurrent) return;
    const { name, count, axis } = this.view;
    show(this.drawn, drawMarks(this));
    show(this.caption, name === "image" ? null : name, count > 1 && html("span", {}, `${this.loaded.index + 1} / ${count}`));
    if (this.slider) this.slider.value = state.cursor[axis];
    this.drawCursor();
  }

  drawCursor() {
    if (this.isCurrent) show(this.crosshair, drawCrosshair(this));
  }
}
