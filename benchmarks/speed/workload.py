"""The model and the picture that are timed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from demur.bundle.locate import find_bundle
from demur.bundle.store import read_bundle
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.schema.manifest import Precision
from demur.schema.model_info import Device, ModelInfo


@dataclass(frozen=True)
class Workload:
    model: str
    jpeg: Path
    device: Device

    @cached_property
    def classifier(self) -> Classifier:
        name, folder = find_bundle(self.model)
        return Classifier(
            read_bundle(folder), name=name, choice=RuntimeChoice(device=self.device, threads=1)
        )

    @property
    def info(self) -> ModelInfo:
        return self.classifier.info

    @property
    def route(self) -> str:
        return f"/v1/models/{self.info.name}/predict"

    def graph(self, precision: Precision | None = None) -> bytes:
        """By default, the one that is served."""
        bundle = read_bundle(find_bundle(self.model)[1])
        return bundle.files[bundle.manifest.graphs[precision or self.info.precision].file]
