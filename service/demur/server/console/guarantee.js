// The choice of risk and of source, and what the certificates promise there.

import { byId, el } from "./dom.js";
import { count, level, someOf } from "./words.js";

/** What the user chose last. It outlives a change of model. */
const wanted = {};

/** Returns the terms that are chosen at first. `onChange` gets later ones. */
export function showTerms(model, onChange) {
  const offered = model.certificates.filter(({ risk }) => risk <= (model.max_risk ?? 1));
  const within = (most) => offered.findLast(({ risk }) => risk <= most);
  const own = within(model.risk);
  const choices = [...(own ? [] : [undefined]), ...offered];
  const sources = model.strata === "label" ? [] : model.stratum_names;
  let chosen = wanted.risk ? (within(wanted.risk) ?? offered[0]) : own;

  const use = () => {
    // No source is chosen for the user: another site's threshold would void the certificate.
    const source = sources.find((name) => name === wanted.source);
    const inForce = (certificate) => (source ? stratum(certificate, source) : certificate);
    choices.forEach((each, index) => (byId("risks").children[index].lastChild.textContent = answered(inForce(each))));
    byId("guarantee").replaceChildren(
      ...(chosen ? promise(model, chosen, source) : [`The model is not certified at ${level(model.risk)}, so it refers every image.`]),
    );
    return { risk: chosen?.risk, source };
  };
  const choice = (certificate) => {
    const onchange = () => {
      [chosen, wanted.risk] = [certificate, certificate?.risk];
      onChange(use());
    };
    const radio = el("input", { type: "radio", name: "risk", checked: certificate === chosen, onchange });
    return el("label", radio, el("strong", level(certificate?.risk ?? model.risk)), el("small"));
  };
  byId("risks").replaceChildren(...choices.map(choice));

  const menu = byId("source");
  menu.replaceChildren(el("option", "Not named"), ...sources.map((name) => el("option", { selected: name === wanted.source }, name)));
  menu.onchange = () => {
    wanted.source = sources[menu.selectedIndex - 1];
    onChange(use());
  };
  byId("source-choice").hidden = !sources.length;
  byId("source-kind").textContent = `Source (${model.strata})`;
  byId("other-promises").replaceChildren(...[triagePromise(model), seriesPromise(model)].filter(Boolean).map((text) => el("p", text)));
  return use();
}

const stratum = (certificate, name) => (Object.hasOwn(certificate?.strata ?? {}, name) ? certificate.strata[name] : undefined);

function answered(certificate) {
  if (!certificate) return "not certified";
  return `answers ${Math.round(100 * (certificate.image_accept_rate ?? certificate.accepted / certificate.units))}%`;
}

function promise(model, whole, source) {
  const isByLabel = model.strata === "label";
  if (whole.strata && !isByLabel && !source) return [`Each ${model.strata} has its own certificate. Choose one, or every image is referred.`];
  const certificate = source ? stratum(whole, source) : whole;
  if (!certificate) return [`${source} is not certified at ${level(whole.risk)}, so its images are referred.`];

  const { risk, confidence_level, critical_risk, accepted, errors, unit } = certificate;
  const scope = isByLabel ? ", under each label" : source ? ` at ${source}` : "";
  const critical = critical_risk
    ? ` At most ${level(critical_risk)} of critical images (${someOf(model.critical, 4)}) are accepted as safe${source ? ", over all sources together" : ""}.`
    : "";
  const failed = isByLabel ? model.stratum_names.filter((name) => !stratum(whole, name)) : [];
  return [
    risk > wanted.risk ? el("strong", `This model has no certificate at ${level(wanted.risk)}. `) : "",
    `With ${level(confidence_level)} confidence, at most ${level(risk)} of accepted images are misclassified${scope}.${critical} `,
    failed.length ? `These labels are not certified, and always referred: ${someOf(failed, 6)}. ` : "",
    el(
      "span.soft",
      `Calibration accepted ${count(accepted)} ${unit}s and got ${count(errors)} wrong. ` +
        "This is an average over images like those, and no promise about any one image.",
    ),
  ];
}

function triagePromise({ triage }) {
  if (!triage) return;
  const { triage_misses: misses, false_alarms: alarms } = triage.bounds;
  if (!misses && !alarms) return "Triage is not certified, so it calls every image unsure.";
  const clear = misses ? `at most ${level(misses.level)} of critical images are called clear` : "no image is called clear";
  const urgent = alarms ? `at most ${level(alarms.level)} of non-critical images are called urgent` : "no image is called urgent";
  return `Triage is certified apart: with ${level(triage.confidence_level)} confidence, ${clear}, and ${urgent}.`;
}

function seriesPromise({ series, series_certificates: [lowest] }) {
  return lowest && `Series of up to ${series} frames are certified down to ${level(lowest.risk)}, through the API. This page judges each image alone.`;
}
