// The chosen case's name, its verdict and note, and what there is to say about it.
import { judge, step, writeNote } from "viewer/actions.js";
import { byId, html, icon, show } from "viewer/elements.js";
import { canEdit, state, study, verdictOf, watch } from "viewer/state.js";

const NOTE_PAUSE_MS = 400;
const buttons = html("span", { class: "verdicts" });
const note = html("input", { id: "note", placeholder: "Note", "aria-label": "Note", maxlength: 2000, autocomplete: "off" });
let unsent = null; // The entry whose note is being typed.
let timer;

function sendNote() {
  clearTimeout(timer);
  if (unsent) writeNote(unsent, note.value);
  unsent = null;
}

function verdictButton(verdict, label) {
  const isGiven = verdictOf(state.entry) === verdict;
  const attributes = { class: `plain ${verdict}`, "aria-pressed": isGiven, disabled: Boolean(state.entry.error), onclick: () => judge(isGiven ? "" : verdict) };
  return html("button", attributes, icon(verdict), label, html("kbd", {}, label[0]));
}

function showVerdict() {
  const { entry } = state;
  if (unsent && unsent !== entry) sendNote();
  Object.assign(byId("case-name"), { textContent: entry?.id ?? "", title: entry?.id ?? "" });
  byId("verdict").hidden = !entry;
  if (!entry) return;
  if (!canEdit()) return show(byId("verdict"), entry.note && html("span", { class: "note" }, entry.note), verdictOf(entry) && html("b", { class: verdictOf(entry) }, verdictOf(entry)));
  show(buttons, verdictButton("accepted", "Accept"), verdictButton("rejected", "Reject"));
  if (note.dataset.key !== entry.key || (!unsent && !state.pending)) note.value = entry.note ?? "";
  note.dataset.key = entry.key;
  note.disabled = Boolean(entry.error);
}

function showNotices() {
  const { entry, details } = state;
  const notices = [
    ...study.notices.map((text) => ["", text]),
    entry?.error && ["failed", `Failed: ${entry.error}`],
    entry?.reasons.length > 0 && ["flagged", `Needs review: ${entry.reasons.join("; ")}.`],
    entry?.isOutdated && ["flagged", `This case was ${entry.verdict}, but its result has changed since.`],
    ...(details?.notices ?? []),
  ];
  show(byId("notices"), notices.filter(Boolean).map(([kind, text]) => html("p", { class: `notice ${kind}` }, text)));
}

note.addEventListener("input", () => {
  unsent = state.entry;
  clearTimeout(timer);
  timer = setTimeout(sendNote, NOTE_PAUSE_MS);
});
note.addEventListener("blur", sendNote);
note.addEventListener("keydown", ({ key }) => key === "Enter" && note.blur());
addEventListener("pagehide", sendNote);
show(byId("verdict"), canEdit() && [note, buttons]);
const stepButton = (name, by) => html("button", { class: "tool", "aria-label": `The ${name} case`, onclick: () => step(by) }, icon(name));
show(byId("steps"), stepButton("previous", -1), stepButton("next", 1));
watch(["entry", "entries"], showVerdict);
watch(["entry", "entries", "details"], showNotices);
