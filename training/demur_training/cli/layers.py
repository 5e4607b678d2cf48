"""`demur layers`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from demur.cli.command import command
from demur.cli.options import Json
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur_training.workflows.layers import compare_layers

if TYPE_CHECKING:
    from demur_training.wrapping.depth import ByDepth


@command(
    compare_layers,
    weights="Weights, a checkpoint, or a Hugging Face folder or name.",
    backbone="The timm or torchvision model that the weights are for.",
    out="The SVG plot to write.",
    layers="Where to cut. Default: after each stage.",
    ood="A folder of foreign images. Default: synthetic ones.",
)
def layers(run: Callable[[], "ByDepth"], as_json: Json = False) -> None:
    """Fit CUPID at each layer, and plot how well it finds errors and foreign images.

    The images must be new to the model. Those that `demur wrap` calibrates on are left alone.
    """
    (show_json if as_json else _show)(run())


def _show(result: "ByDepth") -> None:
    title = f"AUROC on {result.images:,} images, of which the model gets {result.errors} wrong"
    targets = list(result.softmax)
    rows = [
        [each.layer, name, *(f"{found[t]:.3f}" for t in targets), f"{each.deviation:.2g}"]
        for each in result.layers
        for name, found in (("aleatoric", each.aleatoric), ("epistemic", each.epistemic))
    ]
    baseline = ["(output)", "softmax", *(f"{result.softmax[t]:.3f}" for t in targets), ""]
    header = ["Layer", "Score", *map(str.capitalize, targets), "Deviation"]
    show_section(title, (header, [*rows, baseline]))
