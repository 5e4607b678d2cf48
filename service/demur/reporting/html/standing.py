"""The box at the top of the report: whether the evidence is ground to sign."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from demur.evaluation.results import Verdict
from demur.reporting.html.report_data import ReportData


class Standing(NamedTuple):
    tone: Literal["good", "plain", "caution", "bad"]
    headline: str
    words: str


def standing(report: ReportData) -> Standing:
    """The gravest thing that is true. "Confirmed" needs every other one to be false."""
    found = report.findings
    images = f"{found.images:,} images"
    if found.seen_in_all_sets:
        return Standing(
            "bad",
            "Seen data",
            f"The model was fitted or tuned on {found.seen_in_all_sets:,} of the images or on "
            "their groups, so the figures flatter it. Do not sign on them.",
        )
    verdicts = found.verdicts
    if not verdicts and report.run.series_certificate is None:
        return Standing("bad", "Not certified", f"The model answered none of the {images}.")
    has_labels = bool(found.served or report.run.series_certificate)
    if report.is_calibration and not has_labels:
        words = "Every image is referred. Triage stands apart, but these images do not check it."
        return Standing("bad", "Labels are not certified", words)
    if report.is_calibration:
        return Standing(
            "caution",
            "Computed on the calibration split",
            f"The thresholds were certified on these same {images}, so their figures are no "
            "independent check and may flatter the model. Run demur evaluate on new images too.",
        )
    if failed := _named(verdicts, "contradicted"):
        words = f"These {images} disprove the claim on {failed} for their kind. Do not rely on it."
        return Standing("bad", "Contradicted", words)
    if found.calibration_images:
        return Standing(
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
        return Standing("caution", "Labels are not certified", f"On average, {finding}")
    if count := len(found.warnings):
        headline = f"{count} warning{'s' * (count > 1)} to weigh before signing"
        return Standing("caution", headline, f"On average, {finding} But:")
    # Triage is set right at its limits, so even a sound rule can seldom be proven again.
    if all(verdict == "confirmed" for name, verdict in verdicts.items() if name != "triage"):
        scope = f" for {_named(verdicts, 'confirmed')}" * ("consistent" in verdicts.values())
        return Standing("good", f"Confirmed{scope}", f"By themselves, {finding}")
    return Standing("plain", "Consistent", f"By themselves, {finding}")


def _named(verdicts: Mapping[str, Verdict], wanted: str) -> str:
    return " and ".join(name for name, verdict in verdicts.items() if verdict == wanted)
