// The classes, each with its key.

import { byId, el } from "../dom.js";
import { assignKeys } from "./keys.js";

export const NONE = "None of these";
const OTHER = "other";
const MOST_IN_ONE_COLUMN = 9;
const MOST_WITHOUT_A_FILTER = 12;
const [box, filter] = [byId("classes"), byId("filter")];

let [choices, shownClasses] = [[], ""];
let pageKeys = assignKeys([]).own;

/** The button that has this key: a class's, or one of the page's own. */
export function buttonOfKey(key) {
  const job = ["undo", "skip", "reveal"].find((each) => pageKeys[each] === key);
  return job ? byId(job) : choices.find((each) => each.key === key)?.button;
}

/** The server reads "other" as a class of the model's that is so named, in whatever letter case. */
const otherAmong = (classes) => classes.find((name) => name === OTHER) ?? classes.find((name) => name.trim().toLowerCase() === OTHER);

export function showChoices(classes, onChoose) {
  // The same buttons stay from case to case, and so does the focus.
  if (shownClasses !== JSON.stringify(classes)) build(classes, onChoose);
  shownClasses = JSON.stringify(classes);
  closeFilter();
}

export function markChoice(chosen) {
  for (const { name, button } of choices) button.ariaCurrent = name === chosen;
}

/** A long name may break after an underscore, rather than inside a word. */
export const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, el("wbr")]);

function build(classes, onChoose) {
  const other = otherAmong(classes);
  const names = classes.filter((name) => name !== other);
  const { keys, own } = assignKeys(names);
  const choice = (name, key, text = name) => {
    const button = el("button", { onclick: () => onChoose(name) }, key && el("kbd", key.toUpperCase()), el("bdi", breakable(text)));
    return { name, key, button };
  };
  choices = [...names.map((name, index) => choice(name, keys[index])), choice(other ?? OTHER, own.other, other ?? NONE)];
  pageKeys = own;
  for (const job of ["undo", "skip", "reveal"]) byId(job).firstChild.textContent = own[job].toUpperCase();
  box.replaceChildren(...choices.map(({ button }) => button));
  box.style.setProperty("--longest", `${Math.max(...choices.map(({ button }) => button.lastChild.textContent.length))}ch`);
  byId("case").classList.toggle("many", choices.length > MOST_IN_ONE_COLUMN);
  filter.hidden = names.length <= MOST_WITHOUT_A_FILTER;
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const { name, button } of choices) button.hidden = ![name, button.lastChild.textContent].some((text) => text.toLowerCase().includes(wanted));
  byId("no-match").hidden = choices.some(({ button }) => !button.hidden);
}

function closeFilter() {
  filter.value = "";
  filter.blur();
  applyFilter();
}

filter.oninput = applyFilter;
filter.onkeydown = ({ key, repeat, isComposing }) => {
  if (repeat || isComposing) return;
  const shown = choices.filter(({ button }) => !button.hidden);
  const chosen = shown.length === 1 ? shown[0] : shown.find(({ name }) => name === filter.value.trim());
  if (key === "Enter") chosen?.button.click();
  if (key === "Escape") closeFilter();
};
