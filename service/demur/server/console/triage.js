// Triage's call, in the decision and in the table.

import { el } from "./dom.js";
import { chance } from "./words.js";

/** The most pressing first. */
const CALLS = { urgent: "Urgent", unsure: "Unsure", clear: "Clear" };
const MEANINGS = {
  urgent: "A critical class is ruled in.",
  unsure: "A critical class is neither ruled in nor out.",
  clear: "A critical class is ruled out.",
};

const tag = (call) => el(`span.call.${call}`, CALLS[call]);

export function triageLine({ triage, ood, quality }) {
  if (!triage) return [];
  // The score of a foreign or spoilt image says nothing.
  const score = ood?.flag || quality?.flag ? "" : ` Its probability is ${chance(triage.score)}.`;
  return [el("p.triage", "Triage: ", tag(triage.call), `. ${MEANINGS[triage.call]}`, el("span.soft", score))];
}

export const TRIAGE_COLUMN = {
  title: "Triage",
  kind: ".triage",
  value: ({ answer }) => (answer?.triage ? 2 * Object.keys(CALLS).indexOf(answer.triage.call) - answer.triage.score : undefined),
  show: (_, { answer }) => tag(answer.triage.call),
};
