// Keeps the live monitor's readings of the model on show, at every risk that the console offers.

import { readMonitor, upscales } from "./api.js";
import { byId, el, setText } from "./dom.js";
import { offeredBy } from "./guarantee.js";
import { isRefuted, listOf, readingsOf, warningOf } from "./monitor.js";

const EVERY_MS = 30_000;

export class Watch {
  #model;
  #byRisk = new Map();
  #isStale = false;
  #round = 0;
  #timer;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** One that is refuted at any risk casts doubt on the others, which may have no labels at all. */
  get readings() {
    return [...this.#byRisk.values()].flat();
  }

  /** `model` is null if the server has no review, and so no monitor. */
  follow(model) {
    if (model?.name !== this.#model?.name || model?.version !== this.#model?.version) {
      [this.#byRisk, this.#isStale] = [new Map(), false];
    }
    this.#model = model;
    clearTimeout(this.#timer);
    this.#round++;
    if (model && !upscales(model)) this.#read(model, this.#round);
  }

  show(risk) {
    const warning = warningOf(this.#model?.name, this.readings);
    const hasFallen = this.readings.some(isRefuted);
    setText(byId("refuted"), hasFallen ? `${warning} Do not rely on its answers until it is certified again.` : warning);
    document.body.classList.toggle("fallen", hasFallen);
    byId("refuted").hidden = !warning;

    const box = byId("readings");
    const list = this.#byRisk.has(risk) ? listOf(this.#byRisk.get(risk), { counts: true, open: Boolean(box.querySelector("[open]")) }) : [];
    const stale = this.#isStale ? [el("p.soft", "The monitor cannot be read just now, so this may be out of date.")] : [];
    const fresh = el("div", list, stale);
    if (!fresh.isEqualNode(box.firstChild)) box.replaceChildren(fresh);
    byId("monitor").hidden = !fresh.hasChildNodes();
  }

  async #read(model, round) {
    let isStale = false;
    const offered = offeredBy(model).map(({ risk }) => risk);
    // Triage is monitored even where the model's own risk has no certificate.
    const alone = model.triage && !offered.some((risk) => risk <= model.risk) ? [undefined] : [];
    for (const risk of [...alone, ...offered]) {
      const monitor = await readMonitor(model, risk).catch((error) => ({ error }));
      if (round !== this.#round) return;
      if (monitor.version === model.version) this.#byRisk.set(risk, readingsOf(monitor));
      else if (monitor.error?.cause !== "risk_not_certified") isStale = true;
      if (isStale) break;
    }
    this.#isStale = isStale;
    this.#timer = setTimeout(() => this.follow(model), EVERY_MS);
    this.#onChange();
  }
}
