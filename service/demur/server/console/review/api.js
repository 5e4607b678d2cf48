// The review routes. Paths are relative, so that the page also works under a proxy's prefix.

const PATIENCE_MS = 70_000;
let key = "";

export function useKey(text) {
  // A header holds bytes, and the server compares UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

export const checkAccess = () => send("cases?limit=1");

/** Resolves to a leased case, or to null if none is free. */
export const leaseNext = (skip) => post("next", { skip });

/** `verb` is label, undo, renew or release. */
export const act = (verb, { id, lease }, fields) => post(`cases/${id}/${verb}`, { lease, ...fields });

export const readPicture = async ({ id }) => (await send(`cases/${id}/preview`)).blob();

async function post(path, body) {
  // keepalive lets a release leave with a closing tab.
  const response = await send(path, { method: "POST", body: JSON.stringify(body), keepalive: true });
  return response.status === 204 ? null : response.json();
}

/** Throws an Error whose `cause` is the problem's code. */
async function send(path, options) {
  const request = { ...options, headers: { "X-API-Key": key }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`v1/review/${path}`, request).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { detail = `The server answered ${response.status}.`, code } = await response.json().catch(() => ({}));
  throw new Error(detail, { cause: code });
}
