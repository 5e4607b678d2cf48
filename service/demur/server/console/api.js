// The server's routes. Paths are relative, so that the console also works under a proxy's prefix.

const ATTEMPTS = 4;
const LISTING_TIMEOUT_MS = 8000;
let key = "";

export function useKey(text) {
  // A header holds bytes, and the server compares UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

export const listModels = async () => (await get("v1/models", "json")).models;

export const upscales = (model) => model.task === "upscale";

/** The sites that a request may name. */
export const sitesOf = (model) => (model.strata && model.strata !== "label" ? model.stratum_names : []);

export const describeServer = () => get("console/server.json", "json");

export const readMonitor = ({ name }, risk) => get(`v1/models/${encodeURIComponent(name)}/monitor${risk ? `?risk=${risk}` : ""}`, "json");

export const listSamples = () => get("console/samples.json", "json");

export const readSample = async (name) => new File([await get(`console/samples/${encodeURIComponent(name)}`, "blob")], name);

/** Resolves to `{ answer }`, or to `{ error, code }` with a sentence. `image` may be a promise. */
export async function ask(image, terms, signal) {
  const path = pathOf(upscales(terms.model) ? "upscale" : "predict", terms);
  const body = await image;
  try {
    return { answer: await send(path, "json", { method: "POST", body, signal }) };
  } catch ({ message, cause: code }) {
    if (code === "version_mismatch") return { error: "The server now has another version of this model.", code };
    // A browser reports a file that it cannot read as a fault of the network.
    if (code === "unreachable" && !signal.aborted && !(await isReadable(body))) {
      return { error: "The file has been moved, changed or deleted since it was chosen. Choose it again.", code: "file_gone" };
    }
    return { error: message, code };
  }
}

/** Without a `name`, the evidence is for the best guess. */
export const explain = async (image, terms, name, signal) =>
  send(pathOf("explain", terms, { overlays: true, ...(name && { class: name }) }), "json", { method: "POST", body: await image, signal });

function pathOf(route, { model, risk, site }, more) {
  // The version is pinned, or a restart could put one model's answers under another's guarantee.
  const query = new URLSearchParams({ version: model.version, ...(risk && { risk }), ...(site && { source: site }), ...more });
  return `v1/models/${encodeURIComponent(model.name)}/${route}?${query}`;
}

const isReadable = (file) => file.arrayBuffer().then(Boolean, () => false);

const get = (path, kind) => send(path, kind, { signal: AbortSignal.timeout(LISTING_TIMEOUT_MS) });

/** Resolves to the reply's `json` or `blob`. Throws an Error whose `cause` is the problem's code. */
async function send(path, kind, options, attempt = 1) {
  let response;
  try {
    // Sent even when empty: without it, the browser would ask for the key in a dialog of its own.
    response = await fetch(path, { ...options, headers: { "X-API-Key": key } });
    if (response.ok) return await response[kind]();
  } catch ({ name }) {
    const fault = name === "TimeoutError" ? "is not answering" : "cannot be reached";
    throw new Error(`The server ${fault}. Check that it is running.`, { cause: "unreachable" });
  }
  if (response.status === 503 && attempt < ATTEMPTS) {
    await new Promise((resume) => setTimeout(resume, 1000 * attempt));
    return send(path, kind, options, attempt + 1);
  }
  // What is not one of demur's problems comes from a proxy.
  const { detail = `The server answered with status ${response.status}.`, code } = await response.json().catch(() => ({}));
  throw new Error(detail, { cause: code ?? (response.status >= 500 ? "unreachable" : "refused") });
}
