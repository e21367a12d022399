// Starts the page. Each imported module draws its own part whenever the state changes.
import "viewer/cases/cohort.js";
import "viewer/cases/gallery.js";
import "viewer/cases/list.js";
import "viewer/keys.js";
import "viewer/panels/display.js";
import "viewer/panels/facts.js";
import "viewer/panels/header.js";
import "viewer/panels/structures.js";
import "viewer/panels/toolbar.js";
import "viewer/panels/verdict.js";
import "viewer/stage/stage.js";
import { choose, entryOf } from "viewer/actions.js";
import { filtered } from "viewer/cases/filters.js";
import { followServer } from "viewer/sources/following.js";
import { state, study, update, verdictOf } from "viewer/state.js";

update({ tab: "case", listed: filtered() });
const unjudged = state.listed.find((entry) => !verdictOf(entry));
choose(entryOf(location.hash.slice(1)) ?? unjudged ?? state.listed[0]);
if (study.isLive) followServer();
