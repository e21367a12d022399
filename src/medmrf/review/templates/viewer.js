// The pictures of the chosen case. Each plane is an SVG in the view's own coordinates.
const UNSURE_BELOW = 0.25; // A landmark with less confidence is drawn hollow.
const MOST_ZOOM = 20;
const PAIR_VIEWS = [
  { label: "Before and after", left: "before", right: "after", note: "Fixed is magenta and moving is green; grey is aligned." },
  { label: "Fixed and warped", left: "fixed", right: "warped", note: "Edges should run on across the divider." },
  { label: "Jacobian", right: "jacobian", note: "Volume in the moving image for each unit in the fixed. Folds are green." },
  { label: "Uncertainty", right: "uncertainty", note: "How far the motion may be off." },
];
const viewing = { pairView: 0, divider: 50, alone: null };

const pointerIn = (plane, event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(plane.getScreenCTM().inverse());

/** Call `move` for each movement until the pointer that `event` pressed is let go. */
function follow(event, move) {
  event.stopPropagation();
  const target = event.currentTarget;
  target.setPointerCapture(event.pointerId);
  target.addEventListener("pointermove", move);
  target.addEventListener("lostpointercapture", () => target.removeEventListener("pointermove", move), { once: true });
}

function zoomablePlane(view, ...content) {
  const [width, height] = view.size;
  const plane = svg("svg", { viewBox: `0 0 ${width} ${height}` }, ...content);
  const box = plane.viewBox.baseVal;
  const keepMarksOneSize = () =>
    plane.style.setProperty("--pixel", Math.max(box.width / plane.clientWidth, box.height / plane.clientHeight));
  const moveTo = (x, y) => {
    box.x = Math.min(Math.max(x, 0), width - box.width);
    box.y = Math.min(Math.max(y, 0), height - box.height);
  };
  plane.addEventListener("wheel", (event) => {
    const wanted = Math.min(Math.max(box.width * Math.exp(event.deltaY / 500), width / MOST_ZOOM), width);
    const factor = wanted / box.width;
    if (Math.abs(factor - 1) < 1e-4 && event.deltaY > 0) return; // Zoomed out, the wheel scrolls the page.
    event.preventDefault();
    const at = pointerIn(plane, event);
    [box.width, box.height] = [wanted, (wanted * height) / width];
    moveTo(at.x - (at.x - box.x) * factor, at.y - (at.y - box.y) * factor);
    keepMarksOneSize();
  });
  plane.addEventListener("pointerdown", (event) => {
    const held = pointerIn(plane, event);
    follow(event, (moved) => {
      const at = pointerIn(plane, moved);
      moveTo(box.x + held.x - at.x, box.y + held.y - at.y);
    });
  });
  new ResizeObserver(() => plane.isConnected && keepMarksOneSize()).observe(plane);
  const caption = view.name === "image" ? "" : view.name;
  return html("figure", { style: `flex-grow: ${width}` }, plane, html("figcaption", {}, caption));
}

function layer(entry, view, name) {
  const [width, height] = view.size;
  return svg("image", { href: entry.folder + view.layers[name], width, height, preserveAspectRatio: "none" });
}

function draggableLandmark(entry, view, structure, index, [x, y, confidence], colour) {
  const [toRow, toColumn] = view.to_index;
  const toPixel = new DOMMatrix([toColumn[0], toRow[0], toColumn[1], toRow[1], toColumn[2], toRow[2]]);
  const tether = svg("line", { x1: x, y1: y });
  const mark = svg(
    "circle",
    { class: `landmark ${confidence < UNSURE_BELOW ? "unsure" : ""}`, r: 5, fill: colour, color: colour, "data-index": index },
    svg("title", {}, `${structure} ${index}, confidence ${Math.round(100 * confidence)}%`),
  );
  const draw = () => {
    const pin = pinOf(entry, structure, index);
    const at = pin ? toPixel.inverse().transformPoint({ x: pin.x, y: pin.y }) : { x, y };
    filled(mark, { cx: at.x, cy: at.y }, []).classList.toggle("pin", Boolean(pin));
    filled(tether, { x2: at.x, y2: at.y }, []);
  };
  const within = (value, side) => Math.min(Math.max(value, 0.1), side - 0.1);
  mark.addEventListener("pointerdown", (event) =>
    follow(event, (moved) => {
      const at = pointerIn(mark.ownerSVGElement, moved);
      const pixel = toPixel.transformPoint({ x: within(at.x, view.size[0]), y: within(at.y, view.size[1]) });
      setPin(entry, structure, index, { x: Number(pixel.x.toFixed(3)), y: Number(pixel.y.toFixed(3)) });
      draw();
    }),
  );
  mark.addEventListener("dblclick", () => {
    setPin(entry, structure, index, null);
    draw();
  });
  draw();
  return [tether, mark];
}

function showOutlines(entry, details) {
  const stage = byId("stage");
  const planes = details.views.map((view, number) => {
    const outlines = (paths, attributes) =>
      Object.entries(paths).map(([name, d]) => svg("path", { d, "data-structure": name, ...attributes(name) }));
    const marks = Object.entries(view.landmarks ?? {}).map(([name, points]) => {
      const drawn = points.flatMap((at, index) => draggableLandmark(entry, view, name, index, at, colourOf(details, name)));
      return svg("g", { class: "marks", "data-structure": name }, ...drawn);
    });
    const truth = outlines(details.truth?.[number] ?? {}, () => ({ class: "truth" }));
    const found = outlines(view.paths, (name) => ({ stroke: colourOf(details, name) }));
    return zoomablePlane(view, layer(entry, view, "image"), ...truth, ...found, ...marks);
  });
  stage.replaceChildren(...planes);
  const hasLandmarks = Boolean(details.views[0].landmarks);
  const switches = Object.entries({ Outlines: true, Truth: details.truth, Landmarks: hasLandmarks })
    .filter(([, offered]) => offered)
    .map(([label]) => {
      const hiding = `no-${label.toLowerCase()}`;
      const flip = (event) => event.target.setAttribute("aria-pressed", !stage.classList.toggle(hiding));
      return html("button", { "aria-pressed": !stage.classList.contains(hiding), onclick: flip }, label);
    });
  byId("tools").replaceChildren(html("div", { class: "choices" }, ...switches));
  const dragging = " Drag a landmark to pin it; double-click to let it go. Hollow ones are unsure.";
  byId("under-stage").replaceChildren(`Scroll to zoom.${hasLandmarks ? dragging : ""}${details.truth ? " Truth is dashed." : ""}`);
}

function showPair(entry, details) {
  const { left, right, note } = PAIR_VIEWS[viewing.pairView];
  const covers = details.views.map((view) => left && [layer(entry, view, left), svg("line", { y2: view.size[1] })]);
  const planes = details.views.map((view, n) => zoomablePlane(view, layer(entry, view, right), ...(covers[n] ?? [])));
  byId("stage").replaceChildren(...planes);
  const choose = (number) => {
    viewing.pairView = number;
    showPair(entry, details);
  };
  const labels = PAIR_VIEWS.map((view) => view.label);
  byId("tools").replaceChildren(offerChoices(html("div", { class: "choices" }), labels, viewing.pairView, choose));
  if (!left) {
    const scale = details.scales[right];
    const bar = html("span", { class: "scale", style: `background: linear-gradient(90deg, ${scale.colours})` });
    const unit = right === "uncertainty" ? ` ${details.unit}` : "";
    byId("under-stage").replaceChildren(rounded(scale.from), bar, rounded(scale.to) + unit, html("p", {}, note));
    return;
  }
  const divide = (share) => {
    viewing.divider = share;
    covers.forEach(([picture, line], number) => {
      const x = (details.views[number].size[0] * share) / 100;
      picture.style.clipPath = `inset(0 ${100 - share}% 0 0)`;
      filled(line, { x1: x, x2: x }, []);
    });
  };
  const slide = (event) => divide(event.target.valueAsNumber);
  const slider = html("input", { type: "range", step: 0.5, value: viewing.divider, "aria-label": "Divider", oninput: slide });
  byId("under-stage").replaceChildren(left, slider, right, html("p", {}, note));
  divide(viewing.divider);
}

function showPictures(entry, details) {
  for (const id of ["stage", "tools", "under-stage"]) byId(id).replaceChildren();
  viewing.alone = null;
  if (!details.views) return;
  byId("stage").classList.toggle("planes", details.views.length > 1);
  (study.kind === "segment" ? showOutlines : showPair)(entry, details);
}

/** Dim all structures but one, or none. */
function highlight(structure) {
  for (const element of byId("stage").querySelectorAll("[data-structure]")) {
    element.classList.toggle("dimmed", structure !== null && element.dataset.structure !== structure);
  }
}
