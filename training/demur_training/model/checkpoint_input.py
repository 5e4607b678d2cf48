"""What a checkpoint, or the name of its network, says of the input that the weights expect."""

from dataclasses import replace
from typing import Any

import timm

from demur.wrapping.stated_input import StatedInput, from_timm, numbers
from demur_training.model.weight_files import WeightFile

_OVERRIDES = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")


def timm_arguments(file: WeightFile) -> dict[str, Any]:
    """Those of timm's training script, if that wrote the file."""
    arguments = file.settings.get("args") if "arch" in file.settings else None
    return arguments if isinstance(arguments, dict) and "crop_pct" in arguments else {}


def tag_config(file: WeightFile, name: str) -> dict[str, Any]:
    """timm's record of the weights that training began with. A bare name has none of its own."""
    trained = str(timm_arguments(file).get("model"))
    is_by_timm = trained.partition(".")[0] == name.partition(".")[0]
    if not ((is_by_timm or "." in name) and timm.is_model(name)):
        return {}
    try:
        config = timm.get_pretrained_cfg(trained if is_by_timm else name)
    except RuntimeError:  # an unknown tag
        return {}
    return dict(config.to_dict()) if config else {}  # type: ignore[no-untyped-call]


def checkpoint_input(file: WeightFile, name: str) -> StatedInput:
    config, arguments = tag_config(file, name), timm_arguments(file)
    if config and arguments:
        depth, *sides = config["input_size"]
        sides = [arguments["img_size"]] * 2 if arguments.get("img_size") else sides
        config["input_size"] = (arguments.get("in_chans") or depth, *sides)
        config |= {key: arguments[key] for key in _OVERRIDES if arguments.get(key)}
    stated = from_timm(config, str(file.path) if arguments else name) or StatedInput()
    if not (saved := _saved_normalisation(file)):
        return replace(stated, is_inherited=not arguments)
    return replace(stated, where=str(file.path), mean=saved[0], std=saved[1])


def _saved_normalisation(file: WeightFile) -> list[tuple[float, ...]]:
    """A mean and a std among the settings, or as buffers of a module around the network."""
    buffers = {k.rpartition(".")[2]: v.tolist() for k, v in file.tensors.items() if v.numel() <= 3}
    try:
        mean, std = (numbers((file.settings | buffers)[key]) for key in ("mean", "std"))
    except (KeyError, TypeError, ValueError):
        return []
    if not ({len(mean), len(std)} <= {1, 3} and min(std) > 0):
        return []
    top = 255 if max(std) > 1 else 1
    return [tuple(value / top for value in each) for each in (mean, std)]
