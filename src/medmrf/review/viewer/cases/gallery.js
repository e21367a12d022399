// Many overlays at once. A picture loads when its tile comes into sight.
import { choose, entryOf } from "viewer/actions.js";
import { statusOf } from "viewer/cases/list.js";
import { byId, html, show } from "viewer/elements.js";
import { source } from "viewer/source.js";
import { state, update, watch } from "viewer/state.js";

const gallery = byId("gallery");
const sight = new IntersectionObserver((seen) => seen.filter((tile) => tile.isIntersecting).forEach(({ target }) => load(target)));

// A volume's three planes need wider tiles than one picture does.
const widen = (aspect) => aspect > 2 && gallery.classList.add("wide");

async function load(frame) {
  sight.unobserve(frame);
  const src = await source.thumbnail(entryOf(frame.dataset.key)).catch(() => null);
  if (src) frame.append(html("img", { src, alt: "", onload: ({ target }) => widen(target.naturalWidth / target.naturalHeight) }));
}

function tileOf(entry) {
  const frame = html("span", { class: "frame", "data-key": entry.key });
  if (!entry.error) sight.observe(frame);
  const open = () => {
    update({ tab: "case" });
    choose(entry);
  };
  return html("button", { onclick: open, title: entry.why }, frame, statusOf(entry), html("span", { class: "name" }, entry.id));
}

function markChosen() {
  gallery.querySelector(".chosen")?.classList.remove("chosen");
  const tile = gallery.children[state.listed.indexOf(state.entry)];
  tile?.classList.add("chosen");
  tile?.scrollIntoView({ block: "nearest" });
}

watch(["tab", "listed"], () => {
  sight.disconnect();
  show(gallery, state.tab === "gallery" ? state.listed.map(tileOf) : []);
});
watch(["tab", "listed", "entry"], markChosen);
watch(["entries"], () => {
  for (const { key } of state.entries) gallery.querySelector(`[data-key="${key}"] + .status`)?.replaceWith(statusOf(entryOf(key)));
});
