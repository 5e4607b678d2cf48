// One move at a time, and none that was meant for the case before.

import { byId, setText } from "../dom.js";
import { isKeyRefused } from "./api.js";

/** A second tap comes sooner than this, and nobody reads a picture as fast. */
const GLANCE_MS = 500;
const SLOW_MS = 2000;
const SLOW = "The server is slow to answer. Please wait.";

let [isBusy, glance, note, trouble] = [false, null, "", ""];
let on;

/** `handlers` has `change()` and `keyRefused(error)`. */
export const listenToMoves = (handlers) => (on = handlers);

export const isMoving = () => isBusy;

export const isSettled = () => !isBusy && glance === null;

/** Start the time that a picture must be on the screen, with no press, before it can be labelled. */
export function unsettle() {
  clearTimeout(glance);
  glance = setTimeout(() => {
    glance = null;
    on.change();
  }, GLANCE_MS);
}

/** A note stays until the next. Trouble is said beside it, until a move succeeds. */
export function notify(text = note) {
  note = text;
  setText(byId("notice"), `${note} ${trouble}`.trim());
}

export async function run(move) {
  if (isBusy) return;
  isBusy = true;
  on.change();
  const slow = setTimeout(() => {
    trouble ||= SLOW;
    notify();
  }, SLOW_MS);
  try {
    await move();
    trouble = "";
  } catch (error) {
    trouble = isKeyRefused(error) ? "" : `${error.message} The page keeps trying.`;
    if (isKeyRefused(error)) on.keyRefused(error);
  } finally {
    clearTimeout(slow);
    isBusy = false;
    notify();
    on.change();
  }
}
