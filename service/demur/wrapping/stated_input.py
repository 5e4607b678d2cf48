"""What a model's files say of its input, in the terms of `wrap`'s flags."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from demur.schema.errors import ModelError
from demur.schema.manifest import Fit, Interpolation
from demur.wrapping.beside import file_beside, settings_beside
from demur.wrapping.conventions import ChannelOrder

PROCESSOR = "preprocessor_config.json"
# These transformers processors divide the size by a crop share, which old files leave out.
_CROP_SHARES = {"convnext": 0.875, "levit": 0.875, "poolformer": 0.9}
# For these, a size that is one number is the shorter side. For the others, it is both sides.
_BY_SHORTER_SIDE = (*_CROP_SHARES, "bit", "clip", "mobile")
_KNOWN_STEPS = {"resize", "center_crop", "rescale", "normalize", "flip_channel_order"}
_HARMLESS_STEPS = {"convert_rgb", "reduce_labels"}
_PIXEL_RANGES = {
    "nominalrange_0_255": ((0.0,), (1 / 255,)),
    "normalized_0_1": ((0.0,), (1.0,)),
    "normalized_1_1": ((0.5,), (0.5,)),
}


@dataclass(frozen=True, kw_only=True)
class StatedInput:
    """None is what is not stated."""

    where: str = ""
    size: tuple[int, int] | None = None
    fit: Fit | None = None
    resize: tuple[int, int] | None = None
    interpolation: Interpolation | None = None
    rounds_down: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: ChannelOrder | None = None
    unsupported: str | None = None
    """A step before normalisation that demur cannot follow."""
    is_inherited: bool = False
    """It describes the weights that training began with, and training may have departed from it."""


def input_beside(model: Path) -> StatedInput | None:
    if file := file_beside(model, PROCESSOR):
        return from_transformers(settings_beside(model, PROCESSOR), str(file))
    config = settings_beside(model, "config.json")
    if settings := config.get("pretrained_cfg") or ("architecture" in config and config):
        return from_timm(settings, str(file_beside(model, "config.json")))
    return None


def from_timm(config: Mapping[str, Any], where: str) -> StatedInput | None:
    """As `timm.data.create_transform` reads a `pretrained_cfg`."""
    with _reading(where):
        if "input_size" not in config:
            return None
        depth, height, width = map(int, config["input_size"])
        share, mode = float(config.get("crop_pct") or 0.875), config.get("crop_mode") or "center"
        return StatedInput(
            where=where,
            size=(height, width),
            fit="resize" if mode == "squash" else "crop",
            resize=(int(height / share), int(width / share)),
            interpolation=_filter(config.get("interpolation") or "bicubic"),
            mean=numbers(config.get("mean", (0.485, 0.456, 0.406))),
            std=numbers(config.get("std", (0.229, 0.224, 0.225))),
            channels="grey" if depth == 1 else "rgb",
            unsupported=None if mode in ("center", "squash") else f"crop_mode {mode}",
        )


def from_transformers(config: Mapping[str, Any], where: str) -> StatedInput:
    """As an image processor reads its configuration."""
    config = {key: value for key, value in config.items() if value is not None}
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    with _reading(where):
        # The model reads (pixels * gain - offset - mean) / std.
        rescales = config.get("do_rescale", True)
        gain = 255 * float(config.get("rescale_factor", 1 / 255) if rescales else 1)
        offset = float(rescales and config.get("rescale_offset", False))
        mean, std = np.zeros(1), np.ones(1)
        if config.get("do_normalize", "image_mean" in config) and "mobilevit" not in kind:
            mean, std = (
                np.array(config[key], float, ndmin=1) for key in ("image_mean", "image_std")
            )
        if config.get("include_top"):  # EfficientNet divides once more.
            std = std * config["image_std"]
        step = -1 if config.get("do_flip_channel_order") else 1
        steps = {key[3:] for key, is_on in config.items() if key.startswith("do_") and is_on}
        unknown = [f"do_{name}" for name in sorted(steps - _KNOWN_STEPS - _HARMLESS_STEPS)]
        unknown += ["a processor of its own"] * ("auto_map" in config or "perceiver" in kind)
        stated = _transformers_geometry(config, kind)
        return replace(
            stated,
            where=where,
            interpolation=_filter(config.get("resample", "bilinear")),
            rounds_down=True,
            mean=numbers(((mean + offset) / gain)[::step]),
            std=numbers((std / gain)[::step]),
            channels="bgr" if step < 0 else None,
            unsupported=", ".join(unknown) or stated.unsupported,
        )


def _transformers_geometry(config: Mapping[str, Any], kind: str) -> StatedInput:
    if not (config.get("do_resize", True) and (size := config.get("size"))):
        return StatedInput(unsupported="pictures that are not resized")
    has_edge = isinstance(size, Mapping) and size.get("shortest_edge")
    keeps_shape = has_edge or (isinstance(size, int) and kind.startswith(_BY_SHORTER_SIDE))
    scaled = _sides(has_edge or size)
    crops = config.get("do_center_crop", "crop_size" in config)
    crop = _sides(config["crop_size"]) if crops else None
    if "convnext" in kind:  # It crops by itself, but stretches from 384 pixels on.
        crop, keeps_shape = scaled, scaled[0] < 384
    share = next((each for name, each in _CROP_SHARES.items() if kind.startswith(name)), None)
    if share and keeps_shape:
        side = int(scaled[0] / config.get("crop_pct", share))
        scaled = side, side
    if (keeps_shape and not crop) or (has_edge and size.get("longest_edge")):
        return StatedInput(size=crop or scaled, unsupported="inputs of varying shape")
    return StatedInput(size=crop or scaled, fit="crop" if keeps_shape else "resize", resize=scaled)


def from_onnx(metadata: Mapping[str, str], where: str, *, takes_floats: bool) -> StatedInput:
    """The image metadata of the ONNX standard, and that of Ultralytics' classifiers."""
    said = {key.casefold(): str(value).casefold() for key, value in metadata.items()}
    stated = StatedInput(where=where, is_inherited=True)  # Exporters copy it from templates.
    if (order := said.get("image.bitmappixelformat", "")[:3]) in ("rgb", "bgr"):
        stated = replace(stated, channels=cast("ChannelOrder", order))
    if takes_floats and (scale := _PIXEL_RANGES.get(said.get("image.nominalpixelrange", ""))):
        stated = replace(stated, mean=scale[0], std=scale[1])
    if (said.get("author"), said.get("task")) == ("ultralytics", "classify"):
        with _reading(where):
            size = _sides(said["imgsz"].strip("[]").split(","))
        fit: Fit = "crop" if size[0] == size[1] else "resize"
        stated = replace(stated, size=size, resize=size, fit=fit, interpolation="bilinear")
    return stated


def numbers(values: Any) -> tuple[float, ...]:
    """Rounded, so that 0.485 / (255 * (1 / 255)) is 0.485 again."""
    if not np.isfinite(found := np.array(values, float).ravel()).all():
        raise ValueError(f"{found.tolist()} are not all numbers")
    return tuple(float(f"{each:.12g}") for each in found)


def _filter(name: object) -> Interpolation:
    for number, each in enumerate(get_args(Interpolation)):
        if str(name).strip().lower() in (each, str(number)):
            return cast("Interpolation", each)
    raise ValueError(f"{name!r} is no interpolation filter")


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, Mapping):
        size = size["height"], size["width"]
    height, width = (size, size) if isinstance(size, int | float | str) else size
    return int(height), int(width)


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        with np.errstate(all="raise"):
            yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f"{where} describes the model's input, but a value is missing or wrong ({error}). "
            "Mend or remove it."
        ) from error
