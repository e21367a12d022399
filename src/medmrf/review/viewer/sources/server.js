// Cases from `medmrf review`. Only the planes on show travel, so a tunnel to another machine is quick too.
const TYPES = { uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array, float32: Float32Array };
const token = new URLSearchParams(location.search).get("token");

const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;

async function ask(path, query, body) {
  // With `keepalive`, a change still arrives if the tab closes just after it. Browsers allow that for small bodies.
  const text = JSON.stringify(body);
  const options = body && { method: "POST", body: text, keepalive: text.length < 30000, headers: { "Content-Type": "application/json" } };
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error("medmrf review does not answer. Start it again, and open the address that it prints.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { isConflict: response.status === 409 });
  return response;
}

const json = async (...request) => (await ask(...request)).json();

export const open = (entry, following) => json(`cases/${entry.key}`, { next: following?.key ?? "" });
export const thumbnail = async (entry) => address(`cases/${entry.key}/thumbnail`, { revision: entry.revision });
export const surfaces = (details) => json(`cases/${details.key}/surfaces`);
export const places = (details, structure) => json(`cases/${details.key}/places`, { structure });
export const changes = (since) => json("changes", { since });
export const suggestions = () => json("suggestions");
export const writeTrainingTable = () => json("training-table", {}, {});
export const judge = (entry, fields) => json(`cases/${entry.key}/verdict`, {}, { ...fields, revision: entry.revision });
export const correct = (entry, edit, cursor) => json(`cases/${entry.key}/corrections`, {}, { ...edit, cursor, revision: entry.revision });

export async function layer(details, view, index, name, channel) {
  const response = await ask(`cases/${details.key}/voxels`, { view, index, layer: name, channel });
  const [height, width, components = 1] = response.headers.get("X-Shape").split(" ").map(Number);
  return { width, height, components, values: new TYPES[response.headers.get("X-Type")](await response.arrayBuffer()) };
}

export async function marks(details, view, index) {
  // The answer to a correction brings the marks of the planes on show, which saves a round trip.
  const brought = details.marks?.[view];
  return brought?.index === index ? brought : json(`cases/${details.key}/marks`, { view, index });
}
