// Many images as a sortable table, the urgent and the doubtful ones first.

import { byId, el } from "./dom.js";
import { isUrgent, TRIAGE_COLUMN } from "./triage.js";
import { ACTIONS, chance, count, shortReason } from "./words.js";

const actionOf = ({ answer, error }) => (error ? "error" : answer?.decision.action);
const reasonsOf = ({ answer, error }) => error ?? answer?.decision.reasons.map(shortReason).join(", ");
const nats = (value) => value.toFixed(3);

const DECISION = {
  title: "Decision",
  // Urgent images lead. A selection score lies between 0 and 1, so it only orders those within an action.
  value: (item) => actionOf(item) && (isUrgent(item) ? 0 : 10) + 2 * Object.keys(ACTIONS).indexOf(actionOf(item)) + (item.answer?.selection.score ?? 0),
  show: (_, item) => el("span.badge", ACTIONS[actionOf(item)]),
};
const COLUMNS = [
  { title: "Image", value: ({ name }) => name },
  DECISION,
  TRIAGE_COLUMN,
  { title: "Site", value: ({ site }) => site, kind: ".site.whole" },
  { title: "Reason", value: reasonsOf, kind: ".detail" },
  { title: "Best guess", value: ({ answer }) => answer?.best_guess, kind: ".detail.whole" },
  { title: "Probability", value: ({ answer }) => answer?.confidence, show: chance, kind: ".detail.number" },
  { title: "Image's doubt", value: ({ answer }) => answer?.uncertainty?.aleatoric, show: nats, kind: ".detail.number.doubt" },
  { title: "Model's doubt", value: ({ answer }) => answer?.uncertainty?.epistemic, show: nats, kind: ".detail.number.doubt" },
];
const PAUSE_MS = 200;
const STEPS = { ArrowUp: -1, ArrowDown: 1, PageUp: -6, PageDown: 6, Home: -Infinity, End: Infinity };

const collator = new Intl.Collator("en", { numeric: true });
const scroller = byId("list").querySelector(".scroller");
const head = byId("list").querySelector("thead");
const body = byId("list").querySelector("tbody");

/** An answer changes only its own row. Rows are sorted once the last answer is in. */
export class Table {
  #column = DECISION;
  #direction = 1;
  #items = [];
  #rows = new WeakMap();
  #changed = new Set();
  #timer;
  #marked;
  #tabStop;
  #onChoose;

  constructor(onChoose) {
    this.#onChoose = onChoose;
    const heading = (column) => el("button", { onclick: () => this.#sortBy(column) }, column.title);
    head.append(el("tr", COLUMNS.map((each) => el(`th${each.kind ?? ""}`, { scope: "col" }, heading(each)))));
    body.onkeydown = (event) => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      const place = event.target.closest("tr").sectionRowIndex + STEPS[event.key];
      const row = body.rows[Math.max(0, Math.min(place, body.rows.length - 1))];
      row.click();
      row.querySelector("button").focus();
    };
  }

  /** Images with no value go last, whichever way the column is sorted. */
  get sorted() {
    const order = ([a], [b]) => {
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return this.#direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
    };
    return this.#items.map((item) => [this.#column.value(item), item]).sort(order).map(([, item]) => item);
  }

  show(items) {
    this.#items = items;
    this.#changed.clear();
    byId("list").hidden = items.length < 2;
    for (const item of items) this.#fill(item);
    this.#count();
    this.#arrange();
  }

  update(item) {
    if (!this.#rows.get(item)?.row.isConnected) return;
    this.#changed.add(item);
    this.#timer ??= setTimeout(() => this.#catchUp(), PAUSE_MS);
  }

  mark(item) {
    this.#marked?.removeAttribute("aria-current");
    this.#marked = this.#rows.get(item)?.row;
    this.#marked?.setAttribute("aria-current", "true");
    this.#moveTabStop();
  }

  #catchUp() {
    // A row that moves under a pressed button loses its click.
    if (body.matches(":active")) return void (this.#timer = setTimeout(() => this.#catchUp(), PAUSE_MS));
    this.#timer = undefined;
    for (const item of this.#changed) this.#fill(item);
    this.#changed.clear();
    this.#count();
    if (this.#items.every(actionOf)) this.#arrange();
  }

  #count() {
    const urgent = this.#items.filter(isUrgent).length;
    byId("tally").replaceChildren(tally(this.#items), ...(urgent ? ["; ", el("span.call.urgent", `${count(urgent)} urgent`)] : []));
    byId("export").disabled = !this.#items.every(actionOf);
    byId("retry").hidden = !this.#items.some(({ error }) => error);
  }

  #sortBy(column) {
    this.#direction = column === this.#column ? -this.#direction : 1;
    this.#column = column;
    this.#arrange();
    scroller.scrollTop = 0;
  }

  #arrange() {
    const order = this.#direction > 0 ? "ascending" : "descending";
    COLUMNS.forEach((each, i) => (head.rows[0].cells[i].ariaSort = each === this.#column ? order : null));
    const rows = this.sorted.map((item) => this.#rows.get(item).row);
    if (rows.length === body.rows.length && rows.every((row, i) => row === body.rows[i])) return;
    const focused = document.activeElement; // Moving a row takes the focus from it.
    body.replaceChildren(...rows);
    scroller.scrollTop = 0; // Or the rows that now lead would be out of sight.
    focused.focus({ preventScroll: true });
    this.#moveTabStop();
  }

  /** The rows are one stop for the Tab key, and the arrow keys move among them. */
  #moveTabStop() {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    this.#tabStop = (this.#marked?.isConnected ? this.#marked : body).querySelector("button");
    if (this.#tabStop) this.#tabStop.tabIndex = 0;
  }

  #fill(item) {
    if (!this.#rows.has(item)) this.#rows.set(item, { row: this.#newRow(item) });
    const entry = this.#rows.get(item);
    const outcome = item.answer ?? item.error;
    if (entry.outcome === outcome && entry.site === item.site) return;
    Object.assign(entry, { outcome, site: item.site });
    entry.row.classList.toggle("pressing", isUrgent(item));
    entry.row.dataset.action = actionOf(item) ?? "";
    COLUMNS.forEach(({ value, show }, index) => {
      if (!index) return;
      const [found, cell] = [value(item), entry.row.cells[index]];
      cell.replaceChildren(found === undefined ? "" : (show?.(found, item) ?? found));
      if (!show) cell.title = found ?? "";
    });
  }

  #newRow(item) {
    const onerror = ({ target }) => (target.style.visibility = "hidden");
    const picture = el("img", { loading: "lazy", decoding: "async", src: item.url, alt: "", onerror });
    const name = el("th", { scope: "row" }, el("button", { tabIndex: -1 }, picture, el("span", item.name)));
    const cells = COLUMNS.slice(1).map(({ kind = "" }) => el(`td${kind}`));
    return el("tr", { onclick: () => this.#onChoose(item) }, name, cells);
  }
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
