// The monitor's verdicts on the models whose cases the reviewer meets.
// It shows no counts and keeps to its own clock, or a change would give an audit case's guess away.

import { byId, el, setText } from "../dom.js";
import { isRefuted, listOf, readingsOf, warningOf } from "../monitor.js";
import { isRefusal, readMonitor } from "./api.js";

const EVERY_MS = 300_000;
const readings = new Map();

export function watchModelsOf(cases) {
  for (const { model } of cases) {
    if (readings.has(model)) continue;
    readings.set(model, []);
    read(model);
  }
}

async function read(model) {
  try {
    readings.set(model, readingsOf(await readMonitor(model)));
  } catch (error) {
    if (isRefusal(error)) readings.set(model, []); // It has no certificate, or is no longer served.
  }
  setTimeout(read, EVERY_MS, model);
  show();
}

function show() {
  const watched = [...readings].filter(([, each]) => each.length).reverse(); // The model met last leads.
  const fallen = watched.find(([, each]) => each.some(isRefuted));
  const warning = [...(fallen ? [fallen] : []), ...watched].map(([model, each]) => warningOf(model, each)).find(Boolean);
  setText(byId("refuted"), warning ?? "");
  byId("certificate").hidden = !watched.length;
  byId("certificate").textContent = fallen ? "Certificate refuted" : warning ? "Certificate in doubt" : "Certificate";
  byId("certificate").classList.toggle("refuted", Boolean(warning));
  byId("readings").replaceChildren(...watched.flatMap(([model, each]) => [el("h3", model), ...listOf(each)]));
}

byId("certificate").onclick = () => byId("monitor").showModal();
