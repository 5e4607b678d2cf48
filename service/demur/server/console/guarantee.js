// The risk selector, and what the chosen certificate promises.

import { byId, el } from "./dom.js";
import { count, level, someOf } from "./words.js";

/** Returns the risk that is chosen at first: the model's own, or null if that is not certified. */
export function showRisks(model, onChange) {
  const own = model.certificates.findLast(({ risk }) => risk <= model.risk);
  const choice = (certificate) => {
    const onchange = () => {
      showGuarantee(model, certificate);
      onChange(certificate?.risk ?? null);
    };
    const share = certificate && Math.round((100 * certificate.accepted) / certificate.units);
    return el(
      "label",
      el("input", { type: "radio", name: "risk", checked: certificate === own, onchange }),
      el("strong", level(certificate?.risk ?? model.risk)),
      el("small", certificate ? `answers ${share}%` : "not certified"),
    );
  };
  byId("risks").replaceChildren(...[...(own ? [] : [undefined]), ...model.certificates].map(choice));
  showGuarantee(model, own);
  return own?.risk ?? null;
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
    `With ${level(confidence_level)} confidence, at most ${level(risk)} of accepted images are misclassified.${critical} `,
    el(
      "span.soft",
      `Calibration accepted ${count(accepted)} ${unit}s and got ${count(errors)} wrong. ` +
        "This is an average over images like those, and no promise about any one image.",
    ),
  );
}
