// One case at a time: lease it, show it, label or skip it, and go on.

import { byId } from "../dom.js";
import { count } from "../words.js";
import { showAbout, showGuess } from "./about.js";
import { act, checkAccess, leaseNext, readPicture, useKey } from "./api.js";
import { classOfKey, keyOf, showChoices } from "./choices.js";
import { showPicture, showText, zoomBy } from "./viewer.js";

const POLL_MS = 2000;
const MOST_SKIPPED = 1000;
const ZOOM_STEP = 1.5;

let reviewer = "";
let current = null; // The leased case.
let isShown = false; // Whether its picture is on the screen. No label is taken until it is.
let needsPicture = false;
let isBusy = false;
let isOffline = false;
let [touched, renewed] = [0, 0];
let skipped = [];
const history = []; // What was done to each case: its `label`, or none for a skip.

const notify = (text) => (byId("notice").textContent = text);
const isKeyRefused = (error) => ["unauthorized", "review_key_needed"].includes(error.cause);

/** One move at a time. A press during another is dropped, as it was meant for the case before. */
async function run(move) {
  if (isBusy) return;
  byId("desk").ariaBusy = isBusy = true;
  try {
    await move();
  } catch (error) {
    if (isKeyRefused(error)) askForKey(error);
    else notify(`${error.message} The page keeps trying.`);
    isOffline = true;
  } finally {
    byId("desk").ariaBusy = isBusy = false;
    byId("undo").disabled = !history.length;
    byId("skip").disabled = !current;
    const labelled = history.filter(({ label }) => label).length;
    const waiting = current ? `${count(current.waiting)} waiting · ` : "";
    byId("progress").textContent = reviewer && `${waiting}${count(labelled)} labelled by ${reviewer}`;
  }
}

/** Resolves to `{ reply }`, or to null after saying that the server did not take it. */
async function tried(verb, leased, fields, outcome) {
  try {
    const reply = await act(verb, leased, fields);
    notify("");
    isOffline = false;
    return { reply };
  } catch (error) {
    if (isKeyRefused(error)) throw error;
    const isFinal = ["lease_lost", "image_gone"].includes(error.cause);
    notify(isFinal ? `${outcome} ${error.message}` : `${outcome} ${error.message} Try again.`);
    return isFinal ? { isLost: true } : null;
  }
}

function clear() {
  [current, isShown, needsPicture] = [null, false, false];
  showText("Loading…");
}

async function advance() {
  clear();
  await show(await leaseNext(skipped));
}

async function show(leased) {
  if (isOffline) notify("");
  isOffline = false;
  current = leased;
  renewed = touched = Date.now();
  byId("case").hidden = !leased;
  byId("empty").hidden = Boolean(leased);
  byId("unskip").hidden = !skipped.length;
  byId("unskip").textContent = `Go back to the ${count(skipped.length)} that you skipped`;
  if (!leased) return;
  byId("case").dataset.id = leased.id;
  showAbout(leased);
  showChoices(leased.classes, label);
  await loadPicture();
}

async function loadPicture() {
  needsPicture = true;
  try {
    await showPicture(await readPicture(current));
    isShown = true;
    if (isOffline) notify("");
    isOffline = false;
  } catch (error) {
    if (!error.cause || error.cause === "review_store_failed" || isKeyRefused(error)) throw error;
    showText(`${error.message} Skip this case.`);
  }
  needsPicture = false;
}

const label = (name) =>
  run(async () => {
    if (!isShown) return;
    const done = await tried("label", current, { label: name, reviewer }, "Your label was not saved.");
    if (!done) return;
    if (!done.isLost) history.push({ leased: current, label: name });
    byId("last").textContent = done.isLost ? "" : `Labelled as ${name}.`;
    await advance();
  });

const skip = () =>
  run(async () => {
    if (!current || !(await tried("release", current, {}, "The case was not handed back."))) return;
    skipped = [...skipped, current.id].slice(-MOST_SKIPPED);
    history.push({ leased: current });
    byId("last").textContent = "Skipped.";
    await advance();
  });

const undo = () =>
  run(async () => {
    const last = history.at(-1);
    const done = last && (await tried("undo", last.leased, { reviewer }, "That cannot be undone."));
    if (!done) return;
    history.pop();
    if (done.isLost) return;
    if (current && current.id !== last.leased.id) release();
    skipped = skipped.filter((id) => id !== last.leased.id);
    byId("last").textContent = last.label ? `Took back ${last.label}.` : "Took back the skip.";
    clear();
    await show(done.reply);
  });

/** If this is lost, the lease runs out by itself. */
const release = () => current && act("release", current).catch(() => {});

/** The lease is renewed only while someone is at the page, so that an abandoned case comes back. */
function poll() {
  if (byId("desk").hidden) return;
  if (!current) return run(advance);
  if (needsPicture) return run(loadPicture);
  if (touched > renewed && Date.now() - renewed > (1000 * current.lease_seconds) / 3) {
    renewed = Date.now();
    act("renew", current).catch(() => {}); // Labelling says so if the case was taken.
  }
}

function askForKey(error) {
  const wasAsked = !byId("key-field").hidden;
  notify(error.cause === "review_key_needed" ? error.message : wasAsked ? "The server does not know that key." : "");
  byId("key-field").hidden = byId("sign-in").hidden = false;
  byId("desk").hidden = true;
}

byId("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  try {
    await checkAccess();
  } catch (error) {
    return isKeyRefused(error) ? askForKey(error) : notify(error.message);
  }
  reviewer = byId("reviewer").value.trim();
  notify("");
  byId("sign-in").hidden = true;
  byId("desk").hidden = false;
  document.activeElement.blur();
  poll();
};

const MOVES = {
  u: undo,
  s: skip,
  g: () => current && showGuess(current),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  "/": () => byId("filter").focus(),
};
for (const [id, key] of Object.entries({ undo: "u", skip: "s", reveal: "g", "zoom-in": "+", "zoom-out": "-" })) {
  byId(id).onclick = MOVES[key];
}
byId("unskip").onclick = () => {
  skipped = [];
  poll();
};
document.onkeydown = (event) => {
  touched = Date.now();
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input");
  // A key that is held down would label case after case.
  if (isTaken || event.repeat || byId("desk").hidden) return;
  const key = keyOf(event);
  const name = classOfKey(key);
  if (name === undefined && !Object.hasOwn(MOVES, key)) return;
  event.preventDefault();
  if (name === undefined) MOVES[key]();
  else label(name);
};
document.onpointermove = document.onwheel = () => (touched = Date.now());
window.onpagehide = release;
setInterval(poll, POLL_MS);
checkAccess().catch((error) => (isKeyRefused(error) ? askForKey(error) : notify(error.message)));
