// The table as a file, in the columns of `demur predict --csv`.

import { download } from "./dom.js";

const COLUMNS = {
  action: (answer) => answer.decision.action,
  label: (answer) => answer.label,
  reasons: (answer) => answer.decision.reasons,
  best_guess: (answer) => answer.best_guess,
  confidence: (answer) => answer.confidence,
  prediction_set: (answer) => answer.prediction_set.labels,
  aleatoric: (answer) => answer.uncertainty?.aleatoric,
  epistemic: (answer) => answer.uncertainty?.epistemic,
  ood_score: (answer) => answer.ood?.score,
  ood_p_value: (answer) => answer.ood?.p_value,
  risk: (answer) => answer.guarantee?.risk,
  version: (answer) => answer.version,
};

const GRADE_COLUMNS = {
  grade_mean: (answer) => answer.grade.mean,
  grade_low: (answer) => answer.grade.low,
  grade_high: (answer) => answer.grade.high,
  within: (answer) => answer.guarantee?.within,
};

export function downloadCsv(items, model) {
  const columns = {
    ...COLUMNS,
    ...(model.triage && { triage: (answer) => answer.triage.call, triage_score: (answer) => answer.triage.score }),
    ...(model.strata && { stratum: (answer) => answer.guarantee?.stratum }),
    ...(model.grades.length && GRADE_COLUMNS),
  };
  const classes = model.grades.length ? model.grades : model.classes;
  const header = ["file", ...Object.keys(columns), "error", ...classes.map((name) => `p_${name}`)];
  const rows = items.map(({ name, answer, error }) => [
    name,
    ...Object.values(columns).map((read, index) => (answer ? read(answer) : index ? null : "error")),
    error,
    ...classes.map((each) => answer?.probabilities[each]),
  ]);
  const lines = [header, ...rows].map((row) => `${row.map(cell).join(",")}\n`);
  // Without a byte order mark, Excel garbles names that are not ASCII.
  download(new Blob(["\ufeff", ...lines], { type: "text/csv" }), `${model.name}-decisions.csv`);
}

/** Text that a spreadsheet would run as a formula gets a leading '. */
function cell(value) {
  if (Array.isArray(value)) return cell(value.join("|"));
  if (typeof value !== "string") return value ?? "";
  return `"${/^\s*[=+\-@]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}
