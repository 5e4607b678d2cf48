"""What `--backbone` and `--weights` name: a timm network, its weights and their normalisation."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import timm
from huggingface_hub import try_to_load_from_cache

from demur.schema.errors import UsageError
from demur.text import some_of
from demur.wrapping.beside import Origin, origin_of, settings_beside
from demur.wrapping.hub_names import is_hub_name, without_hub
from demur.wrapping.stated_input import input_beside
from demur_training.model.checkpoint_input import checkpoint_input
from demur_training.model.hub import download_folder
from demur_training.model.weight_files import WeightFile, weight_files
from demur_training.recipe import SMALL

DINOV2 = {"dinov2-small": "vit_small_patch14_dinov2", "dinov2-base": "vit_base_patch14_dinov2"}
_DINOV2_BY_WIDTH = {384: "dinov2-small", 768: "dinov2-base"}
# Its own 518 would take a CPU fifteen times as long.
_DINOV2_SIDE = 154


def short_name(name: str) -> str:
    """
    >>> short_name("hf-hub:timm/resnet18.a1_in1k"), short_name("facebook/dinov2-small")
    ('resnet18.a1_in1k', 'dinov2-small')
    """
    owner, _, model = without_hub(name).partition("/")
    is_known = (owner, True) in (("timm", "@" not in model), ("facebook", model in DINOV2))
    return model if is_known and model and not Path(name).exists() else name


def resolve_backbone(name: str, weights: Path | None) -> tuple[str, Path | None]:
    """A downloaded folder, or another repository, becomes its architecture and its weights."""
    name = short_name(name)
    if name in (SMALL, *DINOV2) or ("/" not in name and timm.is_model(name)):
        return name, weights
    folder = download_folder(name) if is_hub_name(name) else Path(name).expanduser()
    if not folder.is_dir():
        return name, weights
    config = settings_beside(folder / "weights", "config.json")
    if config.get("model_type") == "dinov2" and config.get("hidden_size") in _DINOV2_BY_WIDTH:
        return _DINOV2_BY_WIDTH[config["hidden_size"]], weights or folder
    if "architecture" not in config:
        raise UsageError(
            f"{name} is neither a timm model nor a small or base DINOv2. To train on it, name its "
            "timm twin, such as resnet50.a1_in1k. To certify it as it is, use demur wrap."
        )
    return str(config["architecture"]), weights or folder


def timm_config(name: str) -> dict[str, Any]:
    with suppress(RuntimeError):  # a known model with an unknown tag
        if config := timm.get_pretrained_cfg(DINOV2.get(name, name)):
            return dict(config.to_dict())  # type: ignore[no-untyped-call]
    raise UsageError(
        f"--backbone must be {SMALL}, {', '.join(DINOV2)}, a timm name such as "
        f"resnet18.a1_in1k, or a model's folder, not {name!r}."
    )


def usual_side(name: str, weights: Path | None = None) -> int:
    if name in DINOV2:
        return _DINOV2_SIDE
    stated = weights and input_beside(weight_files(weights)[0])
    return int(((stated and stated.size) or timm_config(name)["input_size"])[-1])


def normalisation(name: str, file: WeightFile | None) -> tuple[Any, Any]:
    """The mean and std. An architecture's tags may differ in them, so a file's is never guessed."""
    config = timm_config(name)
    usual = config["mean"], config["std"]
    stated = file and (input_beside(file.path) or checkpoint_input(file, name))
    if stated and stated.mean and stated.std:
        own = np.resize(stated.mean, 3).tolist(), np.resize(stated.std, 3).tolist()
        if stated.channels == "bgr" or ("." in name and not np.allclose(own, usual, atol=1e-3)):
            raise UsageError(
                f"{stated.where} states another input than {name} takes. Check that these are its "
                "weights, or leave out the tag after the dot."
            )
        return own
    if file and "." not in name:
        tags = timm.list_pretrained(f"{name}.*")
        kinds = {(tuple(c["mean"]), tuple(c["std"])): t for t in tags for c in [timm_config(t)]}
        if len(kinds) > 1:
            raise UsageError(
                f"Weights for {name} differ in how their input is normalised, and nothing says how "
                f"{file.path.name}'s is. Put its config.json beside it, or name its tag in "
                f"--backbone, such as {some_of([*kinds.values()])}."
            )
    return usual


def backbone_origin(name: str, file: Path | None, *, is_own_file: bool) -> Origin:
    """A user's file has the licence of a tag only if the user names that tag."""
    config = timm_config(name)
    if not file and (repository := config.get("hf_hub_id")):  # timm has just downloaded it.
        names = ("model.safetensors", config.get("hf_hub_filename") or "pytorch_model.bin")
        cached = (try_to_load_from_cache(repository, each) for each in names)
        file = next((Path(each) for each in cached if isinstance(each, str)), None)
    licence = None if is_own_file and "." not in name else config.get("license")
    if not file:
        return {"source": config.get("url") or name, **({"licence": licence} if licence else {})}
    stated = settings_beside(file, "config.json").get("pretrained_cfg", {}).get("license")
    return origin_of(file, licence=stated or licence)
