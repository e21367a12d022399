// Closing the loop: which scans to correct next, and a training table of those that are done.
import { choose, entryOf } from "viewer/actions.js";
import { byId, counted, html, openDialog, show } from "viewer/elements.js";
import { suggestions, writeTrainingTable } from "viewer/sources/server.js";
import { canEdit, study, update, verdictOf } from "viewer/state.js";

const failure = (error) => html("p", { class: "notice failed" }, error.message);

async function write(outcome) {
  show(outcome, html("p", {}, "Writing…"));
  try {
    const { count, table, command, leftOut } = await writeTrainingTable();
    const copy = html("button", { class: "plain", onclick: () => navigator.clipboard.writeText(command) }, "Copy");
    const warnings = leftOut.map((reason) => html("p", { class: "notice flagged" }, reason));
    show(outcome, html("p", {}, `${table} lists ${counted(count, "case")}. To learn from them, run:`), html("div", { class: "command" }, html("code", {}, command), copy), warnings);
  } catch (error) {
    show(outcome, failure(error));
  }
}

function suggestion({ key, why }) {
  const open = () => {
    byId("dialog").close();
    update({ tab: "case" });
    choose(entryOf(key));
  };
  return html("li", {}, html("button", { class: "chip", onclick: open }, entryOf(key).id), html("span", {}, why));
}

export async function showLearning() {
  const ready = study.cases.filter((entry) => !entry.error && (verdictOf(entry) === "accepted" || (entry.isCorrected && !verdictOf(entry))));
  const [outcome, next] = [html("div"), html("ul", { class: "suggestions" })];
  const button = html("button", { class: "primary", disabled: !ready.length || !canEdit(), onclick: () => write(outcome) }, "Write the training table");
  show(outcome, html("p", {}, `${counted(ready.length, "case")} accepted or corrected.`), button);
  openDialog("Let the model learn", outcome, html("h3", {}, "Correct these next"), next);
  try {
    const suggested = await suggestions();
    show(next, suggested.length ? suggested.map(suggestion) : html("li", {}, "Every scan has a truth, a verdict or a correction."));
  } catch (error) {
    show(next, failure(error));
  }
}
