// What reviewers' labels say of a certificate. Both pages show it.

import { el } from "./dom.js";
import { count, counted, level, someOf, wrongly } from "./words.js";

const BOUNDS = {
  critical_misses: "critical images are accepted as safe",
  triage_misses: "critical images are called clear",
  false_alarms: "non-critical images are called urgent",
};
const AMONG = { errors: "accepted image", critical_misses: "critical image", triage_misses: "critical image", false_alarms: "non-critical image" };
const VERDICTS = { watching: "Not settled yet", confirmed: "Confirmed", refuted: "Refuted" };

/** A reading for every bound: first of all the images, then of each `stratum`. */
export const readingsOf = ({ bounds, strata, within }) =>
  [[undefined, bounds], ...Object.entries(strata)].flatMap(([stratum, readings]) =>
    Object.entries(readings).map(([bound, reading]) => ({ ...reading, bound, stratum, within })),
  );

export const isRefuted = ({ verdict }) => verdict === "refuted";

// Bounds are an open set: one that is not known here is shown by its name.
const failures = (bound, within) => (bound === "errors" ? `accepted images are ${wrongly(within)}` : (BOUNDS[bound] ?? `images fail ${bound}`));

/** The sentences that a page leads with, or "" while all is well. */
export function warningOf(name, readings) {
  const refuted = readings.filter(isRefuted);
  if (!refuted.length) {
    return readings.some(({ alarm }) => alarm) ? `In the latest labels, ${name} is wrong far more often than certified.` : "";
  }
  const errorsFirst = refuted.map(({ bound }) => bound).sort((a, b) => (b === "errors") - (a === "errors"));
  const clauses = [...new Set(errorsFirst)].map((bound) => {
    const own = refuted.filter((each) => each.bound === bound);
    const strata = [...new Set(own.map(({ stratum }) => stratum))];
    const where = strata.includes(undefined) ? "" : ` (${someOf(strata, 3)})`;
    return `more than ${level(own[0].level)} of ${failures(bound, own[0].within)}${where}`;
  });
  return `The certificate of ${name} is refuted: ${clauses.join(", and ")}.`;
}

/** Strata that are in no trouble are folded away. Only with `counts` does it say how many failed. */
export function listOf(readings, { counts = false, open = false } = {}) {
  const list = (some) => el("ul.bounds", some.map((each) => entry(each, counts)));
  const isQuiet = (each) => each.stratum !== undefined && !isRefuted(each) && !each.alarm;
  const quiet = readings.filter(isQuiet);
  const folded = quiet.length ? [el("details", { open }, el("summary", `${count(quiet.length)} more, by site or label`), list(quiet))] : [];
  return [list(readings.filter((each) => !isQuiet(each))), ...folded];
}

function entry({ bound, within, stratum, verdict, level: certified, labels, errors, unlabelled, alarm }, counts) {
  const seen = labels ? `It happened to ${count(errors)} of ${counted(labels, AMONG[bound] ?? "image")} with an audit label.` : "No labelled image counts yet.";
  return el(
    "li",
    el("span", stratum !== undefined && el("strong", `${stratum}: `), `At most ${level(certified)} of ${failures(bound, within)}`),
    el(verdict === "refuted" ? "span.refuted" : "span", VERDICTS[verdict] ?? verdict),
    counts && el("small.soft", seen, unlabelled && ` ${count(unlabelled)} more ${unlabelled > 1 ? "have" : "has"} no label.`),
    alarm && verdict !== "refuted" && el("small.refuted", "In the latest labels, this happens far more often."),
  );
}
