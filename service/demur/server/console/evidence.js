// The numbers behind a decision.

import { upscales } from "./api.js";
import { byId, el, gauge } from "./dom.js";
import { upscaledCards } from "./upscaled.js";
import { chance, count, level, someOf } from "./words.js";

const CLASSES_SHOWN = 4;
// The C_k bars' shortest scale, in nats: slight doubt should look slight.
const LEAST_FULL_C = 0.05;
const opened = new Set();

export function showEvidence({ answer, error }, model) {
  const evidence = byId("evidence");
  for (const { id, open } of evidence.querySelectorAll("details")) opened[open ? "add" : "delete"](id);
  // The last image's cards go at once. Their room stays until the reply, so the page does not jump.
  evidence.ariaBusy = !answer && !error;
  evidence.style.minHeight = answer || error ? "" : `${evidence.offsetHeight}px`;
  if (!answer) return evidence.replaceChildren();
  if (upscales(model)) return evidence.replaceChildren(...upscaledCards(answer));
  evidence.replaceChildren(
    ...(answer.why.length > 1 ? [el("section.card.wide", el("h2", "The other reasons"), answer.why.slice(1).map((each) => el("p", each)))] : []),
    card("Probabilities", probabilities(answer, model)),
    card("Where the doubt comes from", answer.uncertainty && split(answer.uncertainty, model)),
    card("The model's doubt, by class", answer.uncertainty?.per_class && perClass(answer.uncertainty, model)),
    card("Among known images", (answer.ood || answer.quality) && familiarity(answer, model)),
    folded("json", "The answer as JSON", el("pre.card", { tabIndex: 0 }, JSON.stringify(answer, null, 2))),
  );
  for (const each of evidence.querySelectorAll("details")) each.open = opened.has(each.id);
}

function card(title, content) {
  return el("section.card", el("h2", title), content ?? el("p.soft", "This model does not measure it."));
}

const folded = (id, title, content) => el("details", { id }, el("summary", title), content);

function bar(name, text, share, { critical = false } = {}) {
  const kind = critical ? "div.bar.critical" : "div.bar";
  return el(kind, el("span.name", name), el("span", text), gauge("div.track", share));
}

/** A bar for each class, largest first. The small ones are folded away, unless they are critical. A few grades all show, in their order. */
function classBars(id, values, model, { text, full }) {
  const [shown, rest] = [[], []];
  const isScale = model.grades.length > 0 && values.length <= 2 * CLASSES_SHOWN;
  const place = ([name, value]) => (isScale ? model.grades.indexOf(name) : -value);
  values.toSorted((a, b) => place(a) - place(b)).forEach(([name, value], rank) => {
    const critical = model.critical.includes(name);
    const stays = isScale || rank < CLASSES_SHOWN || (critical && shown.length < 2 * CLASSES_SHOWN);
    (stays ? shown : rest).push(bar(name, text(value, name), value / full, { critical }));
  });
  return [...shown, rest.length && folded(id, `${count(rest.length)} more`, rest)];
}

function probabilities({ probabilities, grade, prediction_set: set }, model) {
  return [
    ...classBars("probabilities", Object.entries(probabilities), model, { text: chance, full: 1 }),
    grade && el("p.soft", meanGrade(grade, model)),
    el("p.soft", `Shortlist: ${someOf(set.labels, 5)}. For ${level(set.level)} of known images, it holds the true class.`),
  ];
}

const meanGrade = ({ mean }, { grades }) => `Mean grade: ${mean.toFixed(1)}, where ${grades[0]} counts as 0 and ${grades.at(-1)} as ${grades.length - 1}.`;

function split({ aleatoric, epistemic, total }, model) {
  const full = Math.max(total, Math.log(model.classes.length));
  return [
    bar("The image (aleatoric)", aleatoric.toFixed(3), aleatoric / full),
    bar("The model (epistemic)", epistemic.toFixed(3), epistemic / full),
    el("p.soft", "The first is high when an image could be of several classes. The second is high when the model has seen too few like it."),
    el("p.soft", "The unit is the nat: 0 is no doubt, and 0.693 is a coin toss between two classes."),
  ];
}

function perClass({ per_class }, model) {
  const values = Object.entries(per_class).map(([name, { c }]) => [name, c]);
  const full = Math.max(LEAST_FULL_C, ...values.map(([, c]) => c));
  const text = (c, name) => (per_class[name].reliable === false && c >= 0.0005 ? "≈ " : "") + c.toFixed(3);
  const critical = model.critical.length ? " ◆\u00a0marks a critical class." : "";
  return [
    ...classBars("per-class", values, model, { text, full }),
    el("p.soft", "Each class's part of the model's doubt (C", el("sub", "k"), `), in the same unit. ≈\u00a0marks a rough figure.${critical}`),
  ];
}

/** Two checks can each stop an image. The one that did comes first. */
function familiarity({ ood, quality }, model) {
  const checks = [ood && novelty(ood, model), quality && pictureCheck(quality)].filter(Boolean);
  return (quality?.flag && !ood?.flag ? checks.reverse() : checks).flat();
}

function novelty({ flag, score, threshold, p_value }, model) {
  const known = Object.values(model.class_counts).reduce((sum, each) => sum + each);
  // The p-value counts this image too.
  const plainer = known + 1 - Math.round(p_value * (known + 1));
  const rank = Math.floor((100 * plainer) / known);
  const limit = `Its score is ${score.toPrecision(3)}, and the limit is ${threshold.toPrecision(3)}.`;
  return [
    gauge("div.scale", plainer / known),
    el("div.ends", el("span", "Typical"), el("span", "Unusual")),
    el("p", `${rank ? `More unusual than ${rank}%` : "Among the most typical"} of ${count(known)} known images.`),
    verdict("The novelty check", flag, limit),
  ];
}

const pictureCheck = ({ flag, spoilt, foreign }) =>
  verdict("The picture check", flag, `It looks ${chance(spoilt)} spoilt and ${chance(foreign)} foreign.`);

const verdict = (check, flag, figures) =>
  flag ? el("p", el("strong", `${check} stopped it.`), ` ${figures}`) : el("p.soft", `${check} passed it. ${figures}`);
