// One case at a time: lease it, show it, label or skip it, and go on.

import { byId, download, el } from "../dom.js";
import { clearMaps, showMaps } from "../maps.js";
import { count } from "../words.js";
import { showAbout, showGuess } from "./about.js";
import { act, checkAccess, explainCase, isKeyRefused, isRefusal, leaseNext, listRecent, readOriginal, readPicture, useKey } from "./api.js";
import { watchModelsOf } from "./certificate.js";
import { buttonOfKey, markChoice, showChoices } from "./choices.js";
import { keysOf } from "./keys.js";
import { isMoving, isSettled, listenToMoves, notify, run, unsettle } from "./pace.js";
import { showRecent } from "./recent.js";
import { offerOriginal, showPicture, showText, zoomBy } from "./viewer.js";

const POLL_MS = 2000;
const MOST_SKIPPED = 1000;
const ZOOM_STEP = 1.5;
/** After these, nothing more can be done with the case. */
const CASE_LOST = ["lease_lost", "unknown_case", "image_gone"];

let reviewer = "";
let current = null; // The case on the desk. One from the recent list has a label, and no lease.
let isShown = false; // Whether its picture is on the screen, or was saved. No label is taken before.
let needsPicture = false;
let unconfirmed = null; // Sends again a label or an undo that got no reply.
let justUndid = false;
let [touched, renewed] = [0, 0];
let skipped = [];
const history = []; // What was done to each case: its `label`, or none for a skip.

const say = (...words) => byId("last").replaceChildren(...words);
// The count outlasts a reload, since "0 labelled" would look like lost work.
const labelled = () => Number(sessionStorage.getItem(`labelled by ${reviewer}`));
const countLabels = (more) => sessionStorage.setItem(`labelled by ${reviewer}`, labelled() + more);
const canLabel = () => isShown && isSettled() && !unconfirmed;

function showState() {
  byId("desk").ariaBusy = !isSettled();
  byId("classes").ariaDisabled = !canLabel();
  // Not `disabled`, which would take the focus away.
  byId("undo").ariaDisabled = !history.length || Boolean(unconfirmed);
  byId("skip").ariaDisabled = !current;
  byId("open-recent").ariaDisabled = Boolean(unconfirmed);
  const waiting = current?.lease ? `${count(current.waiting)} waiting · ` : "";
  if (reviewer) byId("progress").replaceChildren(`${waiting}${count(labelled())} labelled by `, el("bdi", reviewer), " in this tab");
}

/**
 * Send a change until the server says what became of it. Meanwhile no other label is taken.
 * `then` gets the `reply`, or the `refusal` after the reviewer was told.
 */
async function change(send, { doubt, failure }, then, isRepeat = false) {
  let outcome;
  try {
    outcome = { reply: await send() };
    notify("");
  } catch (error) {
    if (!isRefusal(error) || isKeyRefused(error)) {
      unconfirmed = () => change(send, { doubt, failure }, then, true);
      notify(doubt);
      throw error;
    }
    outcome = { refusal: error };
    // An earlier attempt may have arrived.
    notify(`${isRepeat ? doubt : failure} ${error.message}`);
  }
  unconfirmed = null;
  await then(outcome);
}

function clear() {
  [current, isShown, needsPicture] = [null, false, false];
  showText("Loading…");
  clearMaps();
}

async function advance() {
  clear();
  await show(await leaseNext(skipped));
}

async function show(next) {
  current = next;
  renewed = touched = Date.now();
  // The button that comes in its place must not catch a second tap.
  if (!next && byId("empty").hidden) unsettle();
  byId("case").hidden = !next;
  byId("empty").hidden = Boolean(next);
  byId("unskip").hidden = !skipped.length;
  byId("unskip").textContent = `Go back to the ${count(skipped.length)} that you skipped`;
  if (!next) return;
  byId("case").dataset.id = next.id;
  watchModelsOf([next]);
  showAbout(next);
  showChoices(next.classes, label);
  markChoice(next.label);
  await loadPicture();
}

async function loadPicture() {
  needsPicture = true;
  try {
    await showPicture(await readPicture(current));
    isShown = true;
  } catch (error) {
    if (!isRefusal(error) || isKeyRefused(error)) throw error;
    const isLost = CASE_LOST.includes(error.cause);
    showText(`${error.message}${isLost && current.lease ? " Skip this case." : ""}`);
    if (!isLost) offerOriginal("To label it, look at it in another program.");
  }
  needsPicture = false;
  unsettle();
}

async function saveOriginal() {
  const saved = current;
  const { file, name } = await readOriginal(saved);
  download(file, name);
  isShown ||= saved === current;
  showState();
}

/** A press that comes too soon is dropped, and so is each that follows it as closely. */
function onceSettled(move) {
  if (isSettled()) return run(move);
  unsettle();
}

