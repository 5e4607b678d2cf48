"""Page one: all that the person who signs must know, on one sheet for any number of classes."""

from collections.abc import Iterator
from datetime import date

from demur.evaluation.results import DecisionMix, Findings, ReweightedRisk
from demur.policy.feasibility import percent
from demur.reporting import bundle_tables
from demur.reporting.evaluation_tables import estimate_text, rate_text, share_text
from demur.reporting.html.blocks import class_name, section, table
from demur.reporting.html.markup import Content, Markup, tag
from demur.reporting.html.report_data import ReportData

MIX_ROWS = 9
"""With more classes than this, the last row sums the rarest."""
_LONG_CLAIM = 400
_VERDICTS = {
    "confirmed": ("good", "Confirmed.", "by themselves prove the claim"),
    "consistent": ("plain", "Consistent.", "neither disprove the claim nor prove it by themselves"),
    "contradicted": (
        "bad",
        "Contradicted.",
        "disprove the claim for their kind. Do not rely on it",
    ),
}
_ACTIONS = {"accept": "Answered", "retake": "To be taken again", "refer": "Referred to a person"}
_REASONS = {
    "low_confidence": "not sure enough",
    "critical_class_doubt": "may be critical",
    "out_of_distribution": "unfamiliar",
    "poor_quality": "poor picture",
    "uncertified": "no certificate",
}


def sign_off_page(report: ReportData) -> Markup:
    found, manifest = report.findings, report.bundle.manifest
    identity = f"Version {found.version} · {found.precision} graph · {date.today().isoformat()}"
    claim = bundle_tables.claim(manifest, found.precision, risk=found.risk)
    limits = tag("ul", (tag("li", text) for text in _not_covered(report)))
    return tag(
        "div",
        tag(
            "header", tag("p", "demur sign-off report"), tag("h1", found.model), tag("p", identity)
        ),
        tag("p", claim, class_="claim long" if len(claim) > _LONG_CLAIM else "claim"),
        _standing(report),
        _counts(report),
        tag("div", _class_mix(report), _workload(report), class_="columns"),
        section("What the claim does not cover", limits),
        _signature(),
        class_="sheet sign-off",
    )


def class_mix(report: ReportData) -> dict[str, list[float]]:
    """Each class's share, in the calibration set and wherever else it is known."""
    found, counts = report.findings, report.run.classifier.graph.calibration.class_counts
    mixes = {"Calibration": [count / sum(counts) for count in counts]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / found.images for each in found.classes]
    if found.prevalence:
        mixes["Your mix"] = list(found.prevalence.mix.values())
    return mixes


def _standing(report: ReportData) -> Markup:
    """What these images can and do say about the claim."""
    found = report.findings
    images = f"{found.images:,} images"
    result = next((each for each in found.certificates if each.risk == found.risk), None)
    if report.is_calibration:
        kind, title = "caution", "Computed on the calibration split."
        text = (
            f"The thresholds were certified on these same {images}, so their figures are no "
            "independent check and may flatter the model. Run demur evaluate on new images too."
        )
    elif seen := found.seen + sum(each.seen for each in found.ood.values()):
        kind, title = "bad", "Seen data."
        text = (
            f"The model was fitted or tuned on {seen:,} of the images or on their groups, so the "
            "figures flatter it. Do not sign on them."
        )
    elif found.calibration_images and (result is None or result.verdict != "contradicted"):
        kind, title = "caution", "Calibration data."
        text = (
            f"The thresholds were certified on {found.calibration_images:,} of these {images}, "
            "so they are no independent check. Run demur evaluate on new images."
        )
    elif result is None:
        kind, title, text = "bad", "Not certified.", f"The model answered none of the {images}."
    else:
        kind, title, finding = _VERDICTS[result.verdict]
        text = f"The {images} of this evaluation {finding}."
        if (estimate := _estimate(found)) and (estimate.errors or 0) > estimate.risk:
            kind = "bad" if kind == "bad" else "caution"
            text += f" At your class mix, the error rate would be about {estimate.errors:.1%}."
    return tag("p", tag("strong", title), " ", text, class_=f"standing {kind}")


