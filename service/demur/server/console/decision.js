// The decision, in plain words.

import { upscales } from "./api.js";
import { byId, el } from "./dom.js";
import { triageLine } from "./triage.js";
import { upscaledDecision } from "./upscaled.js";
import { ACTIONS, chance, longReason, shortReason } from "./words.js";

const HEADLINES = { retake: "Take the picture again", refer: "A person should look" };

export function showDecision(reply, model) {
  const { tone, badge = ACTIONS[tone], lines } = describe(reply, model);
  byId("result").dataset.action = tone;
  byId("decision").replaceChildren(el("span.badge", badge), ...lines);
}

function describe({ answer, error }, model) {
  if (error) return { tone: "error", lines: [el("h2", "No answer"), el("p", error)] };
  if (!answer) return { tone: "", badge: "Working…", lines: [el("p.soft", "Waiting for the server's answer.")] };
  if (upscales(model)) return upscaledDecision(answer);
  const { action, abstain } = answer.decision;
  return { tone: action, lines: [...(abstain ? withheld(answer, model) : accepted(answer, model)), ...triageLine(answer)] };
}

function accepted({ label, confidence }, model) {
  const critical = model.critical.includes(label) ? " This is a critical class." : "";
  return [
    el("h2", label),
    el("p", `The model is sure enough to answer.${critical}`),
    el("p.soft", `Probability ${chance(confidence)}.`),
  ];
}

function withheld({ decision, best_guess, confidence, ood }, { strata }) {
  const [first, ...others] = decision.reasons;
  const by = {
    out_of_distribution: ` The ${ood?.flag ? "novelty" : "picture"} check stopped it.`,
    uncertified: strata && ` Each ${strata} is certified apart.`,
  }[first] ?? "";
  const also = others.length ? ` Also: ${others.map(shortReason).join(", ")}.` : "";
  return [
    el("h2", HEADLINES[decision.action]),
    el("p", longReason(first) + by + also),
    el("p.soft", `Best guess, not certified: ${best_guess} (${chance(confidence)}).`),
  ];
}
