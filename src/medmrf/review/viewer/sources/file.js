// Cases from a report: stored pictures of one plane or three. Nothing is written, but pins can be downloaded.
import { byId, html } from "viewer/elements.js";
import { pinOf, setPin } from "viewer/sources/pins.js";

/** The worst cases lie in the page itself. Each of the rest is a script, which a page on disk may load. */
function load(entry) {
  const embedded = byId(`case-${entry.key}`);
  if (embedded) return Promise.resolve(JSON.parse(embedded.textContent));
  return new Promise((resolve, reject) => {
    const script = html("script", { src: `report_cases/${entry.key}.js` });
    script.onload = () => resolve(script.details);
    script.onerror = () => reject(new Error("This case is in the folder report_cases, which must lie beside this page."));
    document.head.append(script);
    for (const event of ["load", "error"]) script.addEventListener(event, () => script.remove());
  });
}

export async function open(entry) {
  const details = await load(entry);
  return { ...details, pins: () => entry.pins };
}

export const thumbnail = async (entry) => (await load(entry)).thumbnail;

export async function layer(details, view, index, name, channel) {
  const { picture, component } = details.views[view].layers[name + (channel || "")];
  const image = html("img", { src: picture });
  await image.decode();
  const { width, height } = image;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  const taken = component === null ? [0, 1, 2] : [component];
  const values = new Uint8Array(width * height * taken.length);
  for (let at = 0; at < values.length; at++) values[at] = pixels[4 * Math.floor(at / taken.length) + taken[at % taken.length]];
  return { width, height, components: taken.length, values };
}

export async function marks(details, view) {
  const { paths, truth, landmarks = [] } = details.views[view];
  const withPin = (landmark) => {
    const pin = details.canPin && pinOf(details.pins(), landmark);
    return pin ? { ...landmark, pin: [pin.y, pin.x] } : landmark;
  };
  return { paths, truth, landmarks: landmarks.map(withPin) };
}

export async function correct(entry, edit) {
  setPin(entry, edit, edit.tool === "pin" ? edit.points[0] : null);
  return { entry, details: await open(entry) };
}
