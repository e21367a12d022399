// Pins are { structure, index, x, y } in the image's own pixels. Each case starts with those of its last
// run, so that one saved file always holds all the corrections so far.
let pinsAreSaved = true;

const pinOf = (entry, structure, index) =>
  entry.pins.find((pin) => pin.structure === structure && pin.index === index);

function setPin(entry, structure, index, position) {
  const former = pinOf(entry, structure, index);
  entry.pins = entry.pins.filter((pin) => pin !== former);
  if (position) entry.pins.push({ structure, index, ...position });
  pinsAreSaved = false;
  byId("pin-note").replaceChildren();
  for (const element of [entry.row, entry.tile]) element?.classList.toggle("pinned", entry.pins.length > 0);
  countPins();
}

function countPins() {
  const count = study.cases.reduce((sum, entry) => sum + entry.pins.length, 0);
  byId("save-pins").hidden = count === 0;
  byId("save-pins").textContent = `Save ${count} pin${count === 1 ? "" : "s"}`;
}

function csvText(text) {
  // A spreadsheet would run a cell that starts like a formula; medmrf takes the apostrophe off again.
  const inert = /^'*\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\s]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function savePins() {
  const lines = study.cases.flatMap((entry) =>
    entry.pins.map((pin) => [csvText(entry.id), csvText(pin.structure), pin.index, pin.x, pin.y, pin.z]),
  );
  const columns = lines.some((line) => line[5] !== undefined) ? 6 : 5;
  const table = [["id", "structure", "index", "x", "y", "z"], ...lines];
  const text = table.map((line) => `${line.slice(0, columns).join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  html("a", { href, download: "pins.csv" }).click();
  pinsAreSaved = true;
  byId("pin-note").replaceChildren("Now segment again with ", html("code", {}, "--pin pins.csv"));
}

for (const entry of study.cases) entry.pins ??= [];
byId("save-pins").addEventListener("click", savePins);
addEventListener("beforeunload", (event) => {
  if (!pinsAreSaved && !byId("save-pins").hidden) event.preventDefault();
});
countPins();
