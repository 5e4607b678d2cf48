"""Settles a foreign model's input: as its files state it, unless a flag says otherwise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from demur.progress import Progress
from demur.schema.errors import UsageError
from demur.schema.manifest import Fit, Scaling
from demur.workflows.options import ForeignModelOptions
from demur.wrapping.conventions import InputForm, Layout, OutputKind
from demur.wrapping.stated_input import StatedInput
from demur.wrapping.wrapped_model import ModelDescription


def describe(
    stated: StatedInput,
    size: Any,
    options: ForeignModelOptions,
    *,
    classes: Sequence[str],
    layout: Layout = "nchw",
    output: OutputKind = "logits",
    progress: Progress,
) -> ModelDescription:
    given: dict[str, Any] = {**options, "size": size}

    def chosen(name: str, default: Any = None) -> Any:
        flag, own = given[name], getattr(stated, name)
        if flag is not None and own is not None and not _same(flag, own):
            progress.warn(f"--{name} is followed, but {stated.where} states {own}.")
        return next((each for each in (flag, own) if each is not None), default)

    if not (shape := chosen("size")):
        raise UsageError("Nothing states the size of the model's input. Pass --size, such as 224.")
    mean, std = tuple(chosen("mean", (0, 0, 0))), tuple(chosen("std", (1, 1, 1)))
    form = InputForm(mean=mean, std=std, layout=layout, channels=chosen("channels", "rgb"))
    fit, scaled = _geometry(stated, shape, chosen("fit"), given)
    interpolation, scaling = chosen("interpolation", scaled and "bilinear"), None
    if interpolation:
        height, width = scaled or shape
        if height < shape[0] or width < shape[1]:
            raise UsageError(
                f"The picture would be scaled to {height}x{width}, and padded to the input's "
                "size. demur does not pad. Pass a --resize that is at least --size."
            )
        try:
            scaling = Scaling(
                height=height,
                width=width,
                interpolation=interpolation,
                rounds_down=stated.rounds_down,
            )
        except ValidationError:
            raise UsageError(f"{height}x{width} is no usable size. Check {stated.where}.") from None
    is_given = any(given[name] is not None for name in ("mean", "std"))
    declared = ModelDescription(
        classes=classes,
        shape=shape,
        form=form,
        output=output,
        fit=fit,
        scaling=scaling,
        scale_is_assumed=not is_given and (stated.is_inherited or stated.mean is None),
    )
    source = f"{stated.where} and the flags" if stated.size or stated.mean else "the flags alone"
    progress.note(f"The model's input, from {source}: {declared.flags()}")
    return declared


def _geometry(
    stated: StatedInput, shape: tuple[int, int], fit: Fit | None, given: dict[str, Any]
) -> tuple[Fit, tuple[int, int] | None]:
    """How the picture is fitted, and to what size it is scaled before its centre is cut."""
    if isinstance(resize := given["resize"], int):
        return given["fit"] or "crop", (resize, resize)
    if resize:
        return given["fit"] or "resize", resize
    if stated.unsupported and not given["fit"]:
        raise UsageError(
            f"{stated.where} asks for {stated.unsupported}, which demur cannot follow. To certify "
            "the model behind other preprocessing, name that with --fit or --resize."
        )
    if stated.resize and stated.size and fit and fit == stated.fit and min(stated.size) > 0:
        height, width = (
            a * b // c for a, b, c in zip(stated.resize, shape, stated.size, strict=True)
        )
        return fit, (height, width)
    return fit or "resize", None


def _same(flag: Any, own: Any) -> bool:
    if isinstance(flag, str):
        return bool(flag == own)
    return bool(np.allclose(np.resize(flag, 6), np.resize(own, 6), rtol=0.01))
