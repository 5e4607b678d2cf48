// Joins the session to the views.

import { describeServer, explain, listModels, listSamples, readSample, sitesOf, upscales, useKey } from "./api.js";
import { showNote, showTrouble } from "./banner.js";
import { downloadCsv } from "./csv.js";
import { showDecision } from "./decision.js";
import { byId, el } from "./dom.js";
import { showEvidence } from "./evidence.js";
import { showPromises, showRisks } from "./guarantee.js";
import { listenForFiles, markSample, mayBeAnImage, showSamples } from "./image_input.js";
import { clearMaps, showMaps } from "./maps.js";
import { isRefuted } from "./monitor.js";
import { listenToSliders, showPicture } from "./picture.js";
import { Session, toItem } from "./session.js";
import { Table } from "./table.js";
import { TRIAGE_BOUNDS } from "./triage.js";
import { Watch } from "./watch.js";
import { count, counted, someOf } from "./words.js";

const MOST_IMAGES = 2000;
// The codes that say something of the server, and nothing of one image.
const SERVER_FAULTS = ["unreachable", "version_mismatch", "unknown_model", "overloaded", "shutting_down", "decision_log_failed"];

const table = new Table(choose);
const watch = new Watch(showDecisionAndPromises);
const session = new Session({
  reply(item) {
    if (item.code !== "file_gone") showTrouble(SERVER_FAULTS.includes(item.code) ? item.error : "");
    if (item === session.shown) showCard();
    table.update(item);
  },
  silence: () => showTrouble("The server has not answered for some time. It may be busy, or it may have hung."),
  keyRefused: () => askForKey("The server no longer accepts the key. Your images are kept."),
});
const exported = new WeakSet();
let sampled = { model: null, items: [] };
let adding = Promise.resolve();
let hasReview = false;
/** The picture and the model's version that maps were last asked for. */
let mapped;
/** The site of new images. None is chosen for the user: another's threshold would void the certificate. */
let namedSite;

const siteOfNewImages = () => session.siteOf({ site: namedSite });

/** The promises are those of the image on show, which may be from another site than new ones. */
function showDecisionAndPromises() {
  const { shown, current, terms } = session;
  const site = shown ? session.siteOf(shown) : siteOfNewImages();
  const applies = ({ stratum }) => stratum === undefined || stratum === site || terms.model.strata === "label";
  const bounds = watch.readings.filter((each) => isRefuted(each) && applies(each)).map(({ bound }) => TRIAGE_BOUNDS.includes(bound));
  const inForce = { ...terms, site, refuted: { labels: bounds.includes(false), triage: bounds.includes(true) } };
  byId("file-name").textContent = current?.name;
  byId("file-site").textContent = site ? `From ${site}` : "No site";
  showDecision(shown ?? {}, inForce, current);
  if (!upscales(terms.model)) showPromises(inForce);
  watch.show(terms.risk);

  const siteless = siteOfNewImages() ? session.siteless.length : 0;
  byId("name-site").hidden = !siteless;
  byId("name-site").textContent = `Use it for the ${counted(siteless, "image")} with no site`;
}

/** Call it in the same turn as any change of the picture or the terms, so no frame mixes two. */
function showCard() {
  const { shown, terms } = session;
  byId("welcome").hidden = Boolean(shown);
  byId("result").hidden = byId("looked").hidden = byId("evidence").hidden = !shown;
  if (mapped?.shown !== shown || mapped?.version !== terms.model.version) clearMaps();
  showDecisionAndPromises();
  showEvidence(shown ?? {}, terms.model);
}

function askForMaps() {
  const { shown, terms } = session;
  mapped = { shown, version: terms.model.version };
  showMaps((signal) => explain(shown.file, terms, terms.model.classes[byId("mapped-class").selectedIndex - 1], signal));
}

function showAll() {
  table.show(session.listed);
  showCard();
}

function choose(item) {
  session.choose(item);
  markSample(sampled.items.findIndex(({ file }) => file === item?.file));
  if (item) showPicture(item);
  showCard();
  table.mark(item);
}

async function add(chosen, site) {
  const files = chosen.filter(mayBeAnImage);
  const leftOut = chosen.filter((file) => !mayBeAnImage(file)).map(({ name }) => name);
  const notes = leftOut.length ? [`Left out, as not images: ${someOf(leftOut, 3)}.`] : [];
  if (!files.length) return showNote(notes.join(" "));
  if (upscales(session.terms.model)) {
    showNote(files.length > 1 ? "Only the first image was enlarged. For many, use demur predict." : "");
    return choose(toItem(files[0]));
  }
  const tooMany = `The console holds ${count(MOST_IMAGES)} images at most. Clear the list, or use demur predict --csv.`;
  if (files.length > MOST_IMAGES) return showNote(tooMany);
  const items = await session.itemsFor(files);
  const listed = new Set(session.items);
  const [added, repeats] = [items.filter((item) => !listed.has(item)), items.filter((item) => listed.has(item))];
  if (listed.size + added.length > MOST_IMAGES) return showNote(tooMany);

  for (const item of added) item.site = site;
  session.add(added);
  // Choosing an image again is how a wrong site is put right.
  const moved = repeats.filter((item) => site && item.site !== site);
  if (moved.length || repeats.some((item) => item.error)) session.move(moved, site);
  if (moved.length) notes.push(`${counted(moved.length, "image")} in the list now ${moved.length > 1 ? "count" : "counts"} as from ${site}.`);
  else if (repeats.length) notes.push(`${count(repeats.length)} of these ${repeats.length > 1 ? "are" : "is"} in the list already.`);
  if (added.some(({ name, file }) => name !== file.name)) notes.push("Files with the same name are numbered. Drop their folders to see their paths.");
  showNote(notes.join(" "));
  table.show(session.listed);
  choose(added[0] ?? items[0]);
}

