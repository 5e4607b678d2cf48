"""Opens whatever a torch tool wrote: weights, a checkpoint, TorchScript or a Hub folder."""

import io
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from torch import nn
from torch.jit._serialization import load  # torch 2.16 no longer exports it from `torch.jit`

from demur.schema.errors import ModelError, UsageError
from demur.text import some_of
from demur.wrapping.beside import origin_of, settings_beside
from demur.wrapping.class_order import stated_beside, stated_in
from demur.wrapping.hub_names import is_hub_name
from demur.wrapping.stated_input import input_beside
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel
from demur_training.model.backbone_names import short_name
from demur_training.model.checkpoint_input import checkpoint_input, tag_config
from demur_training.model.hub import download_folder
from demur_training.model.weight_files import USE_PYTHON, WeightFile, is_torchscript, weight_files
from demur_training.wrapping.torch_module import TorchModule, supply_module
from demur_training.wrapping.weights import load_network


def supply_files(name: str, *, backbone: str | None, layer: str | None = None) -> SuppliedModel:
    """`demur.wrap` imports this only when it is needed, because `demur` runs without torch."""
    path = download_folder(name) if is_hub_name(name) else Path(name)
    files = weight_files(path)
    file, config = files[0], settings_beside(files[0], "config.json")
    is_saved = "model_type" in config and file.name.startswith(
        ("model.", "model-", "pytorch_model")
    )
    if not backbone and is_torchscript(file):
        supplied = supply_module(_load_torchscript(file), layer=layer)
    elif not backbone and is_saved:
        supplied = supply_module(_load_transformers(file), layer=layer)
    else:
        supplied = _supply_weights(WeightFile.read(file), backbone, config, layer)
    return replace(
        supplied,
        classes=stated_beside(file) or supplied.classes,
        input=input_beside(file) or supplied.input,
        origin=origin_of(*files, licence=supplied.origin.get("licence")),
    )


def _supply_weights(
    file: WeightFile, backbone: str | None, config: dict[str, Any], layer: str | None
) -> SuppliedModel:
    named = (backbone, config.get("architecture"), file.settings.get("arch"))
    if not (name := short_name(next((each for each in named if isinstance(each, str)), ""))):
        raise UsageError(
            f"{file.path} holds weights, but does not name their network. Pass its timm or "
            f"torchvision name with --backbone. For any other network: {USE_PYTHON}"
        )
    if config.get("architecture", base := name.partition(".")[0]) != base:
        raise UsageError(
            f"The config.json beside {file.path} is for {config['architecture']}, not {name}. "
            "Drop --backbone, or move the weights."
        )

    def open_network(declared: ModelDescription) -> TorchModule:
        network = load_network(file, name, declared, config.get("model_args"))
        return TorchModule(network, declared, layer=layer)

    licence = (config.get("pretrained_cfg") or tag_config(file, name)).get("license")
    return SuppliedModel(
        open_network,
        classes=stated_in(file.settings, str(file.path)),
        input=checkpoint_input(file, name),
        origin={"licence": licence} if licence else {},
    )


def _load_torchscript(file: Path) -> nn.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch deprecates TorchScript
            module: nn.Module = load(io.BytesIO(file.read_bytes()), map_location="cpu")
    except RuntimeError as error:
        raise ModelError(f"torch cannot load the TorchScript in {file}: {error}") from error
    return module


def _load_transformers(file: Path) -> nn.Module:
    if not find_spec("transformers"):
        raise UsageError(f"{file.parent} is a transformers model. Run: pip install transformers")
    from transformers import AutoModelForImageClassification

    try:
        module, found = AutoModelForImageClassification.from_pretrained(
            file.parent,
            use_safetensors=file.suffix == ".safetensors",
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Exception as error:  # its errors share no base
        cause = " ".join(str(error).split())[:200]
        raise ModelError(
            f"transformers cannot load {file.parent} as an image classifier: {cause} {USE_PYTHON}"
        ) from error
    if missing := sorted(found["missing_keys"]):  # transformers would leave them random.
        raise ModelError(
            f"The transformers model in {file.parent} is not a whole classifier: it has no "
            f"{some_of(missing)}. To train heads on a backbone, use demur train --backbone."
        )
    return cast("nn.Module", module)
