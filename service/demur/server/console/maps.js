// Where the model looked, on request. The server lays each map over the picture that it decoded.

import { byId, el } from "./dom.js";
import { chance } from "./words.js";

let request;

/** Call it whenever the picture changes, so that no map passes for another's. */
export function clearMaps() {
  request?.abort();
  byId("maps").replaceChildren();
}

/** `explain(signal)` resolves to an Explanation with overlays. */
export async function showMaps(explain) {
  clearMaps();
  const { signal } = (request = new AbortController());
  byId("maps").append(el("p.soft", "Working…"));
  const parts = await explain(signal).then(figures, ({ message }) => [el("p", `No maps. ${message}`)]);
  if (!signal.aborted) byId("maps").replaceChildren(...parts);
}

function figures({ answer, evidence_for: name, overlays, box }) {
  const figure = (png, title, meaning) =>
    el("div", el("img", { src: `data:image/png;base64,${png}`, alt: title }), el("p", el("strong", `${title}.`), ` ${meaning}`));
  const caution = name === answer.best_guess ? "" : ` Its probability is ${chance(answer.probabilities[name])}, and an absent class has a peak too.`;
  const isCropped = String(box) !== "0,0,1,1";
  return [
    figure(overlays.evidence, `Evidence for ${name}`, `The yellower a part, the more it speaks for this class when it is shown alone.${caution}`),
    overlays.unfamiliar && figure(overlays.unfamiliar, "Unfamiliar", "The yellower a part, the more familiar the picture looks once it is covered. A picture that is foreign as a whole may have no such part."),
    el("p.soft", "A map is coarse, and shows what moves the model. It does not show that the answer is right, or that the rest is normal. The line marks the top quarter of the scale.", isCropped && " The margin that has no tint was not shown to the model."),
  ].filter(Boolean);
}
