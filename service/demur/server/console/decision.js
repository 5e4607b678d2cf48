// The decision, in plain words.

import { byId, el } from "./dom.js";
import { ACTIONS, chance, longReason } from "./words.js";

const HEADLINES = { retake: "Take the picture again", refer: "A person should look" };

/** With neither an answer nor an error, the server is still being asked. */
export function showDecision({ answer, error }, model) {
  const action = error ? "error" : answer?.decision.action;
  byId("result").dataset.action = action ?? "";
  let lines = [];
  if (error) lines = [el("h2", "No answer"), el("p", error)];
  else if (answer) lines = answer.decision.abstain ? withheld(answer) : accepted(answer, model);
  byId("decision").replaceChildren(el("span.badge", ACTIONS[action] ?? "Working…"), ...lines);
}

function accepted({ label, confidence }, model) {
  const critical = model.critical.includes(label) ? " This is a critical class." : "";
  return [
    el("h2", label),
    el("p", `It passed every check, and the model is sure enough to answer.${critical}`),
    el("p.soft", `Probability ${chance(confidence)}.`),
  ];
}

function withheld({ decision, best_guess, confidence }) {
  return [
    el("h2", HEADLINES[decision.action]),
    ...decision.reasons.map((code) => el("p", longReason(code))),
    el("p.soft", `Best guess, not certified: ${best_guess} (${chance(confidence)}).`),
  ];
}
