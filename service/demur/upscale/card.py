"""A super-resolution bundle in plain words, for its model card and the terminal."""

from collections.abc import Iterator

from demur.bundle.contents import UpscaleBundle
from demur.policy.gates import FALSE_FLAG_RATE
from demur.reporting.bundle_tables import Section, Table
from demur.reporting.templating import render
from demur.schema.manifest import UpscaleManifest
from demur.text import percent
from demur.upscale.figures import JUDGED_SIDE, Restoration
from demur.upscale.upscaler import MAX_OUTPUT_PIXELS

_METHOD = (
    f"Each image (its central {JUDGED_SIDE} pixels a side, at most) is shrunk with a bicubic "
    "filter and restored. Figures are means over images. The error of a pixel is its mean absolute "
    "difference over the channels, and the aleatoric map is compared as its square root. Edge "
    "strength is the gradient of the enlarged image. A lower sparsification error is better."
)


def upscale_card(bundle: UpscaleBundle, held_out: Restoration) -> str:
    figures = figure_section("", {"Calibration split": held_out})
    notes = _usage_notes(bundle.manifest)
    return render("upscaler_card.md", bundle=bundle, notes=notes, figures=figures)


def description(bundle: UpscaleBundle) -> Iterator[Section]:
    return (Section("", Table([], []), note) for note in _usage_notes(bundle.manifest))


def figure_section(title: str, sets: dict[str, Restoration]) -> Section:
    """One column for each of the named sets of images."""
    columns = [_cells(each) for each in sets.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return Section(title, Table(["Figure", *sets], rows), _METHOD)


def _usage_notes(manifest: UpscaleManifest) -> list[str]:
    graph = manifest.graphs["float32"]
    aleatoric, epistemic = graph.map_scales.aleatoric, graph.map_scales.epistemic
    return [
        f"It enlarges an image of up to {MAX_OUTPUT_PIXELS // manifest.scale**2:,} pixels "
        f"{manifest.scale} times in each direction. Nothing is certified: the added detail is an "
        "estimate, learnt from images that were shrunk with a bicubic filter.",
        f"From black to white, the aleatoric map runs from {aleatoric.low:g} to "
        f"{aleatoric.high:g} squared 8-bit levels, and the epistemic map from {epistemic.low:g} "
        f"to {epistemic.high:g} levels. Both scales are logarithmic.",
        f"An image is flagged as foreign if the mean of its epistemic map is above "
        f"{graph.ood_gate:.3g}, which at most {percent(FALSE_FLAG_RATE)} of the calibration "
        "images were.",
    ]


def _cells(found: Restoration) -> dict[str, str]:
    cells = {
        "Images": f"{found.images:,}",
        "PSNR, dB": f"{found.psnr:.2f}",
        "PSNR of bicubic, dB": f"{found.bicubic_psnr:.2f}",
        "Gain, dB": f"{found.psnr - found.bicubic_psnr:+.2f}",
    }
    for title, field in (("Pearson", "pearson"), ("Sparsification error", "sparsification_error")):
        for name, figures in found.maps.items():
            value = getattr(figures, field)
            cells[f"{title}: {name}"] = "-" if value is None else f"{value:.3f}"
    return cells | {
        "Mean squared error": f"{found.squared_error:.1f}",
        "Mean of the aleatoric map": f"{found.aleatoric_mean:.1f}",
        "Mean of the epistemic map": f"{found.epistemic_mean:.3g}",
        "Flagged as foreign": f"{found.flagged:,} ({found.flagged / found.images:.1%})",
    }
