// The review routes. Paths are relative, so that the page also works under a proxy's prefix.

const PATIENCE_MS = 15_000;
const PATIENCE_FOR_A_PICTURE_MS = 70_000;
let key = "";
let unanswered = null; // The lease that was asked for, until a reply comes.

export function useKey(text) {
  // A header holds bytes, and the server compares UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

export const isKeyRefused = (error) => ["unauthorized", "review_key_needed"].includes(error.cause);

/** Whether the server has said no. Otherwise it may have done what was asked, or do so next time. */
export const isRefusal = ({ status }) => status >= 400 && status < 500 && ![408, 429].includes(status);

/** Resolves to the oldest case, in a list. It fails if the key is not a reviewer's. */
export const checkAccess = async () => (await send("review/cases?limit=1")).body.cases;

export const listRecent = async (reviewer, limit) => (await send(`review/recent?${new URLSearchParams({ reviewer, limit })}`)).body.cases;

export const readMonitor = async (model) => (await send(`models/${encodeURIComponent(model)}/monitor`)).body;

/** Resolves to a leased case, or to null if none is free. After a lost reply, it gets that reply's case. */
export async function leaseNext(skip) {
  unanswered ??= Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const leased = await post("next", { skip, lease: unanswered });
  unanswered = null;
  return leased;
}

/** `verb` is label, undo, renew or release. Each is safe to send twice. */
export const act = (verb, { id, lease }, fields) => post(`cases/${id}/${verb}`, { lease, ...fields });

/** Resolves to the `png` to show, the width and height of the `whole` picture, and whether it `isEnhanced`. */
export async function readPicture({ id }) {
  const { body, headers } = await sendForFile(`review/cases/${id}/preview`);
  return { png: body, whole: headers.get("X-Whole-Size")?.split("x").map(Number), isEnhanced: headers.has("X-Enhanced") };
}

/** Resolves to the `file` as it was sent, and a `name` for it. */
export async function readOriginal({ id }) {
  const { body, headers } = await sendForFile(`review/cases/${id}/image`);
  return { file: body, name: headers.get("Content-Disposition").split('"')[1] };
}

export const explainCase = async ({ id }, stop) =>
  (await send(`review/cases/${id}/explain`, { method: "POST", patience: PATIENCE_FOR_A_PICTURE_MS, stop })).body;

const sendForFile = (path) => send(path, { kind: "blob", patience: PATIENCE_FOR_A_PICTURE_MS });

// keepalive lets a release leave with a closing tab.
const post = async (path, body) => (await send(`review/${path}`, { method: "POST", body: JSON.stringify(body), keepalive: true })).body;

/** Throws an Error whose `cause` is the problem's code. It has a `status` if the server answered. */
async function send(path, { kind = "json", patience = PATIENCE_MS, stop, ...options } = {}) {
  let response;
  const signal = AbortSignal.any([AbortSignal.timeout(patience), stop].filter(Boolean));
  try {
    response = await fetch(`v1/${path}`, { ...options, headers: { "X-API-Key": key }, signal });
    if (response.ok) return { body: response.status === 204 ? null : await response[kind](), headers: response.headers };
  } catch {
    throw new Error(`The server ${signal.aborted ? "is not answering" : "cannot be reached"}.`);
  }
  const { status } = response;
  const { detail = `The server answered ${status}.`, code } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(IN_A_REVIEWER_S_WORDS[code] ?? detail, { cause: code }), { status });
}

const IN_A_REVIEWER_S_WORDS = {
  unknown_case: "The server no longer has that case.",
  lease_lost: "Another reviewer has taken that case.",
  review_store_failed: "The server cannot reach its store of cases.",
};
