"""`demur_training.wrap`."""

from typing import Unpack

from pydantic import SkipValidation
from torch import nn

import demur
from demur.workflows.arguments import Seed, Shape, StrPath, checked
from demur.workflows.options import WrapOptions
from demur_training.wrapping.torch_module import supply_module


@checked
def wrap(
    module: SkipValidation[nn.Module],
    data: StrPath,
    *,
    out: StrPath,
    size: Shape | None = None,
    layer: str | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: demur.Progress | None = None,
    **options: Unpack[WrapOptions],
) -> demur.Model:
    """Write a certified bundle of `module` to `out`, and return it loaded.

    The images in `data` must be new to the module, which demur cannot check. The module is not
    changed. CUPID goes after `layer`, a name from `module.named_modules()`; by default, before
    the last stage. The other options are those of `demur.wrap`.

    If `risk` cannot be certified, the bundle is written all the same, and refers every image.
    """
    supplied = supply_module(module, layer=layer, size=size)
    result = demur.wrap(
        supplied,
        data,
        out=out,
        size=size,
        seed=seed,
        overwrite=overwrite,
        progress=progress,
        **options,
    )
    assert result.folder
    return demur.load(result.folder)
