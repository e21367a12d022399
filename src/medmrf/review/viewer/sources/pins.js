// A report's pins, as the table that `segment --pin` reads. Each case starts with those of its last run.
import { html } from "viewer/elements.js";
import { study, update } from "viewer/state.js";

const changed = new Set();
export let areSaved = true;

export const pinOf = (pins, { structure, index }) => pins.find((pin) => pin.structure === structure && pin.index === index);
export const countPins = () => study.cases.reduce((sum, entry) => sum + (entry.pins?.length ?? 0), 0);
export const hasPinsToSave = () => changed.size > 0 || countPins() > 0;

export function setPin(entry, { structure, index }, position) {
  const former = pinOf(entry.pins, { structure, index });
  entry.pins = entry.pins.filter((pin) => pin !== former);
  if (position) entry.pins.push({ structure, index, x: Number(position[1].toFixed(3)), y: Number(position[0].toFixed(3)) });
  changed.add(entry);
  areSaved = false;
  update({ saving: "" });
}

function cell(text) {
  // A spreadsheet would run a cell that starts like a formula; medmrf takes the apostrophe off again.
  const inert = /^'*\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\s]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function rowsOf(entry) {
  // A row that holds only an ID takes that case's pins away.
  if (!entry.pins?.length) return changed.has(entry) ? [[cell(entry.id), "", "", "", ""]] : [];
  return entry.pins.map((pin) => [cell(entry.id), cell(pin.structure), pin.index, pin.x, pin.y, pin.z]);
}

export function savePins() {
  const rows = study.cases.flatMap(rowsOf);
  const columns = rows.some((row) => row[5] !== undefined) ? 6 : 5;
  const lines = [["id", "structure", "index", "x", "y", "z"], ...rows].map((row) => `${row.slice(0, columns).join(",")}\n`);
  html("a", { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: "pins.csv" }).click();
  areSaved = true;
  update({ saving: "Now segment again with --pin pins.csv" });
}
