// Closing the loop: which scans to correct next, and a training table of those that are done.
import { choose, entryOf } from "viewer/actions.js";
import { byId, counted, html, openDialog, show } from "viewer/elements.js";
import { suggestions, writeTrainingTable } from "viewer/sources/server.js";
import { canEdit, study, update, verdictOf } from "viewer/state.js";

const failure = (error) => html("p", { class: "notice failed" }, error.message);

/** The model does not know its own table, and a network forgets the cases that it no longer sees. */
function commandFor(others) {
  const code = html("code");
  const quoted = (path) => (/^[\w./:-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`);
  const name = (table) => (code.textContent = ["medmrf train", table && quoted(table), others].filter(Boolean).join(" "));
  const input = html("input", { placeholder: "train.csv", oninput: () => name(input.value.trim()) });
  const copy = html("button", { class: "plain", onclick: () => navigator.clipboard.writeText(code.textContent) }, "Copy");
  name("");
  return [html("label", { class: "earlier" }, "The table that the model first learnt from", input), html("div", { class: "command" }, code, copy)];
}

async function write(outcome) {
  show(outcome, html("p", {}, "Writing…"));
  try {
    const answer = await writeTrainingTable();
    const warnings = answer.leftOut.map((reason) => html("p", { class: "notice flagged" }, reason));
    const summary = `${answer.table} lists ${counted(answer.count, "case")}. Name the earlier table too, or the model will forget its cases.`;
    show(outcome, html("p", {}, summary), commandFor(answer.arguments), warnings);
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
