// The images of one visit, and the requests for them. It touches no part of the page.

import { ask, sitesOf, upscales } from "./api.js";

const AT_ONCE = 4;
const PATIENCE_MS = 5000;

/**
 * An image, with the `site` that it is from, if one was named.
 * Once the server has replied, it has an `answer`, or an `error` and its `code`.
 */
export const toItem = (file) => ({ file, name: file.name, url: URL.createObjectURL(file) });

export class Session {
  /** What every image is asked under: `model` and `risk`. */
  terms = {};
  items = [];
  /** The chosen image: one of `items`, or a sample. */
  current = null;

  #spoilt = null;
  /** Each request that is under way, by its item. */
  #requests = new Map();
  #waiting = new Set();
  #isPaused = false;
  #silence;
  #on;

  /** `on` has `reply(item)`, `silence()` and `keyRefused()`. */
  constructor(on) {
    this.#on = on;
  }

  /** The pixels on show. An answer lives on its own item, so it cannot pass for another's. */
  get shown() {
    return this.#spoilt ?? this.current;
  }

  /** Enlargements are large and make no table, so only the image on show is enlarged. */
  get listed() {
    return upscales(this.terms.model) ? [] : this.items;
  }

  /** The images that have no site which the model knows. */
  get siteless() {
    return [...new Set([this.current, ...this.items])].filter((item) => item && !this.siteOf(item));
  }

  siteOf({ site }) {
    return sitesOf(this.terms.model).includes(site) ? site : undefined;
  }

  /** Returns each file's item. A file that is listed already keeps the one it has. */
  async itemsFor(files) {
    const key = ({ name, size }) => `${size} ${name}`;
    const alike = Map.groupBy(this.items, ({ file }) => key(file));
    const twinOf = async (file) => {
      for (const item of alike.get(key(file)) ?? []) if (await haveSameBytes(file, item.file)) return item;
    };
    const found = [];
    for (const file of files) found.push((await twinOf(file)) ?? toItem(file));
    return found;
  }

  /** A browser does not tell a chosen file's folder, so one whose name is taken gets a number. */
  add(items) {
    const taken = new Set(this.items.map(({ name }) => name));
    for (const item of items) {
      for (let number = 2; taken.has(item.name); number++) item.name = `${item.file.name} (${number})`;
      taken.add(item.name);
      this.#waiting.add(item);
    }
    this.items.push(...items);
  }

  /** An image's site changes in no other way. */
  move(items, site) {
    const spoilt = this.#spoilt && items.includes(this.current) ? [this.#spoilt] : [];
    for (const item of [...items, ...spoilt]) Object.assign(item, { site, answer: undefined });
    this.retry();
  }

  clear() {
    for (const { url } of this.items.splice(0)) URL.revokeObjectURL(url);
    this.current = this.#spoilt = null;
    this.retry();
  }

  choose(item) {
    this.current = item;
    this.spoil(null);
  }

  /** Show `file`, or the promise of one, in place of the chosen image. null restores that. */
  spoil(file) {
    this.#drop(this.#spoilt);
    this.#spoilt = file && { file, site: this.current.site };
    this.#advance();
  }

  /** If the terms differ from those in force, forget every reply and ask again. */
  setTerms(terms) {
    const key = ({ model, risk }) => JSON.stringify([model?.name, model?.version, risk]);
    if (key(terms) !== key(this.terms)) for (const item of this.#all()) item.answer = undefined;
    this.terms = terms;
    this.retry();
  }

  /** Give up the requests that are under way, and make no more until `retry`. */
  pause() {
    for (const item of [...this.#requests.keys()]) this.#drop(item);
    this.#isPaused = true;
  }

  /** Ask again about every image that has no answer. */
  retry() {
    this.pause();
    for (const item of this.#all()) item.error = item.code = undefined;
    this.#waiting = new Set(this.listed);
    this.#isPaused = false;
    this.#advance();
  }

  #all() {
    return [this.#spoilt, this.current, ...this.items].filter(Boolean);
  }

  /** The image on show never waits its turn. The others go a few at a time. */
  #advance() {
    if (this.#isPaused) return;
    if (this.shown) this.#resolve(this.shown);
    for (const item of this.#waiting) {
      if (this.#requests.size >= AT_ONCE) break;
      this.#waiting.delete(item);
      this.#resolve(item);
    }
  }

  async #resolve(item) {
    if (item.answer || item.error || this.#requests.has(item)) return;
    const request = new AbortController();
    this.#requests.set(item, request);
    this.#silence ??= setTimeout(this.#on.silence, PATIENCE_MS);
    const reply = await ask(item.file, { ...this.terms, site: this.siteOf(item) }, request.signal);
    if (request.signal.aborted) return;
    this.#requests.delete(item);
    this.#resetSilence();
    if (reply.code === "unauthorized") {
      this.pause();
      this.#on.keyRefused();
      return;
    }
    Object.assign(item, reply);
    this.#advance();
    this.#on.reply(item);
  }

  #drop(item) {
    this.#requests.get(item)?.abort();
    if (this.#requests.delete(item) && !this.#requests.size) this.#resetSilence();
  }

  #resetSilence() {
    clearTimeout(this.#silence);
    this.#silence = this.#requests.size ? setTimeout(this.#on.silence, PATIENCE_MS) : undefined;
  }
}

async function haveSameBytes(...files) {
  try {
    const [first, second] = await Promise.all(files.map(async (file) => new Uint8Array(await file.arrayBuffer())));
    return first.every((byte, at) => byte === second[at]);
  } catch {
    return false; // One of them has moved or changed since it was chosen.
  }
}
