// Many images as a sortable table, the doubtful ones first.

import { byId, el } from "./dom.js";
import { ACTIONS, chance, count, shortReason } from "./words.js";

const actionOf = ({ answer, error }) => (error ? "error" : answer?.decision.action);
const reasonsOf = ({ answer, error }) => error ?? answer?.decision.reasons.map(shortReason).join(", ");
const nats = (value) => value.toFixed(3);

const DECISION = {
  title: "Decision",
  // A selection score lies between 0 and 1, so it only orders the images within an action.
  value: (item) => actionOf(item) && 2 * Object.keys(ACTIONS).indexOf(actionOf(item)) + (item.answer?.selection.score ?? 0),
  show: (_, item) => el("span.badge", ACTIONS[actionOf(item)]),
};
const COLUMNS = [
  { title: "Image", value: ({ file }) => file.name },
  DECISION,
  { title: "Reason", value: reasonsOf },
  { title: "Best guess", value: ({ answer }) => answer?.best_guess },
  { title: "Probability", value: ({ answer }) => answer?.confidence, show: chance, kind: ".number" },
  { title: "Aleatoric", value: ({ answer }) => answer?.uncertainty?.aleatoric, show: nats, kind: ".number" },
  { title: "Epistemic", value: ({ answer }) => answer?.uncertainty?.epistemic, show: nats, kind: ".number" },
];

const collator = new Intl.Collator("en", { numeric: true });
const head = byId("list").querySelector("thead");
const body = byId("list").querySelector("tbody");

export class Table {
  #column = DECISION;
  #direction = 1;
  #items = [];
  #rows = new WeakMap();
  #onChoose;

  constructor(onChoose) {
    this.#onChoose = onChoose;
    const heading = (column) => el("button", { onclick: () => this.#sortBy(column) }, column.title);
    head.append(el("tr", COLUMNS.map((each) => el(`th${each.kind ?? ""}`, { scope: "col" }, heading(each)))));
  }

  /** Images with no value go last, whichever way the column is sorted. */
  get sorted() {
    return this.#items.toSorted((first, second) => {
      const [a, b] = [first, second].map(this.#column.value);
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return this.#direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
    });
  }

  show(items, current) {
    this.#items = items;
    byId("list").hidden = items.length < 2;
    byId("tally").textContent = tally(items);
    byId("export").disabled = !items.every(actionOf);
    for (const item of items) this.#update(item).ariaCurrent = item === current;
    this.#arrange();
  }

  #sortBy(column) {
    this.#direction = column === this.#column ? -this.#direction : 1;
    this.#column = column;
    this.#arrange();
  }

  #arrange() {
    const order = this.#direction > 0 ? "ascending" : "descending";
    COLUMNS.forEach((each, i) => (head.rows[0].cells[i].ariaSort = each === this.#column ? order : null));
    const focused = document.activeElement; // Moving a row takes the focus from it.
    body.replaceChildren(...this.sorted.map((item) => this.#rows.get(item).row));
    focused.focus({ preventScroll: true });
  }

  #update(item) {
    if (!this.#rows.has(item)) {
      const onerror = ({ target }) => (target.style.visibility = "hidden");
      const picture = el("img", { loading: "lazy", src: item.url, alt: "", onerror });
      const name = el("th", { scope: "row", title: item.file.name }, el("button", picture, item.file.name));
      this.#rows.set(item, { row: el("tr", { onclick: () => this.#onChoose(item) }, name), outcome: null });
    }
    const entry = this.#rows.get(item);
    const outcome = item.answer ?? item.error;
    if (entry.outcome !== outcome) {
      entry.outcome = outcome;
      entry.row.dataset.action = actionOf(item) ?? "";
      for (const old of entry.row.querySelectorAll("td")) old.remove();
      entry.row.append(...COLUMNS.slice(1).map((column) => cell(column, item)));
    }
    return entry.row;
  }
}

function cell({ value, show = String, kind = "" }, item) {
  const found = value(item);
  return el(`td${kind}`, found !== undefined && show(found, item));
}

function tally(items) {
  const actions = items.map(actionOf);
  const words = [["refer", "referred"], ["retake", "to retake"], ["accept", "accepted"], ["error", "failed"], [undefined, "waiting"]];
  const parts = words.flatMap(([action, word]) => {
    const number = actions.filter((each) => each === action).length;
    return number ? `${count(number)} ${word}` : [];
  });
  return `${count(items.length)} images: ${parts.join(", ")}`;
}
