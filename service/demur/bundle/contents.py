"""A bundle in memory, and the layout of its array files."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from demur.policy.scored import ScoreTable
from demur.schema.arrays import Outputs
from demur.schema.manifest import BaseManifest, Manifest, Precision, Scope, UpscaleManifest

MANIFEST = "bundle.json"
CARD = "card.md"
PROBES = "probes.npz"
SCORES = "scores.npz"
SEEN = "seen.npz"
GROUPS = ".groups.npz"
"""Added to the name of a bundle's folder, it names the file that recognises its groups."""
TORCHSCRIPT = "model.torchscript.pt"
GRAPH_FILES: dict[Precision, str] = {"float32": "model.onnx", "int8": "model.int8.onnx"}
OWN_FILES = {MANIFEST, CARD, PROBES, SCORES, SEEN, TORCHSCRIPT, *GRAPH_FILES.values()}

_Manifest = TypeVar("_Manifest", bound=BaseManifest)


@dataclass(frozen=True)
class _Contents(Generic[_Manifest]):
    manifest: _Manifest
    files: Mapping[str, bytes]
    groups: bytes | None = None
    """The file beside the bundle, if there is one. Unlike the bundle, it must stay private."""

    def arrays(self, file: str, folder: str = "") -> dict[str, NDArray[Any]]:
        """The arrays in one of the bundle's .npz files whose names start with `folder`."""
        with np.load(io.BytesIO(self.files[file]), allow_pickle=False) as stored:
            return {
                name.removeprefix(folder): stored[name]
                for name in stored.files
                if name.startswith(folder)
            }

    def sealed(self) -> Self:
        """Record the files' hashes in the manifest."""
        hashes = {name: hashlib.sha256(self.files[name]).hexdigest() for name in sorted(self.files)}
        return replace(self, manifest=self.manifest.model_copy(update={"files": hashes}))

    def with_card(self, card: str) -> Self:
        return replace(self, files={**self.files, CARD: card.encode()}).sealed()


class Bundle(_Contents[Manifest]):
    def version(self, precision: Precision) -> str:
        """A hash of the graph and all that turns its outputs into decisions.

        The parts are listed one by one so that a new manifest field leaves old versions alone.
        """
        manifest = self.manifest
        graph = manifest.graphs[precision]
        scopes = {*Scope.model_fields, "cuts"}
        parts = (
            manifest.files[graph.file],
            manifest.classes,
            manifest.preprocessing.model_dump(exclude_defaults=True),
            manifest.policy.model_dump(exclude_defaults=True),
            graph.tuning.model_dump(
                include={"sources", "temperature", "gates", "veto"}, exclude_none=True
            ),
            [
                each.model_dump(include=scopes, exclude_defaults=True)
                for each in graph.calibration.claims
            ],
            graph.calibration.set_threshold,
        )
        return graph.version or hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]

    def scores(self, precision: Precision, split: Literal["tune", "calibration"]) -> ScoreTable:
        return ScoreTable.from_arrays(self.arrays(SCORES, f"{precision}/{split}/"))


class UpscaleBundle(_Contents[UpscaleManifest]):
    def version(self, precision: Precision = "float32") -> str:
        """A hash of the graph and all that turns its outputs into an answer."""
        manifest, graph = self.manifest, self.manifest.graphs[precision]
        parts = (
            manifest.files[graph.file],
            manifest.preprocessing.model_dump(exclude_defaults=True),
            graph.ood_gate,
            graph.map_scales.model_dump(),
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


AnyBundle: TypeAlias = Bundle | UpscaleBundle


def pack_arrays(folders: Mapping[str, Outputs]) -> bytes:
    """An .npz file whose names are `folder/array`."""
    buffer = io.BytesIO()
    named = {
        f"{folder}/{name}": array
        for folder, arrays in folders.items()
        for name, array in arrays.items()
    }
    np.savez_compressed(buffer, allow_pickle=False, **named)
    return buffer.getvalue()


def backbone_of(manifest: Manifest) -> dict[str, JsonValue]:
    """The settings of its training that say which network reads the image."""
    settings = manifest.provenance.get("training")
    if not isinstance(settings, dict):
        return {}
    return {name: settings[name] for name in ("backbone", "depth", "pooling") if name in settings}
