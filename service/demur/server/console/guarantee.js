// The choice of risk, and what the certificates promise there for one site's images.

import { sitesOf } from "./api.js";
import { byId, el } from "./dom.js";
import { count, counted, level, someOf, wrongly } from "./words.js";

/** The risk that the user chose last. It outlives a change of model. */
let wanted;

export const offeredBy = (model) => model.certificates.filter(({ risk }) => risk <= (model.max_risk ?? 1));

/** Returns the risk that is chosen at first, if one is certified. `onChange` gets later ones. */
export function showRisks(model, onChange) {
  const offered = offeredBy(model).map(({ risk }) => risk);
  const within = (most) => offered.findLast((risk) => risk <= most);
  const own = within(model.risk);
  const chosen = wanted ? (within(wanted) ?? offered[0]) : own;
  const choice = (risk) => {
    const onchange = () => onChange((wanted = risk));
    const radio = el("input", { type: "radio", name: "risk", value: risk ?? "", checked: risk === chosen, onchange });
    return el("label", radio, el("strong", level(risk ?? model.risk)), el("small"));
  };
  byId("risks").replaceChildren(...[...(own ? [] : [undefined]), ...offered].map(choice));
  return chosen;
}

/** `refuted` says whether the monitor has refuted the certificate of `labels`, and of `triage`. */
export function showPromises({ model, risk, site, refuted }) {
  const atRisk = (wantedRisk) => model.certificates.find((each) => each.risk === wantedRisk);
  for (const { firstChild: radio, lastChild: share } of byId("risks").children) {
    const whole = atRisk(Number(radio.value));
    share.textContent = whole && !site && sitesOf(model).length ? "needs a site" : answered(forSite(whole, model, site));
  }
  byId("risks").classList.toggle("withdrawn", refuted.labels);
  byId("guarantee").replaceChildren(...labelPromise(model, atRisk(risk), site, refuted.labels));
  const others = [model.triage && triagePromise(model, site, refuted.triage), model.series && seriesPromise(model, site, refuted)];
  byId("other-promises").replaceChildren(...others.filter(Boolean).map((text) => el("p", text)));
}

const stratum = (whole, name) => (Object.hasOwn(whole.strata, name) ? whole.strata[name] : undefined);

/** Where sites are certified apart, an image with no site has no certificate. */
const forSite = (whole, model, site) => (whole?.strata && sitesOf(model).length ? site && stratum(whole, site) : whole);

const at = (certificate, whole, site) => (certificate === whole ? "" : ` at ${site}`);

function answered(certificate) {
  if (!certificate) return "not certified";
  return `answers ${Math.round(100 * (certificate.image_accept_rate ?? certificate.accepted / certificate.units))}%`;
}

function labelPromise(model, whole, site, isRefuted) {
  if (!whole) return [`Single images are not certified at ${level(model.risk)}, so every image is referred.`];
  const certificate = forSite(whole, model, site);
  if (!certificate && !site) return ["Each site has its own certificate. An image with no site is always referred."];
  if (!certificate) return [`${site} is not certified at ${level(whole.risk)}, so its images are referred.`];
  if (isRefuted) return [el("span.refuted", "No error rate is promised. "), "Reviewers' labels show more errors than the certificate allows."];

  const { risk, confidence_level, critical_risk, accepted, errors, unit } = certificate;
  const isByLabel = model.strata === "label";
  const scope = isByLabel ? ", under each label" : at(certificate, whole, site);
  const critical = critical_risk
    ? ` At most ${level(critical_risk)} of critical images (${someOf(model.critical, 4)}) are accepted as safe${site ? ", over all sites together" : ""}.`
    : "";
  const failed = isByLabel ? model.stratum_names.filter((name) => !stratum(whole, name)) : [];
  return [
    risk > wanted ? el("strong", `This model has no certificate at ${level(wanted)}. `) : "",
    `With ${level(confidence_level)} confidence, at most ${level(risk)} of accepted images are ${wrongly(model.within)}${scope}.${critical} `,
    failed.length ? `These labels are not certified, and always referred: ${someOf(failed, 6)}. ` : "",
    el(
      "span.soft",
      `Calibration accepted ${counted(accepted, unit)} and got ${count(errors)} wrong. `,
      unit === "group" && "The rates count one image of each group, such as a patient. ",
      "This is an average over images like those, and no promise about any one image.",
    ),
  ];
}

function triagePromise(model, site, isRefuted) {
  const triage = forSite(model.triage, model, site);
  if (!triage && !site) return "Triage calls an image with no site unsure.";
  const [where, claim] = [at(triage, model.triage, site), triageClaim(triage, "image", "images")];
  if (!claim) return `Triage is not certified for single images${where}, so it calls each one unsure.`;
  if (isRefuted) return [el("span.refuted", "Triage promises nothing. "), "Reviewers' labels show more wrong calls than its certificate allows."];
  return `Triage${where} has its own certificate: ${claim}`;
}

/** Undefined if neither side is certified. */
function triageClaim(triage, one, many) {
  const { triage_misses: misses, false_alarms: alarms } = triage?.bounds ?? {};
  if (!misses && !alarms) return;
  const clear = misses && `at most ${level(misses.level)} of critical ${many} are called clear`;
  const urgent = alarms && `at most ${level(alarms.level)} of non-critical ${many} are called urgent`;
  const lost = clear && urgent ? "" : ` It is not certified to call any ${one} ${clear ? "urgent" : "clear"}, so it never does.`;
  return `with ${level(triage.confidence_level)} confidence, ${[clear, urgent].filter(Boolean).join(", and ")}.${lost}`;
}

function seriesPromise(model, site, refuted) {
  const alone = el("strong", `This page judges each image alone${model.triage ? ", so a clear image does not clear its series" : ""}. `);
  const series = `The API also takes a series of up to ${counted(model.series, "image")}`;
  if (refuted.labels || refuted.triage) return [alone, `${series}. Series are not monitored, so doubt their certificate too.`];
  if (!site && sitesOf(model).length) return [alone, `${series} from a named site.`];
  const lowest = model.series_certificates.find((whole) => forSite(whole, model, site));
  const triage = triageClaim(forSite(model.series_triage, model, site), "series", "series");
  return [
    alone,
    `${series}${site ? ` from ${site}` : ""}. Its label is ${lowest ? `certified down to ${level(lowest.risk)}` : "not certified"}.`,
    model.series_triage && (triage ? ` Its triage is certified: ${triage}` : " Its triage is not certified."),
  ];
}
