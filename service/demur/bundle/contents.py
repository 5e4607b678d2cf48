"""A bundle in memory, and the layout of its array files."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.policy.series import SeriesTable
from demur.schema.arrays import Floats, Ints, Outputs
from demur.schema.manifest import BaseManifest, Manifest, Precision, UpscaleManifest
from demur.scores.combine import Evidence

MANIFEST = "bundle.json"
CARD = "card.md"
PROBES = "probes.npz"
SCORES = "scores.npz"
SEEN = "seen.npz"
TORCHSCRIPT = "model.torchscript.pt"
GRAPH_FILES: dict[Precision, str] = {"float32": "model.onnx", "int8": "model.int8.onnx"}
OWN_FILES = {MANIFEST, CARD, PROBES, SCORES, SEEN, TORCHSCRIPT, *GRAPH_FILES.values()}

_Manifest = TypeVar("_Manifest", bound=BaseManifest)


@dataclass(frozen=True)
class ScoreTable:
    """What the rule saw of one split, with the labels."""

    evidence: Evidence
    labels: Ints
    weights: Floats
    """How much of an independent unit each image is."""
    sources: Sequence[str] | None = None
    """Each image's cell in the column that names the strata."""
    series: SeriesTable | None = None

    def arrays(self) -> dict[str, NDArray[Any]]:
        columns = {field.name: getattr(self.evidence, field.name) for field in fields(Evidence)}
        present = {name: column for name, column in columns.items() if column is not None}
        if self.sources is not None:
            present["sources"] = np.array(self.sources, dtype=str)
        if self.series is not None:
            present |= {f"series_{name}": each for name, each in self.series._asdict().items()}
        return present | {"labels": self.labels, "weights": self.weights}


@dataclass(frozen=True)
class _Contents(Generic[_Manifest]):
    manifest: _Manifest
    files: Mapping[str, bytes]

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
        return type(self)(self.manifest.model_copy(update={"files": hashes}), self.files)

    def with_card(self, card: str) -> Self:
        return type(self)(self.manifest, {**self.files, CARD: card.encode()}).sealed()


class Bundle(_Contents[Manifest]):
    def version(self, precision: Precision) -> str:
        """A hash of the graph and all that turns its outputs into decisions.

        The parts are listed one by one so that a new manifest field leaves old versions alone.
        """
        manifest = self.manifest
        graph = manifest.graphs[precision]
        tuning, calibration = graph.tuning, graph.calibration
        parts = (
            manifest.files[graph.file],
            manifest.classes,
            manifest.preprocessing.model_dump(exclude_defaults=True),
            manifest.policy.model_dump(exclude_defaults=True),
            tuning.model_dump(include={"sources", "temperature", "gates"}, exclude_none=True),
            [(each.risk, each.threshold) for each in calibration.certificates],
            calibration.set_threshold,
        )
        triage = calibration.triage
        added = [
            triage and (triage.clear_below, triage.urgent_above),
            [
                (each.risk, name, stratum.threshold)
                for each in calibration.certificates
                for name, stratum in (each.strata or {}).items()
            ],
            [(each.risk, each.threshold) for each in calibration.series_certificates],
        ]
        return hashlib.sha256(ascii((*parts, *filter(None, added))).encode()).hexdigest()[:8]

    def scores(self, precision: Precision, split: Literal["tune", "calibration"]) -> ScoreTable:
        columns = self.arrays(SCORES, f"{precision}/{split}/")
        labels, weights = columns.pop("labels"), columns.pop("weights")
        sources = columns.pop("sources").tolist() if "sources" in columns else None
        series = None
        if "series_labels" in columns:
            series = SeriesTable(*(columns.pop(f"series_{name}") for name in SeriesTable._fields))
        return ScoreTable(Evidence(**columns), labels, weights, sources, series)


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
