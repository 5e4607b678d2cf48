// The risk selector, and what the chosen certificate promises.

import { byId, el } from "./dom.js";
import { count, level, someOf } from "./words.js";

/** The risk that the user chose last. It outlives a change of model. */
let wanted;

/** Returns the terms that are chosen at first. `onChange` gets later ones. */
export function showTerms(model, onChange) {
  const offered = model.certificates.filter(({ risk }) => risk <= (model.max_risk ?? 1));
  const within = (most) => offered.findLast(({ risk }) => risk <= most);
  const own = within(model.risk);
  const first = wanted ? (within(wanted) ?? offered[0]) : own;
  const use = (certificate) => {
    showGuarantee(model, certificate);
    return { risk: certificate?.risk };
  };
  const choice = (certificate) => {
    const onchange = () => {
      wanted = certificate?.risk;
      onChange(use(certificate));
    };
    const share = certificate && Math.round((100 * certificate.accepted) / certificate.units);
    return el(
      "label",
      el("input", { type: "radio", name: "risk", checked: certificate === first, onchange }),
      el("strong", level(certificate?.risk ?? model.risk)),
      el("small", certificate ? `answers ${share}%` : "not certified"),
    );
  };
  byId("risks").replaceChildren(...[...(own ? [] : [undefined]), ...offered].map(choice));
  return use(first);
}

function showGuarantee(model, certificate) {
  if (!certificate) {
    byId("guarantee").textContent = `The model is not certified at ${level(model.risk)}, so it refers every image.`;
    return;
  }
  const { risk, confidence_level, critical_risk, accepted, errors, unit } = certificate;
  const critical = critical_risk
    ? ` At most ${level(critical_risk)} of critical images (${someOf(model.critical, 4)}) are accepted as safe.`
    : "";
  byId("guarantee").replaceChildren(
    risk > wanted ? el("strong", `This model has no certificate at ${level(wanted)}. `) : "",
    `With ${level(confidence_level)} confidence, at most ${level(risk)} of accepted images are misclassified.${critical} `,
    el(
      "span.soft",
      `Calibration accepted ${count(accepted)} ${unit}s and got ${count(errors)} wrong. ` +
        "This is an average over images like those, and no promise about any one image.",
    ),
  );
}
