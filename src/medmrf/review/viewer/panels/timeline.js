// A series' frames: how far each moved from the one before, and which is on show.
import { byId, html, rounded, show, svg } from "viewer/elements.js";
import { state, update, watch } from "viewer/state.js";

const FRAME_MS = 120;
const label = html("output");
const slider = html("input", { type: "range", "aria-label": "Frame", oninput: () => update({ channel: slider.valueAsNumber }) });
const play = html("button", { class: "plain", onclick: () => playOrPause() }, "Play");
let playing = null;

export function stepFrame(by) {
  const count = state.details?.frames?.length;
  if (count) update({ channel: (state.channel + by + count) % count });
}

export function playOrPause() {
  playing = playing ? clearInterval(playing) : setInterval(() => stepFrame(1), FRAME_MS);
  play.textContent = playing ? "Pause" : "Play";
}

function showTimeline() {
  const frames = state.details?.frames;
  byId("timeline").hidden = !frames;
  if (!frames) return;
  const most = Math.max(...frames.map(({ displacement }) => displacement)) || 1;
  const bar = ({ displacement, trouble }, number) => {
    const height = Math.max(displacement / most, trouble ? 0.3 : 0.03);
    return svg("rect", { x: number + 0.1, y: 1 - height, width: 0.8, height, class: trouble ? "flagged" : null });
  };
  const chart = svg("svg", { viewBox: `0 0 ${frames.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Framewise displacement" }, frames.map(bar));
  slider.max = frames.length - 1;
  slider.style.marginInline = `calc(${50 / frames.length}% - 6px)`;
  show(byId("timeline"), play, html("div", {}, chart, slider), label);
}

function showFrame() {
  const { details, channel } = state;
  if (!details?.frames) return;
  const { displacement, trouble } = details.frames[channel];
  slider.value = channel;
  label.value = `frame ${channel + 1} of ${details.frames.length}\n${trouble || `moved ${rounded(displacement)} ${details.unit}`}`;
}

watch(["details"], showTimeline);
watch(["details", "channel"], showFrame);
