"""The box at the top of the report: whether the evidence is ground to sign."""

from typing import Literal, NamedTuple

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
    if found.served is None:
        return Standing("bad", "Not certified", f"The model answered none of the {images}.")
    if report.is_calibration:
        return Standing(
            "caution",
            "Computed on the calibration split",
            f"The thresholds were certified on these same {images}, so their figures are no "
            "independent check and may flatter the model. Run demur evaluate on new images too.",
        )
    if found.served.verdict == "contradicted":
        words = f"These {images} disprove the claim for their kind. Do not rely on it."
        return Standing("bad", "Contradicted", words)
    if found.calibration_images:
        return Standing(
            "caution",
            "Calibration data",
            f"The thresholds were certified on {found.calibration_images:,} of these {images} or "
            "on their groups, so they are no independent check. Run demur evaluate on new images.",
        )
    is_proven = found.served.verdict == "confirmed"
    finding = "prove the claim" if is_proven else "neither disprove the claim nor prove it"
    if count := len(found.warnings):
        headline = f"{count} warning{'s' * (count > 1)} to weigh before signing"
        return Standing("caution", headline, f"On average, these {images} {finding}. But:")
    words = f"By themselves, these {images} {finding}."
    return (
        Standing("good", "Confirmed", words)
        if is_proven
        else Standing("plain", "Consistent", words)
    )
