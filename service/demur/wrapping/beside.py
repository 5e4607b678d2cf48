"""The files that training tools write beside a model, and what they say of its weights' origin."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from demur.progress import Progress
from demur.schema.errors import ModelError

Origin: TypeAlias = dict[str, str]
"""Any of `source`, `revision`, `sha256` and `licence`. It holds no path of this machine."""

_IN_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})/")
_NON_COMMERCIAL = re.compile(r"\bnc\b|non.?commercial|research", re.IGNORECASE)


def file_beside(model: Path, name: str) -> Path | None:
    # A Hugging Face repository keeps its exports one folder below its configuration.
    folders = [model.parent, *[model.parent.parent] * (model.parent.name == "onnx")]
    return next(filter(Path.is_file, (folder / name for folder in folders)), None)


def settings_beside(model: Path, name: str) -> dict[str, Any]:
    """The JSON object in that file. It is empty if there is none."""
    if not (file := file_beside(model, name)):
        return {}
    try:
        settings = json.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(
            f"{file} may describe the model, but is not JSON in UTF-8 ({error}). Mend or remove it."
        ) from error
    return settings if isinstance(settings, dict) else {}


def origin_of(*files: Path, licence: object = None) -> Origin:
    """`licence` stands in if no model card lies beside the weights. Each shard has a hash."""
    first, hashes = files[0], []
    for file in files:
        with file.open("rb") as weights:
            hashes.append(hashlib.file_digest(weights, "sha256").hexdigest())
    origin = {"source": first.name, "sha256": " ".join(hashes), "licence": str(licence or "")}
    with suppress(OSError):  # What `hf download --local-dir` leaves.
        noted = first.parent / ".cache/huggingface/download" / f"{first.name}.metadata"
        if (lines := noted.read_text(errors="replace").split())[1:2] == hashes[:1]:
            origin["revision"] = lines[0]
    return {key: value for key, value in (origin | origin_in(first)).items() if value}


def origin_in(model: Path) -> Origin:
    """What the model's folder says: by its place in the Hub's cache, and by its card."""
    origin = {"licence": licence} if (licence := _licence_beside(model)) else {}
    if cached := _IN_HUB_CACHE.search(model.absolute().as_posix()):
        origin |= {"source": f"{cached[1]}/{cached[2]}", "revision": cached[3]}
    return origin


def warn_of_licence(origin: Origin, progress: Progress) -> None:
    if _NON_COMMERCIAL.search(licence := origin.get("licence", "")):
        progress.warn(
            f"The weights' licence, {licence}, may forbid commercial use. The bundle holds them."
        )


def _licence_beside(model: Path) -> str | None:
    """From the front matter of a model card. The Hub puts a rare licence under `license_name`."""
    card = file_beside(model, "README.md")
    text = card.read_text(encoding="utf-8-sig", errors="replace").lstrip() if card else ""
    front = text[3:].partition("\n---")[0] if text.startswith("---") else ""
    found = dict(re.findall(r"^license(_name)?:[\s\"'\[-]*([^\"'\]\n]+)", front, re.MULTILINE))
    return (found.get("_name") or found.get("", "")).strip() or None
