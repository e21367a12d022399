// What a user can do to cases, whether by pointer or by key.
import { toast } from "viewer/elements.js";
import { source } from "viewer/source.js";
import { canEdit, state, study, update, verdictOf } from "viewer/state.js";

const entries = new Map(study.cases.map((entry) => [entry.key, entry]));
// Verdicts move on to the next case, so their history belongs to the tab. The server keeps that of corrections.
const verdicts = { done: [], undone: [] };
let queue = Promise.resolve();
let opening = Promise.resolve();

export const entryOf = (key) => entries.get(key);

export async function choose(entry) {
  if (!entry) return update({ entry: null, details: null });
  update({ entry, details: null, firstPoint: null });
  history.replaceState(null, "", `#${entry.key}`);
  const following = state.listed[state.listed.indexOf(entry) + 1];
  const failure = (error) => ({ key: entry.key, notices: [["failed", error.message]] });
  // One case opens at a time, so those that a held key runs past are never read.
  opening = opening.then(() => entry === state.entry && source.open(entry, following).catch(failure));
  const details = await opening;
  if (!details || entry !== state.entry) return;
  const names = (details.structures ?? []).map(({ name }) => name);
  const structure = names.includes(state.structure) ? state.structure : (names[0] ?? null);
  const channel = details.firstChannel ?? (state.channel < (details.channels?.length ?? 1) ? state.channel : 0);
  receive(details.entry ? [details.entry] : []);
  update({ details, cursor: details.cursor ?? null, structure, channel, plane: details.mainPlane ?? 0 });
}

export function step(by) {
  const entry = state.listed[state.listed.indexOf(state.entry) + by];
  if (entry) choose(entry);
}

/** Take in entries as the server now has them. */
export function receive(changed) {
  for (const entry of changed) Object.assign(entries.get(entry.key) ?? {}, entry);
  if (changed.length) update({ entries: changed });
}

/** Send changes one at a time, in the order in which they were made. */
function send(entry, request) {
  update({ pending: state.pending + 1 });
  const answered = queue.then(request).then(
    (answer) => {
      receive([answer.entry]);
      if (answer.details?.key === state.details?.key && answer.details) update({ details: answer.details });
      return true;
    },
    (error) => {
      toast(`Not saved: ${error.message}`);
      if (error.isConflict) choose(entry);
      else if (state.details) update({ details: state.details });
      return false;
    },
  );
  queue = answered.finally(() => update({ pending: state.pending - 1 }));
  return answered;
}

function setVerdict(entry, verdict) {
  return send(entry, () => source.judge(entry, { verdict }));
}

/** Judge the case on show, and go on to the next that has no verdict. */
export function judge(verdict) {
  const { entry, details, listed } = state;
  if (!canEdit() || !details || entry.error || state.tab === "cohort") return;
  verdicts.done.push({ entry, before: verdictOf(entry), after: verdict });
  verdicts.undone = [];
  setVerdict(entry, verdict);
  const at = listed.indexOf(entry);
  const next = [...listed.slice(at + 1), ...listed.slice(0, Math.max(at, 0))].find((other) => !other.error && !verdictOf(other));
  if (verdict && next) choose(next);
}

export const writeNote = (entry, note) => send(entry, () => source.judge(entry, { note }));

export function correct(edit) {
  const { entry } = state;
  verdicts.done = [];
  verdicts.undone = [];
  return send(entry, () => source.correct(entry, edit, state.cursor));
}

function travel(from, to, verdictAt, action, isOffered) {
  const change = from.pop();
  if (change) {
    to.push(change);
    setVerdict(change.entry, change[verdictAt]);
    choose(change.entry);
  } else if (isOffered || state.pending) {
    const { entry } = state;
    send(entry, () => source.correct(entry, { tool: action }, state.cursor));
  }
}

export const canUndo = () => Boolean(verdicts.done.length || state.details?.canUndo);
export const canRedo = () => Boolean(verdicts.undone.length || state.details?.canRedo);
export const undo = () => travel(verdicts.done, verdicts.undone, "before", "undo", canUndo());
export const redo = () => travel(verdicts.undone, verdicts.done, "after", "redo", canRedo());
