// From planes of voxels to the pixels of a canvas: the window, and the ways to compare two images.
import { state } from "viewer/state.js";

const MAP_OPACITY = 0.65;
const FOLD_COLOUR = [0, 255, 0];

/** Return the names of the layers that a way of looking needs. */
export function layersOf(comparison) {
  const moving = state.moved ? "warped" : "moving";
  const needed = {
    overlay: ["fixed", "moving", "warped"],
    blend: ["fixed", moving],
    checkerboard: ["fixed", moving],
    flicker: ["fixed", moving],
    grid: ["fixed"],
    jacobian: ["fixed", "jacobian"],
    uncertainty: ["fixed", "uncertainty"],
  };
  return needed[comparison] ?? [comparison];
}

/** The window of the first image. Those of the others follow it, each within its own range. */
export const ownWindow = (name) => {
  const { windows } = state.details;
  const channels = windows[name] ?? Object.values(windows)[0];
  return channels[state.channel] ?? channels[0];
};
export const shownWindow = () => state.window ?? ownWindow();

function greys({ values }, name) {
  const [[first, last], [from, to]] = [ownWindow(), ownWindow(name)];
  const [black, white] = shownWindow().map((value) => from + ((value - first) * (to - from)) / (last - first));
  const [levels, gain] = [new Uint8ClampedArray(values.length), 255 / (white - black || 1)];
  for (let at = 0; at < levels.length; at++) levels[at] = (values[at] - black) * gain;
  return levels;
}

function colourTable(colours) {
  const stops = colours.map((colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)));
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 256) * (stops.length - 1);
    const [low, high] = [stops[Math.floor(place)], stops[Math.floor(place) + 1]];
    return low.map((value, channel) => value + (place % 1) * (high[channel] - value));
  });
}

/** Return a function that gives a colour channel of a pixel of a map, over the fixed image. */
function mapped(map, still, { colours, from, to }) {
  if (map.components === 3) return (at, channel) => map.values[3 * at + channel]; // A report's maps come coloured.
  const [table, isLogarithmic] = [colourTable(colours), from > 0]; // A scale of ratios starts above 0.
  const levels = Uint8ClampedArray.from(map.values, (value) =>
    isLogarithmic ? (255 * Math.log(value / from)) / Math.log(to / from) : (255 * (value - from)) / (to - from),
  );
  return (at, channel) =>
    isLogarithmic && map.values[at] <= 0 ? FOLD_COLOUR[channel] : MAP_OPACITY * table[levels[at]][channel] + (1 - MAP_OPACITY) * still(at, channel);
}

function shader(comparison, layers, size, blink) {
  const { width, height } = Object.values(layers)[0];
  const [first, second, third] = Object.entries(layers).map(([name, layer]) => {
    if (state.details.scales?.[name]) return layer;
    const levels = greys(layer, name);
    return layer.components === 1 ? (at) => levels[at] : (at, channel) => levels[3 * at + channel];
  });
  const share = state.share / 100;
  if (comparison === "overlay") return (at, channel) => (channel !== 1 ? first(at, 1) : (at % width) + 0.5 < share * width ? third(at, 1) : second(at, 1));
  if (comparison === "blend") return (at, channel) => (1 - share) * first(at, channel) + share * second(at, channel);
  if (comparison === "flicker") return blink ? second : first;
  if (comparison === "checkerboard") {
    const side = 30 + 170 * share; // In the view's units, so that squares are square whatever the voxels.
    const [across, down] = [size[0] / width / side, size[1] / height / side];
    return (at, channel) => ((Math.floor((at % width) * across) + Math.floor(Math.floor(at / width) * down)) % 2 ? second : first)(at, channel);
  }
  return second ? mapped(second, first, state.details.scales[comparison]) : first;
}

export function paint(canvas, comparison, layers, size, blink) {
  const [name, layer] = Object.entries(layers)[0];
  const picture = new ImageData(layer.width, layer.height);
  const [pixels, count] = [picture.data, layer.width * layer.height];
  if (comparison === name && layer.components === 1) {
    // One grey image is the common case, and is filled a whole pixel at a time.
    const [levels, words] = [greys(layer, name), new Uint32Array(pixels.buffer)];
    for (let at = 0; at < count; at++) words[at] = 0xff000000 | (levels[at] * 0x010101);
  } else {
    const shade = shader(comparison, layers, size, blink);
    for (let at = 0; at < count; at++) {
      for (let channel = 0; channel < 3; channel++) pixels[4 * at + channel] = shade(at, channel);
      pixels[4 * at + 3] = 255;
    }
  }
  Object.assign(canvas, { width: layer.width, height: layer.height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
}
