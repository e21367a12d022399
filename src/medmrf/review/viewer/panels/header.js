// The top of the page: the views, the progress, and what acts on the whole run.
import { byId, counted, html, show, toggle } from "viewer/elements.js";
import { showHelp } from "viewer/keys.js";
import { showLearning } from "viewer/panels/learning.js";
import * as pins from "viewer/sources/pins.js";
import { state, study, update, verdictOf, watch } from "viewer/state.js";

const TABS = { case: "Case", gallery: "Gallery", cohort: "Cohort" };

function showTabs() {
  show(byId("tabs"), Object.entries(TABS).map(([tab, label]) => toggle(label, tab === state.tab, () => update({ tab }))));
  for (const tab of Object.keys(TABS)) byId(tab).hidden = tab !== state.tab;
  byId("inspector").hidden = state.tab !== "case";
}

function showProgress() {
  const finished = study.cases.filter((entry) => !entry.error);
  const [accepted, rejected] = ["accepted", "rejected"].map((verdict) => finished.filter((entry) => verdictOf(entry) === verdict).length);
  const part = (kind, count) => html("i", { class: kind, style: `width: ${(100 * count) / finished.length}%` });
  const bar = html("span", { class: "bar", title: `${accepted} accepted, ${rejected} rejected` }, part("accepted", accepted), part("rejected", rejected));
  const judged = `${(accepted + rejected).toLocaleString("en")} of ${finished.length.toLocaleString("en")} judged`;
  show(byId("progress"), study.isLive || accepted + rejected ? [bar, judged] : counted(study.cases.length, "case"));
}

function showActions() {
  const count = pins.countPins();
  const label = count ? `Save ${counted(count, "pin")}` : "Save pins";
  show(
    byId("actions"),
    !study.isLive && pins.hasPinsToSave() && html("button", { id: "save-pins", class: "primary", onclick: pins.savePins }, label),
    study.isLive && study.kind === "segment" && html("button", { class: "plain", onclick: showLearning }, "Learn…"),
    html("button", { class: "plain", onclick: showHelp, title: "Keys (?)" }, "Keys"),
  );
}

watch(["tab"], showTabs);
watch(["listed", "entries"], showProgress);
watch(["listed", "entries"], showActions);
watch(["saving"], () => {
  byId("saved").textContent = state.saving;
  byId("saved").classList.toggle("failed", state.saving.startsWith("Not"));
});
addEventListener("beforeunload", (event) => {
  if (state.pending || !pins.areSaved) event.preventDefault();
});
document.body.classList.toggle("lone", study.cases.length === 1);
