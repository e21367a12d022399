// The list of cases. Only the rows in sight exist, so thousands of cases open as fast as ten.
import { choose } from "viewer/actions.js";
import { listedColumn } from "viewer/cases/filters.js";
import { byId, html, icon, rounded, show } from "viewer/elements.js";
import { state, valueOf, verdictOf, watch } from "viewer/state.js";

const ROW_PIXELS = 44;
const SPARE_ROWS = 8;
const list = byId("list");
const heading = html("div", { class: "heading" });
const rows = html("div", { class: "rows" });

export function statusOf(entry) {
  const verdict = verdictOf(entry);
  const status = entry.error ? "failed" : verdict || (entry.reasons.length ? "flagged" : "open");
  return html("span", { class: `status ${status}`, role: "img", "aria-label": status }, verdict ? icon(verdict) : null);
}

function subtitleOf(entry) {
  const marks = [entry.isOutdated && "verdict out of date", entry.isCorrected && "corrected", entry.pins?.length && "pinned"];
  return [...marks, entry.note || entry.why].filter(Boolean).join(" · ");
}

function rowOf(entry, number) {
  const column = listedColumn();
  const attributes = { id: `row-${entry.key}`, role: "option", "aria-selected": entry === state.entry, title: entry.id };
  return html(
    "div",
    { ...attributes, style: `top: ${number * ROW_PIXELS}px; height: ${ROW_PIXELS}px`, onpointerdown: () => choose(entry) },
    statusOf(entry),
    html("span", { class: "name" }, entry.id),
    html("span", { class: "value" }, column ? rounded(valueOf(entry, column)) : ""),
    html("span", { class: "why" }, subtitleOf(entry)),
  );
}

function showRows() {
  const first = Math.max(0, Math.floor(list.scrollTop / ROW_PIXELS) - SPARE_ROWS);
  const inSight = state.listed.slice(first, first + Math.ceil(list.clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
  rows.style.height = `${state.listed.length * ROW_PIXELS}px`;
  show(rows, inSight.map((entry, number) => rowOf(entry, first + number)));
  show(heading, html("span", {}, state.listed.length ? "Case" : "No case fits"), html("span", {}, listedColumn()?.title));
}

function revealChosen() {
  const top = Math.max(state.listed.indexOf(state.entry), 0) * ROW_PIXELS;
  rows.style.height = `${state.listed.length * ROW_PIXELS}px`;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_PIXELS - list.clientHeight));
  list.setAttribute("aria-activedescendant", `row-${state.entry?.key}`);
  showRows();
}

list.before(heading);
list.append(rows);
list.addEventListener("scroll", showRows);
new ResizeObserver(showRows).observe(list);
watch(["listed", "entry"], revealChosen);
watch(["entries"], showRows);
