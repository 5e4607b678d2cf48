"""An evaluation as titled tables of plain text, for the terminal and reports."""

from collections.abc import Iterator

from demur.evaluation.results import Comparison, Evaluation, Findings, Rate, ReweightedRisk
from demur.policy.feasibility import percent
from demur.reporting.bundle_tables import Section, Table


def sections(findings: Findings) -> Iterator[Section]:
    """The sections that have something to show, in reading order."""
    yield overview(findings)
    if findings.against:
        yield changes(findings.against)
    for section in (certificates, _decisions, classes, _risk_coverage, deferral, ood):
        if (made := section(findings)).table.rows:
            yield made
    yield from reweighted(findings)


def overview(findings: Findings) -> Section:
    models = [findings, findings.against.old] if findings.against else [findings]
    columns = [_headlines(each) for each in models]
    names = dict.fromkeys(name for column in columns for name in column)
    groups = f" in {findings.units:,} groups" if findings.unit == "group" else ""
    seen = [
        f"SEEN DATA: {each.model} was fitted or tuned on {count:,} of these images or on their "
        "groups, so its figures flatter it."
        for each in models
        if (count := each.seen + sum(foreign.seen for foreign in each.ood.values()))
    ]
    seen += [
        f"CALIBRATION DATA: {each.model} was certified on {each.calibration_images:,} of these "
        "images, so they are no independent check of its certificates."
        for each in models
        if each.calibration_images
    ]
    return Section(
        f"On {findings.images:,} images{groups}",
        Table(
            ["Model", *(f"{each.model} {each.version} ({each.precision})" for each in models)],
            [[name, *(column.get(name, "-") for column in columns)] for name in names],
        ),
        " ".join(seen),
    )


def _headlines(found: Evaluation) -> dict[str, str]:
    sets = found.prediction_sets
    lines = {
        "Accuracy": share_text(found.accuracy),
        "Balanced accuracy": share_text(found.balanced_accuracy),
        "ECE": f"{found.ece:.4f}",
        "Brier score": f"{found.brier:.4f}",
        "AURC": f"{found.aurc:.4f}",
        "AUSC of errors": f"{found.ausc:.4f}",
        "Prediction sets": f"{sets.coverage:.2%} hold the truth (level {percent(sets.level)})",
        "Mean set size": f"{sets.mean_size:.2f}",
        "Certified risk": percent(found.risk) if found.risk else "none: every image is referred",
        "Answered": share_text(found.decisions.actions["accept"]),
    }
    for result in found.certificates:
        if result.risk == found.risk:
            lines["Errors among accepted"] = rate_text(result.errors)
            if result.critical_misses:
                lines["Critical misses"] = rate_text(result.critical_misses)
    for name, foreign in found.ood.items():
        lines[f"Accepted of {name}"] = share_text(foreign.decisions.actions["accept"])
    return lines


def changes(comparison: Comparison) -> Section:
    counts = {
        "Best guess was wrong, is right": comparison.fixed,
        "Best guess was right, is wrong": comparison.broken,
        "Was withheld, is accepted": comparison.newly_accepted,
        "Was accepted, is withheld": comparison.newly_withheld,
        "Accepted by both, with different labels": comparison.relabelled,
    }
    return Section(
        f"Changes from {comparison.old.model}, on {comparison.images:,} images",
        Table(["Change", "Images"], [[name, f"{count:,}"] for name, count in counts.items()]),
        "If both were equally accurate, a difference this large would have a chance of "
        f"{comparison.p_value:.2g} (McNemar's test).",
    )


def certificates(found: Evaluation) -> Section:
    rows = [
        [percent(each.risk), share_text(each.answered), rate_text(each.errors)]
        + ([rate_text(each.critical_misses)] if each.critical_misses else [])
        + [each.verdict]
        for each in found.certificates
    ]
    joint = any(each.critical_misses for each in found.certificates)
    counted = "count one image a group" if found.unit == "group" else "assume independent images"
    return Section(
        "At each certified risk",
        Table(
            ["Risk", "Answered", "Errors among accepted", *["Critical misses"] * joint, "Verdict"],
            rows,
        ),
        f"Upper bounds (<=) hold with 95% confidence, and {counted}. These images alone prove a "
        "confirmed certificate, disprove a contradicted one, and do neither for a consistent one.",
    )


