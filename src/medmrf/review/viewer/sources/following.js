// Keeps a tab up to date with the server: what has been written, and what another tab has changed.
import { choose, entryOf, receive } from "viewer/actions.js";
import { changes } from "viewer/sources/server.js";
import { state, study, update, watch } from "viewer/state.js";

const IDLE_MS = 2000;
const WRITING_MS = 150;
let since = study.clock;
let ownChanges = 0;
let timer;

async function poll() {
  let delay = IDLE_MS;
  try {
    const asked = ownChanges;
    const answer = await changes(since);
    // An answer that crossed one of this tab's own changes is already old.
    if (state.pending || asked !== ownChanges) return schedule(WRITING_MS);
    since = answer.clock;
    take(answer.entries);
    const saving = answer.error ? `Not written: ${answer.error}` : answer.isWriting ? "Saving…" : ownChanges ? "Saved" : "";
    if (saving !== state.saving) update({ saving });
    if (answer.isWriting) delay = WRITING_MS;
  } catch {
    update({ saving: "Not connected" });
  }
  schedule(delay);
}

function take(entries) {
  const own = entries.find(({ key }) => entryOf(key) === state.entry);
  const isOtherResult = own && state.details && own.revision !== state.entry.revision;
  receive(entries);
  if (isOtherResult) choose(state.entry);
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(poll, delay);
}

export function followServer() {
  watch(["pending"], () => {
    ownChanges++;
    update({ saving: state.pending ? "Working…" : "Saving…" });
    schedule(WRITING_MS);
  });
  schedule(IDLE_MS);
}
