// The server's routes. Paths are relative, so that the console also works under a proxy's prefix.

const ATTEMPTS = 4;
let key = "";

export function useKey(text) {
  // A header holds bytes, and the server compares UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

export const listModels = async () => (await call("v1/models")).models;

export const upscales = (model) => model.task === "upscale";

export const listSamples = () => call("console/samples.json");

export async function readSample(name) {
  const response = await send(`console/samples/${encodeURIComponent(name)}`);
  return new File([await response.blob()], name);
}

/** Resolves to `{ answer }`, or to `{ error }` with a sentence. */
export async function ask(model, image, { risk, signal }) {
  // The version is pinned, or a restart could put one model's answers under another's guarantee.
  const query = new URLSearchParams({ version: model.version, ...(risk && { risk }) });
  const route = upscales(model) ? "upscale" : "predict";
  const path = `v1/models/${encodeURIComponent(model.name)}/${route}?${query}`;
  try {
    return { answer: await call(path, { method: "POST", body: image, signal }) };
  } catch (error) {
    const replaced = "The server now has another version of this model. Reload the page.";
    return { error: error.cause === "version_mismatch" ? replaced : error.message };
  }
}

const call = async (path, options) => (await send(path, options)).json();

/** Throws an Error whose `cause` is the problem's code. */
async function send(path, options = {}, attempt = 1) {
  // Sent even when empty: without it, the browser would ask for the key in a dialog of its own.
  const response = await fetch(path, { ...options, headers: { "X-API-Key": key } }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then reload the page.");
  });
  if (response.ok) return response;
  if (response.status === 503 && attempt < ATTEMPTS) {
    await new Promise((resume) => setTimeout(resume, 1000 * attempt));
    return send(path, options, attempt + 1);
  }
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The server answered with status ${response.status}.`;
  throw new Error(detail, { cause: problem.code });
}
