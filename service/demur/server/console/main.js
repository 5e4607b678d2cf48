// Joins the session to the views.

import { listModels, listSamples, readSample, upscales, useKey } from "./api.js";
import { downloadCsv } from "./csv.js";
import { showDecision } from "./decision.js";
import { byId, el } from "./dom.js";
import { showEvidence } from "./evidence.js";
import { showRisks } from "./guarantee.js";
import { listenForFiles, markSample, showSamples } from "./image_input.js";
import { applySliders, listenToSliders, showPicture } from "./picture.js";
import { Session, toItem } from "./session.js";
import { Table } from "./table.js";
import { count, someOf } from "./words.js";

const MOST_IMAGES = 2000;
const TABLE_PAUSE_MS = 200;

const table = new Table(choose);
const session = new Session((item) => {
  if (item === session.current) showCurrent();
  showTable();
});
let sampled = { model: null, items: [] };

const notify = (text) => (byId("notice").textContent = text);

/** One run of `work` at a time. Calls that come meanwhile become one more run. */
function coalesced(work) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

const showTable = coalesced(async () => {
  table.show(session.listed, session.current);
  await new Promise((resume) => setTimeout(resume, TABLE_PAUSE_MS));
});

const showCurrent = coalesced(async () => {
  const { current, model, risk } = session;
  byId("welcome").hidden = Boolean(current);
  byId("result").hidden = byId("evidence").hidden = !current;
  const spoilt = current && (await applySliders(model.preprocessing));
  const reply = spoilt ? await session.ask(spoilt) : (current ?? {});
  if (current !== session.current || model !== session.model || risk !== session.risk) return;
  showDecision(reply, model);
  showEvidence(reply, model);
});

function choose(item) {
  session.current = item;
  markSample(sampled.items.findIndex(({ file }) => file === item?.file));
  if (item) showPicture(item);
  session.advance();
  showAll();
}

function showAll() {
  showCurrent();
  showTable();
}

function add(files) {
  if (!files.length || !session.model) return;
  if (upscales(session.model)) {
    notify(files.length > 1 ? "Only the first image was enlarged. For many, use demur predict." : "");
    choose(toItem(files[0]));
    return;
  }
  if (session.items.length + files.length > MOST_IMAGES) {
    notify(`The console holds ${count(MOST_IMAGES)} images at most. Clear the list, or use demur predict --csv.`);
    return;
  }
  notify("");
  const added = files.map(toItem);
  session.items.push(...added);
  choose(added[0]);
}

function clear() {
  for (const { url } of session.items.splice(0)) URL.revokeObjectURL(url);
  choose(null);
  byId("choose").focus();
}

function useModel(model) {
  const useRisk = (risk) => {
    session.risk = risk;
    session.restart();
    showAll();
  };
  const samples = model.name === sampled.model ? sampled.items : [];
  const isListed = ({ file }) => session.items.some((item) => item.file === file);
  showSamples(samples, {
    onOne: ({ file, url }) => choose({ file, url }),
    onAll: () => add(samples.filter((item) => !isListed(item)).map(({ file }) => file)),
  });
  byId("about").textContent = upscales(model)
    ? `${model.name} enlarges images of up to ${count(model.max_pixels)} pixels ${model.scale} times.`
    : `${model.name} knows ${count(model.classes.length)} classes: ${someOf(model.classes)}.`;
  byId("identity").textContent = [model.name, `version ${model.version}`, model.runtime, model.device, model.precision].join(" · ");
  session.model = model;
  document.body.dataset.task = model.task;
  byId("evidence").replaceChildren();
  if (session.current) showPicture(session.current);
  useRisk(upscales(model) ? null : showRisks(model, useRisk));
}

async function connect() {
  const models = await listModels();
  const { model, files } = await listSamples();
  const first = models.find(({ name }) => name === model) ?? models[0];
  if (first.name === model) {
    sampled = { model, items: (await Promise.all(files.map(readSample))).map(toItem) };
  }
  const menu = byId("model");
  menu.replaceChildren(...models.map((each) => el("option", { selected: each === first }, each.name)));
  menu.onchange = () => useModel(models[menu.selectedIndex]);
  useModel(first);
  notify("");
  byId("sign-in").hidden = true;
  byId("workspace").hidden = byId("model-choice").hidden = false;
}

function showFailure(error) {
  if (error.cause !== "unauthorized") return notify(error.message);
  if (!byId("sign-in").hidden) notify("The server does not know that key.");
  byId("sign-in").hidden = false;
  byId("key").select();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  connect().catch(showFailure);
};
byId("export").onclick = () => downloadCsv(table.sorted, session.model);
byId("clear").onclick = clear;
listenForFiles(add);
listenToSliders(showCurrent);
connect().catch(showFailure);
