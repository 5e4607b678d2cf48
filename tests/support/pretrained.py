"""Pretrained weights from the Hugging Face Hub."""

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError


def require(repository):
    """Skip only if the Hub is out of reach. Any later failure to load the model is a fault."""
    try:
        hf_hub_download(repository, "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip(f"needs to download {repository} from the Hugging Face Hub")
