// Codes and numbers in plain words.

export const ACTIONS = { error: "Error", refer: "Refer", retake: "Retake", accept: "Accept" };

const REASONS = {
  poor_quality: "poor picture",
  out_of_distribution: "unfamiliar",
  low_confidence: "unsure",
  critical_class_doubt: "may be critical",
  uncertified: "not certified",
};

// Reasons are an open set: one that is not known here is shown as its code.
export const shortReason = (code) => REASONS[code] ?? code;

export const count = (number) => number.toLocaleString("en");

/** "1 image", or "1,662 images". */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** What an accepted label is if it is an error. `within` is how many grades it may be off. */
export const wrongly = (within) => (within ? `more than ${counted(within, "grade")} off` : "misclassified");

/** A level that someone chose, such as a risk, with all its digits. */
export const level = (share) => `${Number((100 * share).toPrecision(6))}%`;

/** A probability, never rounded to certainty. */
export function chance(share) {
  if (share > 0.999) return ">99.9%";
  return share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

export function someOf(names, most = 12) {
  const more = names.length - most;
  return names.slice(0, most).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}
