// Triage's call, in the decision and in the table.

import { el } from "./dom.js";
import { chance, someOf } from "./words.js";

/** The most pressing first. */
const CALLS = { urgent: "Urgent", unsure: "Unsure", clear: "Clear" };
const MEANINGS = {
  urgent: "A person should look at it first.",
  unsure: "A critical class is neither ruled in nor out, so a person should look.",
  clear: "It does not look like a critical class.",
};

export const TRIAGE_BOUNDS = ["triage_misses", "false_alarms"];

export const isUrgent = ({ answer }) => answer?.triage?.call === "urgent";

const tag = (call) => el(`span.call.${call}`, CALLS[call]);

/** With one side not certified, unsure is all that is left for that side's images. */
function meaningOf(call, { triage_misses, false_alarms }) {
  if (call !== "unsure" || (triage_misses && false_alarms)) return MEANINGS[call];
  const [never, lacking] = triage_misses ? ["urgent", "non-critical"] : ["clear", "critical"];
  return `It is not certified to call any image ${never}, since calibration had too few ${lacking} ones. A person should look.`;
}

export function triageLines({ triage, ood, quality }, { model, site, refuted }) {
  if (!triage) return [];
  const { call, score, guarantee } = triage;
  const line = (...words) => el("p.triage", guarantee.stratum ? `Triage at ${guarantee.stratum}: ` : "Triage: ", tag(call), ". ", words);
  if (!Object.keys(guarantee.bounds).length) {
    return [line(model.triage.strata && !site ? "It makes no call without a site." : "It is not certified, so it makes no call.")];
  }
  const meaning = refuted.triage && call === "clear" ? el("span.refuted", "Do not rely on this: its certificate is refuted.") : meaningOf(call, guarantee.bounds);
  // The score of a foreign or spoilt image says nothing.
  if (ood?.flag || quality?.flag) return [line(meaning)];
  return [line(meaning), el("p.soft", `Probability of a critical class (${someOf(model.critical, 3)}): ${chance(score)}.`)];
}

export const TRIAGE_COLUMN = {
  title: "Triage",
  kind: ".triage",
  value: ({ answer }) => (answer?.triage ? 2 * Object.keys(CALLS).indexOf(answer.triage.call) - answer.triage.score : undefined),
  show: (_, { answer }) => tag(answer.triage.call),
};
