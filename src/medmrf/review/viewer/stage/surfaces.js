// A volume's surfaces in 3D. They are drawn with a depth buffer on a plain canvas, because remote
// desktops and machines without a GPU often have no WebGL.
import { html, icon } from "viewer/elements.js";
import { source } from "viewer/source.js";
import { follow } from "viewer/stage/gestures.js";
import { colourOf, state } from "viewer/state.js";

const SETTLE_MS = 250; // Surfaces wait this long, so that the planes and a run of edits come first.
const MOST_PIXELS_A_SIDE = 1000;
const LIGHT = [-0.35, -0.45, -0.82];
const DIRECTIONS = { R: [-1, 0, 0], L: [1, 0, 0], A: [0, -1, 0], P: [0, 1, 0], I: [0, 0, -1], S: [0, 0, 1] };
// From the patient's LPS to the screen's right, down and away: seen from the front, and a little from above.
let turned = new DOMMatrix().rotate(15, 0, 0).rotate(0, 20, 0).multiply(new DOMMatrix([1, 0, 0, 0, 0, 0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1]));

const decoded = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

function rotated(vectors, { m11, m12, m13, m21, m22, m23, m31, m32, m33 }) {
  const result = new Float32Array(vectors.length);
  for (let at = 0; at < vectors.length; at += 3) {
    const [x, y, z] = [vectors[at], vectors[at + 1], vectors[at + 2]];
    result[at] = m11 * x + m21 * y + m31 * z;
    result[at + 1] = m12 * x + m22 * y + m32 * z;
    result[at + 2] = m13 * x + m23 * y + m33 * z;
  }
  return result;
}

/** Draw a mesh, whose vertices lie within the unit sphere, with its light interpolated between them. */
function rasterise({ name, vertices, normals, triangles }, picture, depths, radius) {
  const { width, height, data } = picture;
  const [points, facing] = [rotated(vertices, turned), rotated(normals, turned)];
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colourOf(name).slice(at, at + 2), 16));
  const light = new Float32Array(points.length);
  for (let at = 0; at < points.length; at += 3) {
    light[at] = 0.25 + 0.72 * Math.abs(facing[at] * LIGHT[0] + facing[at + 1] * LIGHT[1] + facing[at + 2] * LIGHT[2]);
    points[at] = width / 2 + radius * points[at];
    points[at + 1] = height / 2 + radius * points[at + 1];
  }
  for (let corner = 0; corner < triangles.length; corner += 3) {
    const a = 3 * triangles[corner], b = 3 * triangles[corner + 1], c = 3 * triangles[corner + 2];
    const ax = points[a], ay = points[a + 1], bx = points[b], by = points[b + 1], cx = points[c], cy = points[c + 1];
    const area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay);
    const left = Math.max(Math.ceil(Math.min(ax, bx, cx)), 0), right = Math.min(Math.max(ax, bx, cx), width - 1);
    const top = Math.max(Math.ceil(Math.min(ay, by, cy)), 0), bottom = Math.min(Math.max(ay, by, cy), height - 1);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const ofB = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area, ofC = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area;
        const ofA = 1 - ofB - ofC, pixel = y * width + x;
        const depth = ofA * points[a + 2] + ofB * points[b + 2] + ofC * points[c + 2];
        if (!(ofA >= -1e-4 && ofB >= -1e-4 && ofC >= -1e-4 && depth < depths[pixel])) continue;
        const shade = ofA * light[a] + ofB * light[b] + ofC * light[c];
        depths[pixel] = depth;
        data[4 * pixel] = red * shade;
        data[4 * pixel + 1] = green * shade;
        data[4 * pixel + 2] = blue * shade;
        data[4 * pixel + 3] = 255;
      }
    }
  }
}

export class Surfaces {
  meshes = [];
  zoom = 1;

  constructor(enlarge) {
    const listeners = { onpointerdown: (event) => this.drag(event), onwheel: (event) => this.scroll(event), onkeydown: (event) => this.press(event) };
    this.canvas = html("canvas", { tabindex: 0, role: "img", "aria-label": "The surfaces in 3D. Arrow keys turn them.", ...listeners });
    const corner = html("button", { class: "tool corner", "aria-label": "Enlarge the surfaces", onclick: enlarge }, icon("enlarge"));
    this.element = html("figure", { class: "plane surfaces" }, this.canvas, html("figcaption", {}, "3D"), corner);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  load() {
    const { details } = state;
    setTimeout(async () => {
      const meshes = details === state.details && (await source.surfaces(details).catch(() => []));
      if (details !== state.details) return;
      this.meshes = meshes.map(({ name, vertices, normals, triangles }) => ({
        name,
        vertices: decoded(vertices, Float32Array),
        normals: decoded(normals, Float32Array),
        triangles: decoded(triangles, Uint32Array),
      }));
      this.draw();
      this.element.dataset.shows = details.key;
    }, SETTLE_MS);
  }

  turn(right, down) {
    turned = new DOMMatrix().rotate(down, -right, 0).multiply(turned);
    this.draw();
  }

  drag(press) {
    let last = press;
    follow(press, (event) => {
      this.turn((event.clientX - last.clientX) / 2, (event.clientY - last.clientY) / 2);
      last = event;
    });
  }

  press(event) {
    const degrees = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] }[event.key];
    if (!degrees) return;
    event.stopPropagation();
    event.preventDefault();
    this.turn(...degrees);
  }

  scroll(event) {
    event.preventDefault();
    this.zoom = Math.min(Math.max(this.zoom * Math.exp(-event.deltaY / 400), 0.5), 8);
    this.draw();
  }

  draw() {
    const { clientWidth, clientHeight } = this.element;
    if (!clientWidth || !clientHeight || !state.details) return;
    // More pixels than the screen has smooth the edges.
    const fineness = Math.min(2, MOST_PIXELS_A_SIDE / Math.max(clientWidth, clientHeight));
    const picture = new ImageData(Math.ceil(clientWidth * fineness), Math.ceil(clientHeight * fineness));
    const { width, height } = picture;
    const depths = new Float32Array(width * height).fill(Infinity);
    for (const mesh of this.meshes) if (!state.hidden.has(mesh.name)) rasterise(mesh, picture, depths, 0.47 * this.zoom * Math.min(width, height));
    const context = Object.assign(this.canvas, { width, height }).getContext("2d");
    context.putImageData(picture, 0, 0);
    Object.assign(context, { font: `${11 * fineness}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
    for (const [letter, direction] of state.details.views[0].letters ? Object.entries(DIRECTIONS) : []) {
      const [x, y, depth] = rotated(direction, turned);
      context.fillStyle = depth < 0.3 ? "#c4cdd9" : "#4a5565";
      context.fillText(letter, width - fineness * (32 - 20 * x), height - fineness * (32 - 20 * y));
    }
  }
}
