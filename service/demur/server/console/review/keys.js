// Which key does what. A key that a class's name suggests never gives another class.

const DIGITS = [..."1234567890"];
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"];
const OWN = { undo: "u", skip: "s", reveal: "g", other: "o" };
const SIGNS = ["+", "=", "-", "/"];

const shifted = (letter) => `⇧${letter}`;

/** The digit or letter that tells a class from its like, as in "CIN2", "3 severe" or "type B". */
function suggestedKey(name) {
  const [numbers, letters] = [name.match(/\d+/g), name.match(/(?<=^|[\s_])[a-z](?=$|[\s_+-]+$|[\s_])/gi)];
  if (numbers) return numbers.length === 1 && numbers[0].length === 1 ? numbers[0] : undefined;
  return letters?.length === 1 ? letters[0].toLowerCase() : undefined;
}

/** Returns a key for each of `names`, while keys last, and the page's `own` keys by their job. */
export function assignKeys(names) {
  const suggested = names.map(suggestedKey);
  const own = Object.fromEntries(Object.entries(OWN).map(([job, key]) => [job, suggested.includes(key) ? shifted(key) : key]));
  const digits = names.some((name) => /\d/.test(name)) ? [] : DIGITS;
  const letters = LETTERS.filter((key) => !suggested.includes(key) && !Object.values(OWN).includes(key));
  const free = [...digits, ...letters, ...letters.map(shifted)];
  const isOwnKey = (key) => key && suggested.indexOf(key) === suggested.lastIndexOf(key);
  return { keys: suggested.map((key) => (isOwnKey(key) ? key : free.shift())), own };
}

/**
 * The keys that a press may mean, the likeliest first. Shift is read from the event, so that Caps
 * Lock cannot turn one class into another. Where a layout is not Latin, the key's place counts.
 */
export function keysOf({ key, code, shiftKey }) {
  const typed = key.toLowerCase();
  if (SIGNS.includes(typed) || DIGITS.includes(typed)) return [typed];
  const place = /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase();
  if (DIGITS.includes(place)) return shiftKey ? [] : [place];
  if (!LETTERS.includes(typed) && code === "Slash") return ["/"];
  const letter = LETTERS.includes(typed) ? typed : /[^\x00-\x7f]/.test(typed) && place;
  return letter ? [...(shiftKey ? [shifted(letter)] : []), letter] : [];
}