/** One choice of files at a time, so that a double click cannot list them twice. */
function addInTurn(files) {
  if (!files.length || byId("workspace").hidden) return;
  const site = siteOfNewImages();
  adding = adding.then(() => add(files, site)).catch(reportError);
}

/** One image makes no table, and is quickly chosen again. */
const hasUnsavedAnswers = () => session.items.length > 1 && session.items.some(({ answer }) => answer && !exported.has(answer));

function clear() {
  if (hasUnsavedAnswers() && !confirm("These answers have not been exported. Clear them?")) return;
  session.clear();
  showNote("");
  table.show([]);
  choose(null);
  byId("choose").focus();
}

function useModel(model) {
  const samples = model.name === sampled.model ? sampled.items : [];
  showSamples(samples, {
    onOne: ({ file, name, url }) => choose({ file, name, url, site: siteOfNewImages() }),
    onAll: () => addInTurn(samples.map(({ file }) => file)),
  });
  byId("about").textContent = upscales(model)
    ? `${model.name} enlarges images of up to ${count(model.max_pixels)} pixels ${model.scale} times.`
    : `${model.name} knows ${count(model.classes.length)} classes: ${someOf(model.classes)}.`;
  byId("identity").textContent = [model.name, `version ${model.version}`, model.runtime, model.device, model.precision].join(" · ");
  const sites = sitesOf(model);
  byId("site").replaceChildren(el("option", "Not named"), ...sites.map((name) => el("option", { selected: name === namedSite }, name)));
  byId("mapped-class").replaceChildren(...["the best guess", ...(model.classes ?? [])].map((name) => el("option", name)));
  document.body.dataset.task = model.task;
  document.body.classList.toggle("triaged", Boolean(model.triage));
  document.body.classList.toggle("sited", sites.length > 0);
  watch.follow(hasReview ? model : null);
  const useRisk = (risk) => {
    session.setTerms({ model, risk });
    showAll();
  };
  useRisk(upscales(model) ? undefined : showRisks(model, useRisk));
  choose(session.current); // A spoilt picture was made at the last model's size.
}

/** Read the models afresh, and ask again about what has no answer. The list and the choices stay. */
async function connect() {
  const [models, { model, files }, { review }] = await Promise.all([listModels(), listSamples(), describeServer()]);
  const named = (wanted) => models.find(({ name }) => name === wanted);
  if (named(model) && !sampled.model) {
    sampled = { model, items: (await Promise.all(files.map(readSample))).map(toItem) };
  }
  const first = named(session.terms.model?.name) ?? named(model) ?? models[0];
  const menu = byId("model");
  menu.replaceChildren(...models.map((each) => el("option", { selected: each === first }, each.name)));
  menu.onchange = () => useModel(models[menu.selectedIndex]);
  hasReview = review;
  showTrouble("");
  showNote("");
  byId("review").hidden = !review;
  byId("sign-in").hidden = true;
  byId("workspace").hidden = byId("model-choice").hidden = false;
  useModel(first);
}

function askForKey(reason) {
  showTrouble("");
  showNote(reason);
  if (byId("sign-in").hidden) byId("key").value = "";
  byId("sign-in").hidden = false;
  byId("workspace").hidden = byId("model-choice").hidden = true;
  byId("key").select();
}

async function tryToConnect() {
  session.pause(); // A hung server holds the connections that the browser allows.
  byId("reconnect").disabled = byId("retry").disabled = true;
  try {
    await connect();
  } catch (error) {
    if (error.cause === "unauthorized") return askForKey(byId("sign-in").hidden ? "" : "The server does not know that key.");
    showTrouble(error.message);
    if (byId("workspace").hidden) return;
    session.retry(); // Or no image would ever be sent again.
    showAll();
  } finally {
    byId("reconnect").disabled = byId("retry").disabled = false;
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  tryToConnect();
};
byId("reconnect").onclick = byId("retry").onclick = tryToConnect;
byId("site").onchange = ({ target }) => {
  namedSite = sitesOf(session.terms.model)[target.selectedIndex - 1];
  showDecisionAndPromises();
};
byId("name-site").onclick = () => {
  session.move(session.siteless, namedSite);
  showAll();
};
byId("export").onclick = () => {
  downloadCsv(table.sorted, session.terms.model);
  for (const { answer } of session.items) if (answer) exported.add(answer);
};
byId("clear").onclick = clear;
byId("explain").onclick = byId("mapped-class").onchange = askForMaps;
window.onbeforeunload = (event) => {
  if (hasUnsavedAnswers()) event.preventDefault();
};
listenForFiles(addInTurn);
listenToSliders(
  () => session.terms.model.preprocessing,
  (file) => {
    session.spoil(file);
    showCard();
  },
);
tryToConnect();
