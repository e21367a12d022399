// Where cases come from: the local server, or the report's own file. Both answer the same calls.
import * as file from "viewer/sources/file.js";
import * as server from "viewer/sources/server.js";
import { study } from "viewer/state.js";

// Where a case's image cannot be found, the server sends the stored pictures that a report holds.
const either = (call) => (details, ...rest) => (details.isStored ? file : server)[call](details, ...rest);

export const source = study.isLive ? { ...server, layer: either("layer"), marks: either("marks") } : file;
