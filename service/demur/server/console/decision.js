// The decision, in plain words.

import { upscales } from "./api.js";
import { byId, el } from "./dom.js";
import { triageLines } from "./triage.js";
import { upscaledDecision } from "./upscaled.js";
import { ACTIONS, chance, shortReason } from "./words.js";

const HEADLINES = { retake: "Take the picture again", refer: "A person should look" };
let lastChosen;

/** `terms` are as in `showPromises`. `chosen` is the image, before any spoiling. */
export function showDecision(reply, terms, chosen) {
  const { tone, badge = ACTIONS[tone], lines } = describe(reply, terms);
  const [box, fresh] = [byId("decision"), el("div", el("span.badge", badge), lines)];
  // For one image the box never shrinks, or a slider or a risk would move from under a finger.
  const room = chosen === lastChosen ? box.getBoundingClientRect().height : 0;
  lastChosen = chosen;
  box.style.setProperty("--room", `${room}px`);
  byId("result").dataset.action = tone;
  if (!fresh.isEqualNode(box.firstChild)) box.replaceChildren(fresh);
}

function describe({ answer, error }, terms) {
  if (error) return { tone: "error", lines: [el("h2", "No answer"), el("p", error)] };
  if (!answer) return { tone: "", badge: "Working…", lines: [el("p.soft", "Waiting for the server's answer.")] };
  if (upscales(terms.model)) return upscaledDecision(answer);
  const { action, abstain } = answer.decision;
  const lines = [...(abstain ? withheld : accepted)(answer, terms), ...triageLines(answer, terms)];
  if (!abstain && terms.refuted.labels) return { tone: "error", badge: "Accept, but refuted", lines };
  return { tone: action, lines };
}

function accepted({ label, confidence, grade, probabilities }, { model, refuted }) {
  const critical = model.critical.includes(label) && " This is a critical class.";
  const trust = refuted.labels ? "Do not rely on this answer: the model's certificate is refuted." : "The model is sure enough to answer.";
  return [el("h2", label), el("p", trust, critical, model.within > 0 && range(label, grade, probabilities, model)), el("p.soft", `Probability of ${label}: ${chance(confidence)}.`)];
}

function range(label, { low, high }, probabilities, { grades, critical }) {
  const close = grades.slice(grades.indexOf(low), grades.indexOf(high) + 1);
  const mayBeCritical = !critical.includes(label) && close.some((name) => critical.includes(name));
  const together = chance(close.reduce((sum, name) => sum + probabilities[name], 0));
  return ` Read it as a grade from ${low} to ${high}${mayBeCritical ? ", which includes a critical one" : ""}. The probability of that range is ${together}.`;
}

function withheld({ decision, best_guess, why, confidence }, { model: { strata }, site }) {
  const [first, ...others] = decision.reasons;
  const apart = strata === "label" ? " Each label is certified apart." : ` Each site is certified apart${site ? "" : ", and this image has none"}.`;
  const also = others.length ? ` Also: ${others.map(shortReason).join(", ")}.` : "";
  return [
    el("h2", HEADLINES[decision.action]),
    el("p", why[0], first === "uncertified" && strata && apart, also),
    el("p.soft", `Best guess, not certified: ${best_guess} (${chance(confidence)}).`),
  ];
}
