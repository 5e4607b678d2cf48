"""The box at the top of the report: whether the evidence is ground to sign."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from demur.evaluation.results import Verdict
from demur.reporting.html.report_data import ReportData


class Headline(NamedTuple):
    tone: Literal["good", "plain", "caution", "bad"]
    title: str
    words: str


def headline(report: ReportData) -> Headline:
    """The gravest thing that is true. "Confirmed" needs every other one to be false."""
    found = report.findings
    images = f"{found.images:,} images"
    if found.seen_in_all_sets:
        return Headline(
            "bad",
            "Seen data",
            f"The model was fitted or tuned on {found.seen_in_all_sets:,} of the images or on "
            "their groups, so the figures flatter it. Do not sign on them.",
        )
    verdicts = {
        name + " of series" * (part.kind == "series"): rule.verdict
        for part in found.parts
        for name, rule in part.rules.items()
        if rule.verdict
    }
    has_labels = bool(found.labels or report.run.classifier.info.series_certificates)
    if not verdicts and not has_labels:
        return Headline("bad", "Not certified", f"The model answered none of the {images}.")
    if report.is_calibration and not has_labels:
        words = "Every image is referred. Triage stands apart, but these images do not check it."
        return Headline("bad", "Labels are not certified", words)
    if report.is_calibration:
        return Headline(
            "caution",
            "Computed on the calibration split",
            f"The thresholds were certified on these same {images}, so their figures are no "
            "independent check and may flatter the model. Run demur evaluate on new images too.",
        )
    if failed := _named(verdicts, "contradicted"):
        words = f"These {images} disprove the claim on {failed} for their kind. Do not rely on it."
        return Headline("bad", "Contradicted", words)
    if found.calibration_images:
        return Headline(
            "caution",
            "Calibration data",
            f"The thresholds were certified on {found.calibration_images:,} of these {images} or "
            "on their groups, so they are no independent check. Run demur evaluate on new images.",
        )
    findings = [
        f"{words} the claim on {names}"
        for verdict, words in (("confirmed", "prove"), ("consistent", "neither prove nor disprove"))
        if (names := _named(verdicts, verdict))
    ]
    finding = f"these {images} {', and '.join(findings) or 'check no claim'}."
    if not has_labels:
        return Headline("caution", "Labels are not certified", f"On average, {finding}")
    if count := len(found.warnings):
        title = f"{count} warning{'s' * (count > 1)} to weigh before signing"
        return Headline("caution", title, f"On average, {finding} But:")
    # Triage is set right at its limits, so even a sound rule can seldom be proven again.
    if all(verdict == "confirmed" for name, verdict in verdicts.items() if "triage" not in name):
        scope = f" for {_named(verdicts, 'confirmed')}" * ("consistent" in verdicts.values())
        return Headline("good", f"Confirmed{scope}", f"By themselves, {finding}")
    return Headline("plain", "Consistent", f"By themselves, {finding}")


def _named(verdicts: Mapping[str, Verdict], wanted: str) -> str:
    return " and ".join(name for name, verdict in verdicts.items() if verdict == wanted)