def _decisions(found: Evaluation) -> Section:
    mix = found.decisions
    rows = [[action, share_text(share)] for action, share in mix.actions.items()]
    rows += [[f"reason: {name}", share_text(share)] for name, share in mix.reasons.items() if share]
    return Section("Decisions", Table(["Action or reason", "Of all images"], rows))


def classes(found: Evaluation) -> Section:
    header = ["Class", "Images", "Recall", "Answered", "Errors in its accepted images"]
    rows = [
        [
            f"{each.name} (critical)" if each.critical else each.name,
            f"{each.images:,}",
            share_text(each.recall),
            share_text(each.answered),
            rate_text(each.errors),
            rate_text(each.false_labels),
        ]
        for each in found.classes
    ]
    return Section(
        "By class",
        Table([*header, "Errors under its label"], rows),
        "The certificate bounds the average over all classes, not any one row.",
    )


def _risk_coverage(found: Evaluation) -> Section:
    points = found.risk_coverage[9::10]
    return Section(
        "Risk against coverage, by the selection score alone",
        Table(
            ["Coverage", *(percent(point.coverage) for point in points)],
            [["Error rate", *(share_text(point.risk) for point in points)]],
        ),
    )


def deferral(found: Evaluation) -> Section:
    rows = [
        [
            name,
            f"{each.ausc:.4f}",
            *map(share_text, (each.miss_rate_at_80, each.critical_deferred_at_80)),
        ]
        for name, each in found.deferral.items()
    ]
    return Section(
        "Critical misses, by the score that defers",
        Table(["Score", "AUSC", "Missed at 80% coverage", "Critical images deferred"], rows),
        "Lower is better, but a score that defers every critical image misses none. One that "
        "first defers those that were rightly called critical can lose to random here. The served "
        "gate defers only images given a safe label.",
    )


def ood(found: Evaluation) -> Section:
    rows = [
        [
            name,
            f"{each.images:,}",
            f"{each.served.auroc:.4f}" if each.served else "-",
            share_text(each.served.fpr95 if each.served else None),
            *map(share_text, each.decisions.actions.values()),
        ]
        for name, each in found.ood.items()
    ]
    header = ["Set", "Images", "AUROC", "FPR95", "Accepted", "Retake", "Refer"]
    return Section("Foreign images", Table(header, rows))


def reweighted(findings: Findings) -> Iterator[Section]:
    if (found := findings.prevalence) is None:
        return
    shown = 3 if findings.critical_risk is None else 4
    header = ["Risk", "Answered", "Errors among accepted", "Critical misses"]
    rows = [
        [
            percent(each.risk),
            share_text(each.answered),
            estimate_text(each),
            share_text(each.critical_misses),
        ][:shown]
        for each in found.certificates
    ]
    if rows:
        yield Section("At your class mix", Table(header[:shown], rows))
    rows = [
        [name, share_text(share), share_text(found.false_labels[name])]
        for name, share in found.mix.items()
    ]
    yield Section(
        "At your class mix, by class",
        Table(["Class", "Share", "Errors under its label"], rows),
        f"Accuracy at your class mix: {found.accuracy:.2%}. These are estimates, made by giving "
        "each class its share. To certify your mix, calibrate on a random sample of it.",
    )


def share_text(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def rate_text(rate: Rate) -> str:
    if not rate.total:
        return "-"
    return f"{rate.count:,}/{rate.total:,} = {share_text(rate.share)} (<= {rate.upper_bound:.2%})"


def estimate_text(estimate: ReweightedRisk) -> str:
    if estimate.errors is None:
        return "-"
    return f"{estimate.errors:.2%} (<= about {estimate.upper_bound:.2%})"
