// The reviewer's latest labels, as the server has them, so that any slip can be mended.

import { byId, el } from "../dom.js";
import { when } from "./about.js";
import { listRecent, readPicture } from "./api.js";
import { breakable, NONE } from "./choices.js";

const CASES_SHOWN = 50;
const THUMBNAIL_SIDE = 240;
const [dialog, note, list] = ["recent", "recent-note", "recent-cases"].map(byId);
const cases = new WeakMap();
let drawing = Promise.resolve();
let round = 0;

/** The server draws one picture at a time, and the case on the desk must not wait behind these. */
const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
    observer.unobserve(target);
    drawing = drawing.then(() => draw(target)).catch(() => {}); // Opening the case says what is wrong.
  }
});

export async function showRecent(reviewer, onChoose) {
  const own = ++round;
  observer.disconnect();
  list.replaceChildren();
  note.textContent = "Loading…";
  dialog.showModal();
  const found = await listRecent(reviewer, CASES_SHOWN).catch((error) => error);
  if (own !== round) return;
  if (found instanceof Error) return void (note.textContent = found.message);
  note.textContent = found.length ? "The latest comes first. Choose one to look at it again, or to change its label." : "You have given no label under this name.";
  list.replaceChildren(...found.map((each) => entry(each, onChoose)));
}

function entry(labelled, onChoose) {
  const canvas = el("canvas", { width: THUMBNAIL_SIDE, height: THUMBNAIL_SIDE });
  cases.set(canvas, labelled);
  observer.observe(canvas);
  const onclick = () => {
    dialog.close();
    onChoose(labelled);
  };
  return el("li", el("button", { onclick }, canvas, el("bdi", labelled.classes.includes(labelled.label) ? breakable(labelled.label) : NONE), el("small.soft", when(labelled.labels.at(-1).time))));
}

async function draw(canvas) {
  if (!dialog.open || !canvas.isConnected) return;
  const picture = await createImageBitmap((await readPicture(cases.get(canvas))).png);
  const [width, height] = [picture.width, picture.height].map((side) => (side * THUMBNAIL_SIDE) / Math.max(picture.width, picture.height));
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(picture, (THUMBNAIL_SIDE - width) / 2, (THUMBNAIL_SIDE - height) / 2, width, height);
  picture.close();
}
