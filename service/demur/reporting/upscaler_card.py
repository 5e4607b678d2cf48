"""A super-resolution bundle in plain words, for its model card and the terminal."""

from demur.bundle.contents import UpscaleBundle
from demur.evaluation.upscaling import JUDGED_SIDE, Restoration
from demur.inference.upscaler import MAX_OUTPUT_PIXELS
from demur.policy.gates import FALSE_FLAG_RATE
from demur.reporting.bundle_tables import Table
from demur.reporting.templating import render
from demur.schema.manifest import UpscaleManifest
from demur.text import percent

METHOD = (
    f"Each image (its central {JUDGED_SIDE} pixels a side, at most) is shrunk with a bicubic "
    "filter and restored. Figures are means over images. The error of a pixel is its mean absolute "
    "difference over the channels, and the aleatoric map is compared as its square root. Edge "
    "strength is the gradient of the enlarged image. A lower sparsification error is better."
)


def upscale_card(bundle: UpscaleBundle, held_out: Restoration) -> str:
    notes, figures = usage_notes(bundle.manifest), figure_table({"Calibration split": held_out})
    return render("upscaler_card.md", bundle=bundle, notes=notes, method=METHOD, figures=figures)


def usage_notes(manifest: UpscaleManifest) -> list[str]:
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


def figure_table(sets: dict[str, Restoration]) -> Table:
    columns = [_cells(each) for each in sets.values()]
    return Table(["Figure", *sets], [[name, *(c[name] for c in columns)] for name in columns[0]])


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
