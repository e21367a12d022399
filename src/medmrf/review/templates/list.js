// The list of cases: filtering, sorting and choosing. `study.cases` comes worst first.
const SPREAD_BARS = 32;
const GROUP_SIZE = 30; // About a screen of rows, and whole lines of the gallery.
const FILTERS = [
  ["All", () => true],
  ["Needs review", (entry) => entry.reasons?.length > 0],
  ["Failed", (entry) => Boolean(entry.error)],
  ["Edited", (entry) => entry.edited?.length > 0],
].filter(([, fits]) => study.cases.some(fits));
const NAME_COLUMN = { key: null, title: "case", lowIsBad: true };
const listing = { filter: 0, column: null, ascending: true, shown: [], chosen: null, asGallery: false };
const inNameOrder = new Intl.Collator(undefined, { numeric: true }).compare;

const valueOf = (entry, column) => {
  const value = entry.values[column.key] ?? null;
  return value === null ? null : value * column.factor;
};

function entryElement(tag, entry, ...content) {
  const marks = { failed: entry.error, review: entry.reasons?.length, edited: entry.edited?.length, pinned: entry.pins.length };
  const classes = Object.keys(marks).filter((name) => marks[name]);
  if (entry === listing.chosen) classes.push("chosen");
  return html(tag, { class: classes.join(" "), title: entry.id, onclick: () => choose(entry) }, ...content);
}

function rowOf(entry) {
  const numbers = () => cells("td", study.columns.map((column) => rounded(valueOf(entry, column))));
  return (entry.row ??= entryElement("tr", entry, html("td", { class: "name" }, entry.id), ...numbers()));
}

function tileOf(entry) {
  const source = entry.folder + (study.kind === "segment" ? "overlay.png" : "before_after.png");
  const picture = () => html("img", { loading: "lazy", alt: "", ...(entry.error ? {} : { src: source }) });
  return (entry.tile ??= entryElement("button", entry, picture(), html("span", { class: "name" }, entry.id)));
}

function compare(first, second) {
  const { column, ascending } = listing;
  if (column === NAME_COLUMN) return (ascending ? 1 : -1) * inNameOrder(first.id, second.id);
  const [a, b] = [valueOf(first, column), valueOf(second, column)];
  if (a === null || b === null) return (a === null) - (b === null);
  return ascending ? a - b : b - a;
}

function showList() {
  const wanted = byId("search").value.trim().toLowerCase();
  const fits = FILTERS[listing.filter][1];
  listing.shown = study.cases.filter((entry) => fits(entry) && entry.id.toLowerCase().includes(wanted));
  if (listing.column) listing.shown.sort(compare);
  const groups = [];
  for (let first = 0; first < listing.shown.length; first += GROUP_SIZE) {
    const members = listing.shown.slice(first, first + GROUP_SIZE).map(listing.asGallery ? tileOf : rowOf);
    groups.push(html(listing.asGallery ? "div" : "tbody", { class: "group", style: `--count: ${members.length}` }, ...members));
  }
  for (const group of document.querySelectorAll(".group")) group.remove();
  byId(listing.asGallery ? "gallery" : "list").append(...groups);
  byId("nothing").hidden = listing.shown.length > 0;
  byId("scroller").scrollTop = 0;
  showSpread();
}

/** Draw the histogram of the sorted column. A bar leads to its first case. */
function showSpread() {
  const column = listing.column?.key ? listing.column : study.columns[0];
  const entries = column ? listing.shown.filter((entry) => valueOf(entry, column) !== null) : [];
  const values = entries.map((entry) => valueOf(entry, column)).sort((a, b) => a - b);
  byId("spread").parentElement.style.visibility = values.length > 1 ? "" : "hidden";
  if (values.length < 2) return;
  const [low, high] = [values[0], values.at(-1)];
  const bars = Array.from({ length: SPREAD_BARS }, () => []);
  for (const entry of entries) {
    bars[Math.min(SPREAD_BARS - 1, Math.floor((SPREAD_BARS * (valueOf(entry, column) - low)) / (high - low || 1)))].push(entry);
  }
  const tallest = Math.max(...bars.map((bar) => bar.length));
  const drawn = bars.map((bar) =>
    html("button", {
      class: bar.includes(listing.chosen) ? "here" : "",
      style: `height: ${bar.length ? Math.max(9, (100 * bar.length) / tallest) : 0}%`,
      title: `${bar.length} case${bar.length === 1 ? "" : "s"}`,
      tabindex: -1,
      onclick: () => choose(bar[0]),
    }),
  );
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  byId("spread").replaceChildren(...drawn);
  byId("spread-title").textContent = `${column.title} · median ${rounded(median)}`;
  byId("spread-range").replaceChildren(...cells("span", [rounded(low), rounded(high)]));
}

function sortBy(column, heading) {
  listing.ascending = listing.column === column ? !listing.ascending : column.lowIsBad;
  listing.column = column;
  for (const other of byId("headings").children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", listing.ascending ? "ascending" : "descending");
  showList();
}

function choose(entry) {
  if (!entry) return;
  for (const element of [listing.chosen?.row, listing.chosen?.tile]) element?.classList.remove("chosen");
  listing.chosen = entry;
  for (const element of [entry.row, entry.tile]) element?.classList.add("chosen");
  (listing.asGallery ? entry.tile : entry.row)?.scrollIntoView({ block: "nearest" });
  showSpread();
  const script = html("script", { src: entry.script, onload: () => script.remove() });
  script.addEventListener("error", () => {
    if (entry === listing.chosen) showCase({ ...entry, error: "this page must stay in its folder of results" }, { source: "" });
  });
  document.head.append(script);
}

/** Each case's script calls this. One that arrives after another case was chosen is dropped. */
function receiveCase(details) {
  if (details.id === listing.chosen.id) showCase(listing.chosen, details);
}

function showCase(entry, details) {
  byId("case-name").textContent = entry.id;
  showNotices(entry, details);
  showPictures(entry, details);
  showCards(entry, details);
}

for (const column of [NAME_COLUMN, ...study.columns]) {
  const heading = html("th", { onclick: () => sortBy(column, heading) }, html("button", {}, column.title));
  byId("headings").append(heading);
}
const filterLabels = FILTERS.map(([label, fits]) => `${label} ${study.cases.filter(fits).length}`);
offerChoices(byId("filters"), filterLabels, 0, (number) => {
  listing.filter = number;
  showList();
  if (!listing.shown.includes(listing.chosen)) choose(listing.shown[0]);
});
offerChoices(byId("layouts"), ["List", "Gallery"], 0, (number) => {
  listing.asGallery = number === 1;
  showList();
});
byId("search").addEventListener("input", showList);
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(listing.shown[listing.shown.indexOf(listing.chosen) + step]);
});
showList();
choose(listing.shown[0]);
