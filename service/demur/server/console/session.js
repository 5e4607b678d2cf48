// The images of one visit, and the requests for them. It touches no part of the page.

import { ask, upscales } from "./api.js";

const AT_ONCE = 4;

/** An image. `answer` or `error` is set once the server has replied. */
export const toItem = (file) => ({ file, url: URL.createObjectURL(file) });

export class Session {
  model;
  risk = null;
  items = [];
  /** The image on show: one of `items`, or a sample. */
  current = null;

  #round = new AbortController();
  #asked = new Set();
  #onReply;

  constructor(onReply) {
    this.#onReply = onReply;
  }

  /** Enlargements are large and make no table, so only the image on show is enlarged. */
  get listed() {
    return upscales(this.model) ? [] : this.items;
  }

  /** Forget every reply, because the model or the risk changed, and ask again. */
  restart() {
    this.#round.abort();
    this.#round = new AbortController();
    this.#asked.clear();
    for (const item of this.#all()) item.answer = item.error = undefined;
    this.advance();
  }

  /** Ask about the images that wait, a few at a time, the one on show first. */
  advance() {
    for (const item of this.#all()) {
      if (this.#asked.size >= AT_ONCE) return;
      if (!item.answer && !item.error && !this.#asked.has(item)) this.#resolve(item);
    }
  }

  ask(image) {
    return ask(this.model, image, { risk: this.risk, signal: this.#round.signal });
  }

  #all() {
    return [this.current, ...this.listed].filter(Boolean);
  }

  async #resolve(item) {
    const { signal } = this.#round;
    this.#asked.add(item);
    const reply = await this.ask(item.file);
    if (signal.aborted) return;
    this.#asked.delete(item);
    Object.assign(item, reply);
    this.advance();
    this.#onReply(item);
  }
}