def _counts(report: ReportData) -> Markup:
    found, certificate = report.findings, report.run.certificate
    title = "The counts behind it"
    if certificate is None:
        why = bundle_tables.shortfalls(report.bundle, found.precision)
        asked = f"{percent(report.bundle.manifest.policy.risk)} "
        return section(title, (tag("p", each) for each in why if each.startswith(asked)))
    header = ["", "Answered", "Errors among answered", "Critical misses"]
    shown = 3 if certificate.critical_risk is None else 4
    note = bundle_tables.unit_note(certificate.unit)
    if not report.is_calibration:
        note += " Upper bounds (<=) hold with 95% confidence."
    if found.prevalence:
        note += " Your class mix is an estimate by reweighting, and is not certified."
    rows = [row[:shown] for row in _count_rows(report)]
    return section(title, table(header[:shown], rows), note=note)


def _count_rows(report: ReportData) -> Iterator[list[str]]:
    found, certified = report.findings, report.run.certificate
    assert certified is not None
    yield [
        f"Calibration, {certified.units:,} {certified.unit}s",
        share_text(certified.accept_rate),
        f"{certified.errors:,}/{certified.accepted:,}",
        f"{certified.critical_misses:,}/{certified.critical_units:,}",
    ]
    for result in found.certificates:
        if result.risk == certified.risk and not report.is_calibration:
            yield [
                f"Evaluation, {found.images:,} images",
                share_text(result.answered),
                rate_text(result.errors),
                rate_text(result.critical_misses) if result.critical_misses else "",
            ]
    if estimate := _estimate(found):
        yield [
            "At your class mix",
            share_text(estimate.answered),
            estimate_text(estimate),
            share_text(estimate.critical_misses),
        ]


def _estimate(found: Findings) -> ReweightedRisk | None:
    estimates = found.prevalence.certificates if found.prevalence else []
    return next((each for each in estimates if each.risk == found.risk), None)


def _class_mix(report: ReportData) -> Markup:
    classes, mixes = report.findings.classes, class_mix(report)
    shown, rest = list(range(len(classes))), []
    if len(classes) > MIX_ROWS:
        shown.sort(key=lambda i: (not classes[i].critical, -max(m[i] for m in mixes.values())))
        shown, rest = shown[: MIX_ROWS - 1], shown[MIX_ROWS - 1 :]

    def row(name: Content, members: list[int]) -> list[Content]:
        return [name, *(f"{sum(mix[i] for i in members):.1%}" for mix in mixes.values())]

    rows = [row(class_name(classes[index]), [index]) for index in shown]
    if rest:
        rows.append(row(tag("em", f"{len(rest):,} others, listed later"), rest))
    note = "◆ A critical class." if any(each.critical for each in classes) else ""
    return section("Class mix", table(["Class", *mixes], rows, kind="table mix"), note=note)


def _workload(report: ReportData) -> Markup:
    found = report.findings
    mixes: dict[str, DecisionMix] = {
        "Calibration" if report.is_calibration else "Evaluated": found.decisions
    }
    if found.prevalence:
        mixes["Your mix"] = found.prevalence.decisions
    rows: list[list[Content]] = [
        [_ACTIONS[action], *(_per_thousand(mix.actions[action]) for mix in mixes.values())]
        for action in found.decisions.actions
    ]
    rows += [
        [tag("span", f"Withheld: {words}", class_="reason")]
        + [_per_thousand(mix.reasons[reason]) for mix in mixes.values()]
        for reason, words in _REASONS.items()
        if found.decisions.reasons[reason]
    ]
    return section(
        "Workload for each 1,000 images",
        table(["Outcome", *mixes], rows),
        note="One image may be withheld for several reasons.",
    )


def _per_thousand(share: float) -> str:
    return "<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}"


def _not_covered(report: ReportData) -> Iterator[str]:
    yield from bundle_tables.NOT_COVERED
    if report.run.classifier.graph.tuning.gates.ood is None:
        yield "Foreign images: this model has no out-of-distribution gate to stop them."
    notes = report.bundle.manifest.provenance.get("notes")
    if isinstance(notes, list) and bundle_tables.NEW_DATA in notes:
        yield f"Images that the model has seen. {bundle_tables.NEW_DATA}"


def _signature() -> Markup:
    choices = (tag("span", text, class_="choice") for text in ("Approved", "Not approved"))
    lines = (tag("span", text, class_="line") for text in ("Name and role", "Date", "Signature"))
    return tag("footer", tag("div", choices), lines)
