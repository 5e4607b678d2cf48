"""Downloads from the Hugging Face Hub."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

from demur.schema.errors import ModelError
from demur.wrapping.hub_names import without_hub

_WEIGHTS = "model.safetensors"
_SETTINGS = ["config.json", "preprocessor_config.json", "README.md"]


def download_weights(repository: str) -> Path:
    try:
        return Path(hf_hub_download(repository, _WEIGHTS))
    except Exception as error:  # the hub's errors share no base
        raise ModelError(
            f"Cannot download {repository} from the Hugging Face Hub. Offline, fetch its "
            f"{_WEIGHTS} on another machine, and give it with --weights. {error}"
        ) from error


def download_folder(name: str) -> Path:
    """`name` is OWNER/MODEL, or OWNER/MODEL@REVISION. No code is fetched."""
    repository, _, revision = without_hub(name).partition("@")
    try:
        for weights in ("model*.safetensors*", "pytorch_model*.bin*"):
            wanted = [*_SETTINGS, weights]
            folder = snapshot_download(repository, revision=revision or None, allow_patterns=wanted)
            if any(Path(folder).glob(weights)):
                break
    except Exception as error:  # the hub's errors share no base
        raise ModelError(
            f"{name} is no file or folder, and cannot be downloaded from the Hugging Face Hub. "
            f"{str(error).strip().partition(chr(10))[0]}"
        ) from error
    return Path(folder)


def settings_folder(repository: str, revision: str) -> Path | None:
    """The small files of a model that is already in use. None if the Hub is out of reach."""
    with suppress(Exception):  # the hub's errors share no base
        return Path(snapshot_download(repository, revision=revision, allow_patterns=_SETTINGS))
    return None
