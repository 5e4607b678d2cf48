// A super-resolution model's answer: the enlarged picture beside its two maps.

import { el } from "./dom.js";
import { count } from "./words.js";

const MAPS = {
  aleatoric: ["Detail that is lost (aleatoric)", "The squared error to expect at each pixel, in 8-bit levels."],
  epistemic: ["The model's own doubt (epistemic)", "How far a nudge inside the model moves each pixel, in 8-bit levels."],
};

export function upscaledDecision({ scale, width, height, ood }) {
  const remark = ood.flag
    ? "It is unlike the images that the model knows, so do not trust the added detail."
    : "It is like the images that the model knows. The maps show where the added detail is a guess.";
  return {
    tone: ood.flag ? "refer" : "accept",
    badge: ood.flag ? "Unfamiliar" : "Familiar",
    lines: [
      el("h2", `Enlarged ${scale} times`),
      el("p", remark),
      el("p.soft", `${count(width)} × ${count(height)} pixels. No error rate is certified for an enlargement.`),
    ],
  };
}

export function upscaledCards(answer) {
  const source = (name) => `data:image/png;base64,${answer[name]}`;
  const maps = Object.entries(MAPS).map(([name, [title, meaning]]) => {
    const { low, high } = answer.map_scales[name];
    const ticks = [low, Math.sqrt(low * high), high].map((value) => el("span", rounded(value)));
    return el(
      "section.card",
      el("h2", title),
      el("img.enlarged.heat", { src: source(name), alt: `The ${name} map` }),
      el("div.ramp.heat"),
      el("div.ends", ticks),
      el("p.soft", `${meaning} The scale is logarithmic. Mean: ${rounded(answer[`${name}_mean`])}.`),
    );
  });
  const picture = el("img.enlarged", { src: source("image"), alt: "The enlarged picture" });
  const save = el("a", { href: picture.src, download: `${answer.model}.png` }, "Save as PNG");
  return [el("section.card", el("h2", "Enlarged"), picture, el("p", save)), ...maps];
}

const rounded = (value) => String(Number(value.toPrecision(3)));