function label(name) {
  if (!isShown || unconfirmed) return;
  const [leased, fields] = [current, { label: name, reviewer }];
  const words = { doubt: `Your label “${name}” is not confirmed.`, failure: "Your label was not saved." };
  onceSettled(() => {
    justUndid = false;
    markChoice(name);
    say("Saving…");
    return change(() => act("label", leased, fields), words, async ({ refusal }) => {
      if (refusal) {
        say();
        return CASE_LOST.includes(refusal.cause) ? advance() : markChoice(leased.label);
      }
      if (leased.lease) countLabels(1);
      else history.length = 0; // A change ends the case's lease, which an earlier step may need.
      history.push({ leased, label: name });
      say(leased.lease ? "Labelled as " : "Changed to ", el("bdi", name), ".");
      await advance();
    });
  });
}

/** It needs no reply, so no case can hold the page. */
const skip = () =>
  current &&
  onceSettled(async () => {
    justUndid = false;
    notify(unconfirmed ? "That label may not have been saved. Recent cases lists it if it was." : "");
    unconfirmed = null;
    say(current.lease ? "Skipped." : "Kept the label.");
    if (current.lease) {
      skipped = [...skipped, current.id].slice(-MOST_SKIPPED);
      history.push({ leased: current });
    }
    await release();
    await advance();
  });

/** A slip can be taken back at once. Only a second undo has to wait. */
function undo() {
  const last = history.at(-1);
  if (!last || unconfirmed) return;
  const words = { doubt: "The undo is not confirmed.", failure: "That cannot be undone." };
  const { leased } = last;
  // A label that was changed goes back to what it was.
  const send = () => (leased.lease ? act("undo", leased, { reviewer }) : act("label", leased, { label: leased.label, reviewer }));
  (justUndid ? onceSettled : run)(() => {
    justUndid = true;
    return change(send, words, async ({ reply, refusal }) => {
      history.pop();
      if (refusal) return unsettle();
      if (current?.id !== reply.id) release();
      if (last.label && leased.lease) countLabels(-1);
      skipped = skipped.filter((id) => id !== reply.id);
      say("Took back ", el("bdi", last.label ?? "the skip"), ".");
      clear();
      await show(reply);
    });
  });
}

const mend = (chosen) =>
  run(async () => {
    release();
    notify("");
    say();
    clear();
    await show(chosen);
  });

/** If this is lost, the lease runs out by itself. */
const release = () => current?.lease && act("release", current).catch(() => {});

/** The lease is renewed only while someone is at the page, so that an abandoned case comes back. */
function poll() {
  if (byId("desk").hidden || byId("recent").open) return;
  if (unconfirmed) return run(unconfirmed);
  if (!current) return run(advance);
  if (needsPicture) return run(loadPicture);
  if (current.lease && touched > renewed && Date.now() - renewed > (1000 * current.lease_seconds) / 3) {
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

const explain = (error) => (isKeyRefused(error) ? askForKey(error) : notify(error.message));

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  run(() => signIn().catch(explain)).then(poll);
};

async function signIn() {
  const oldest = await checkAccess();
  reviewer = sessionStorage.reviewer = byId("reviewer").value.trim();
  notify("");
  byId("sign-in").hidden = true;
  byId("desk").hidden = false;
  document.activeElement.blur();
  // So that a refuted certificate shows even when no case waits.
  watchModelsOf(oldest);
  const earlier = labelled();
  const onRecent = (cases) => {
    watchModelsOf(cases);
    if (cases.length) return;
    countLabels(-earlier); // They were given to another store at this address.
    showState();
  };
  listRecent(reviewer, 1).then(onRecent, () => {});
}

async function showWhereItLooked(shown) {
  await showMaps((signal) => explainCase(shown, signal));
  const map = byId("maps").querySelector("img");
  await map?.decode().catch(() => {});
  map?.scrollIntoView({ block: "nearest" });
}

byId("undo").onclick = undo;
byId("skip").onclick = skip;
byId("reveal").onclick = () => current && showGuess(current);
byId("explain").onclick = () => current && showWhereItLooked(current);
byId("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
byId("open-recent").onclick = () => !unconfirmed && (!current || !isMoving()) && showRecent(reviewer, mend);
byId("save").onclick = () => saveOriginal().catch(explain);
byId("unskip").onclick = () =>
  onceSettled(() => {
    skipped = [];
    return advance();
  });
for (const dialog of document.querySelectorAll("dialog")) dialog.querySelector("button").onclick = () => dialog.close();

const ZOOM_BUTTONS = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out" };
document.onkeydown = (event) => {
  touched = Date.now();
  // A key that is held down would label, skip or undo case after case.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input") || document.querySelector("dialog[open]");
  if (isTaken || event.repeat || byId("desk").hidden) return;
  const keys = keysOf(event);
  const button = keys.map((key) => (key in ZOOM_BUTTONS ? byId(ZOOM_BUTTONS[key]) : buttonOfKey(key))).find(Boolean);
  if (!button && keys[0] !== "/") return;
  event.preventDefault();
  if (button) button.click();
  else byId("filter").focus();
};
document.onpointermove = document.onwheel = () => (touched = Date.now());
window.onpagehide = release;
window.onbeforeunload = (event) => {
  if (unconfirmed) event.preventDefault();
};
listenToMoves({ change: showState, keyRefused: askForKey });
byId("reviewer").value = sessionStorage.reviewer ?? "";
setInterval(poll, POLL_MS);
checkAccess().catch(explain);
