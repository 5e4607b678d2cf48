// Joins the session to the views.

import { listModels, listSamples, readSample, upscales, useKey } from "./api.js";
import { downloadCsv } from "./csv.js";
import { showDecision } from "./decision.js";
import { byId, el } from "./dom.js";
import { showEvidence } from "./evidence.js";
import { showTerms } from "./guarantee.js";
import { listenForFiles, markSample, showSamples } from "./image_input.js";
import { listenToSliders, showPicture } from "./picture.js";
import { Session, toItem } from "./session.js";
import { Table } from "./table.js";
import { count, someOf } from "./words.js";

const MOST_IMAGES = 2000;
// The codes that say something of the server, and nothing of one image.
const SERVER_FAULTS = ["unreachable", "version_mismatch", "unknown_model", "overloaded", "shutting_down", "decision_log_failed"];
const SILENCE = "The server has not answered for some time. It may be busy, or it may have hung.";

const table = new Table(choose);
const session = new Session({
  reply(item) {
    if (SERVER_FAULTS.includes(item.code)) notify(item.error, { canRetry: true });
    else if (byId("notice").textContent === SILENCE) notify("");
    if (item === session.shown) showCard();
    table.update(item);
  },
  silence: () => notify(SILENCE, { canRetry: true }),
  keyRefused: () => askForKey("The server no longer accepts the key. Your images are kept."),
});
let sampled = { model: null, items: [] };
let adding = Promise.resolve();

function notify(text, { canRetry = false } = {}) {
  if (byId("notice").textContent !== text) byId("notice").textContent = text;
  byId("reconnect").hidden = !canRetry;
}

/** Call it in the same turn as any change of the picture or the terms, so no frame mixes two. */
function showCard() {
  const { shown, terms } = session;
  byId("welcome").hidden = Boolean(shown);
  byId("result").hidden = byId("evidence").hidden = !shown;
  showDecision(shown ?? {}, terms.model);
  showEvidence(shown ?? {}, terms.model);
}

function choose(item) {
  session.choose(item);
  markSample(sampled.items.findIndex(({ file }) => file === item?.file));
  if (item) showPicture(item);
  showCard();
  table.mark(item);
}

async function add(files) {
  if (!files.length || byId("workspace").hidden) return;
  if (upscales(session.terms.model)) {
    notify(files.length > 1 ? "Only the first image was enlarged. For many, use demur predict." : "");
    choose(toItem(files[0]));
    return;
  }
  const tooMany = `The console holds ${count(MOST_IMAGES)} images at most. Clear the list, or use demur predict --csv.`;
  if (files.length > MOST_IMAGES) return notify(tooMany);
  const items = await session.itemsFor(files);
  const listed = new Set(session.items);
  const added = items.filter((item) => !listed.has(item));
  if (listed.size + added.length > MOST_IMAGES) return notify(tooMany);
  const repeats = items.length - added.length;
  notify(repeats ? `${count(repeats)} of these ${repeats > 1 ? "are" : "is"} in the list already.` : "");
  session.add(added);
  if (items.some((item) => item.error)) session.retry();
  table.show(session.listed);
  choose(added[0] ?? items[0]);
}

/** One choice of files at a time, so that a double click cannot list them twice. */
const addInTurn = (files) => (adding = adding.then(() => add(files)).catch(reportError));

function clear() {
  session.clear();
  notify("");
  table.show([]);
  choose(null);
  byId("choose").focus();
}

function useModel(model) {
  const samples = model.name === sampled.model ? sampled.items : [];
  showSamples(samples, {
    onOne: ({ file, url }) => choose({ file, url }),
    onAll: () => addInTurn(samples.map(({ file }) => file)),
  });
  byId("about").textContent = upscales(model)
    ? `${model.name} enlarges images of up to ${count(model.max_pixels)} pixels ${model.scale} times.`
    : `${model.name} knows ${count(model.classes.length)} classes: ${someOf(model.classes)}.`;
  byId("identity").textContent = [model.name, `version ${model.version}`, model.runtime, model.device, model.precision].join(" · ");
  document.body.dataset.task = model.task;
  document.body.classList.toggle("triaged", Boolean(model.triage));
  const useTerms = (terms) => {
    session.setTerms({ model, ...terms });
    table.show(session.listed);
    showCard();
  };
  useTerms(upscales(model) ? {} : showTerms(model, useTerms));
  choose(session.current); // A spoilt picture was made at the last model's size.
}

/** Read the models afresh, and ask again about what has no answer. The list and the choices stay. */
async function connect() {
  const models = await listModels();
  const named = (wanted) => models.find(({ name }) => name === wanted);
  const { model, files } = await listSamples();
  if (named(model) && !sampled.model) {
    sampled = { model, items: (await Promise.all(files.map(readSample))).map(toItem) };
  }
  const first = named(session.terms.model?.name) ?? named(model) ?? models[0];
  const menu = byId("model");
  menu.replaceChildren(...models.map((each) => el("option", { selected: each === first }, each.name)));
  menu.onchange = () => useModel(models[menu.selectedIndex]);
  notify("");
  byId("sign-in").hidden = true;
  byId("workspace").hidden = byId("model-choice").hidden = false;
  useModel(first);
}

function askForKey(reason) {
  notify(reason);
  if (byId("sign-in").hidden) byId("key").value = "";
  byId("sign-in").hidden = false;
  byId("workspace").hidden = byId("model-choice").hidden = true;
  byId("key").select();
}

function tryToConnect() {
  connect().catch((error) => {
    if (error.cause !== "unauthorized") notify(error.message, { canRetry: true });
    else askForKey(byId("sign-in").hidden ? "" : "The server does not know that key.");
  });
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  tryToConnect();
};
byId("reconnect").onclick = byId("retry").onclick = () => {
  notify("");
  session.pause(); // A hung server holds the connections that the browser allows.
  tryToConnect();
};
byId("export").onclick = () => downloadCsv(table.sorted, session.terms.model);
byId("clear").onclick = clear;
listenForFiles(addInTurn);
listenToSliders(
  () => session.terms.model.preprocessing,
  (file) => {
    session.spoil(file);
    showCard();
  },
);
tryToConnect();
