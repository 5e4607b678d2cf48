// The classes, each with its key.

import { byId, el } from "../dom.js";

const OTHER = "other";
const LETTERS = [..."abcdefhijklmnpqrtvwxyz"]; // G, O, S and U are the page's own.
const KEYS = [..."1234567890", ...LETTERS, ...LETTERS.map((letter) => `⇧${letter}`)];
const MOST_WITHOUT_A_FILTER = 12;

let choices = [];

/** Shift is read from the event, so that Caps Lock cannot turn one class into another. */
export function keyOf(event) {
  const key = event.key.toLowerCase();
  return event.shiftKey && LETTERS.includes(key) ? `⇧${key}` : key;
}

export const classOfKey = (key) => choices.find((each) => each.key === key)?.name;

export function showChoices(classes, onChoose) {
  const names = classes.filter((name) => name !== OTHER);
  // A class named 7 or b has that key.
  const free = KEYS.filter((key) => !names.includes(key));
  const keyed = names.map((name) => ({ name, key: KEYS.includes(name) ? name : free.shift() }));
  choices = [...keyed, { name: OTHER, key: "o" }].map(({ name, key }) => {
    const button = el("button", { onclick: () => onChoose(name) }, key && el("kbd", key.toUpperCase()), name);
    return { name, key, button };
  });
  byId("classes").replaceChildren(...choices.map(({ button }) => button));
  Object.assign(byId("filter"), { value: "", hidden: names.length <= MOST_WITHOUT_A_FILTER }).blur();
}

byId("filter").oninput = ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  for (const { name, button } of choices) button.hidden = !name.toLowerCase().includes(wanted);
};
byId("filter").onkeydown = ({ key, target }) => {
  const shown = choices.filter(({ button }) => !button.hidden);
  const chosen = shown.length === 1 ? shown[0] : shown.find(({ name }) => name === target.value.trim());
  if (key === "Enter") chosen?.button.click();
  if (key === "Escape") target.blur();
};
