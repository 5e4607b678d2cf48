"""`demur_training.wrap`."""

from collections.abc import Sequence

from torch import nn

import demur
from demur.datasets import Part
from demur.schema.manifest import Fit
from demur.workflows.arguments import StrPath
from demur.wrapping.conventions import ChannelOrder, Layout, OutputKind
from demur_training.wrapping.torch_source import supply_module


def wrap(
    module: nn.Module,
    data: StrPath,
    *,
    out: StrPath,
    size: int | tuple[int, int],
    layer: str | None = None,
    classes: Sequence[str] | None = None,
    mean: Sequence[float] = (0, 0, 0),
    std: Sequence[float] = (1, 1, 1),
    layout: Layout = "nchw",
    channels: ChannelOrder = "rgb",
    fit: Fit = "resize",
    output: OutputKind = "logits",
    risk: float = 0.01,
    critical: Sequence[str] = (),
    critical_risk: float | None = None,
    false_alarm_risk: float | None = None,
    strata: str | None = None,
    series: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    part: Part | None = None,
    images: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    progress: demur.Progress | None = None,
) -> demur.Model:
    """Write a certified bundle of `module` to `out`, and return it loaded.

    The images in `data` must be new to the module, which demur cannot check. The module is not
    changed. CUPID goes after `layer`, a name from `module.named_modules()`; by default, before
    the last stage. The other options are those of `demur.wrap`.

    If `risk` cannot be certified, the bundle is written all the same, and refers every image.
    """
    options = {name: each for name, each in locals().items() if name != "module"}
    result = demur.wrap(supply_module(module, layer=layer), **options)
    assert result.folder
    return demur.load(result.folder)
