// Which cases are listed, and in what order. `study.cases` comes worst first.
import { choose } from "viewer/actions.js";
import { byId, html, menu, show } from "viewer/elements.js";
import { state, study, update, valueOf, verdictOf, watch } from "viewer/state.js";

const MOST_SUGGESTED_VALUES = 200;
const GROUPS = {
  "All cases": () => true,
  "Not judged": (entry) => !entry.error && !verdictOf(entry),
  Accepted: (entry) => verdictOf(entry) === "accepted",
  Rejected: (entry) => verdictOf(entry) === "rejected",
  "Verdict out of date": (entry) => entry.isOutdated,
  Flagged: (entry) => entry.reasons.length > 0,
  Corrected: (entry) => entry.isCorrected || entry.edited.length > 0 || entry.pins?.length > 0,
  Failed: (entry) => entry.error,
};
const inNameOrder = new Intl.Collator(undefined, { numeric: true }).compare;
const userColumns = [...new Set(study.cases.flatMap((entry) => Object.keys(entry.columns)))];
const wanted = { text: "", group: "All cases", order: "worst", column: "", cell: "" };

/** The column whose values the list shows. */
export const listedColumn = () => wanted.order.column ?? study.columns[0];

/** A cell fits what is typed if it equals it, or if it is a number that passes a test such as "> 60". */
function cellFits(cell = "") {
  const [, sign, limit] = /^([<>]=?)\s*(\S+)$/.exec(wanted.cell) ?? [];
  if (!sign) return cell.toLowerCase() === wanted.cell.toLowerCase();
  const excess = parseFloat(cell.replace(",", ".")) - parseFloat(limit.replace(",", "."));
  return excess === 0 ? sign.length === 2 : sign[0] === ">" ? excess > 0 : excess < 0;
}

function compare(first, second) {
  if (wanted.order === "name") return inNameOrder(first.id, second.id);
  const [a, b] = [first, second].map((entry) => valueOf(entry, wanted.order.column));
  return a === null || b === null ? (a === null) - (b === null) : wanted.order.sign * (a - b);
}

export function filtered() {
  const fits = (entry) =>
    GROUPS[wanted.group](entry) &&
    `${entry.id}\n${entry.note ?? ""}`.toLowerCase().includes(wanted.text) &&
    (!wanted.column || !wanted.cell || cellFits(entry.columns[wanted.column]));
  const listed = study.cases.filter(fits);
  return wanted.order === "worst" ? listed : listed.sort(compare);
}

function want(changes) {
  Object.assign(wanted, changes);
  update({ listed: filtered() });
  if (!state.listed.includes(state.entry)) choose(state.listed[0]);
}

function showGroups() {
  const counts = Object.entries(GROUPS).map(([label, fits]) => [label, study.cases.filter(fits).length]);
  const options = counts.filter(([label, count]) => count || label === wanted.group).map(([label, count]) => [label, `${label} · ${count}`]);
  show(groups, menu("Which cases to list", options, wanted.group, (group) => want({ group })));
}

function chooseColumn(column) {
  const cells = [...new Set(study.cases.map((entry) => entry.columns[column]))].filter(Boolean).sort(inNameOrder);
  show(suggested, cells.slice(0, MOST_SUGGESTED_VALUES).map((value) => html("option", { value })));
  Object.assign(cellInput, { value: "", disabled: !column });
  want({ column, cell: "" });
}

const typed = (key, tidy) => ({ target }) => want({ [key]: tidy(target.value.trim()) });
const search = html("input", { id: "search", type: "search", placeholder: "Find a case", "aria-label": "Find a case", oninput: typed("text", (text) => text.toLowerCase()) });
const cellInput = html("input", { list: "cells", placeholder: "value, or > 60", "aria-label": "Value in that column", disabled: true, oninput: typed("cell", String) });
const suggested = html("datalist", { id: "cells" });
const groups = html("span");
const orders = study.columns.flatMap((column) => [
  [{ column, sign: 1 }, `Least ${column.title}`],
  [{ column, sign: -1 }, `Greatest ${column.title}`],
]);
const columnOptions = [["", "Any column"], ...userColumns.map((name) => [name, name])];
show(
  byId("filters"),
  search,
  groups,
  menu("Order", [["worst", "Worst first"], ["name", "By name"], ...orders], "worst", (order) => want({ order })),
  userColumns.length > 0 && [menu("Column of your table", columnOptions, "", chooseColumn), cellInput, suggested],
);
showGroups();
watch(["entries"], showGroups);
