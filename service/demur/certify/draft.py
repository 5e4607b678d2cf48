"""A model between fitting and certifying, and the runtimes that score with it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import JsonValue

from demur.bundle.probes import disagreement
from demur.bundle.seen import Seen
from demur.certify.tuning import Contenders
from demur.inference.scorer import Scorer
from demur.runtimes import Runtime, onnx_stays_on_cpu, open_runtime
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import DeviceError
from demur.schema.manifest import Precision, Preprocessing
from demur.schema.model_info import Device
from demur.scores.grades import LIKELIEST

logger = logging.getLogger("demur")


@dataclass(frozen=True)
class Draft:
    """A model whose weights are frozen, and which has no thresholds yet."""

    classes: Sequence[str]
    preprocessing: Preprocessing
    methods: Sequence[str]
    graphs: Mapping[Precision, bytes]
    seen: Seen
    """The images and groups that it was fitted or tuned on."""
    torchscript: bytes | None = None
    provenance: Mapping[str, JsonValue] = field(default_factory=dict)
    contenders: Contenders | None = None
    cached: Mapping[Precision, Runtime] = field(default_factory=dict)
    """Runtimes that give these graphs' own outputs, with part of the work read from a cache."""
    device: Device = "auto"
    """Unless it is "cpu", ONNX Runtime scores float32 on a GPU if it can."""

    @property
    def allowed(self) -> Contenders:
        """`contenders`, and for a wrapped model no guess but its own."""
        has_own = self.provenance.get("wrapped") and not self.provenance.get("adapted")
        own = {"guess": [LIKELIEST]} if has_own else {}
        return {**(self.contenders or {}), **own}

    def scorer(self, precision: Precision) -> Scorer:
        quick = self.cached.get(precision)
        if not quick and precision == "float32" and not onnx_stays_on_cpu(self.device):
            with suppress(DeviceError):
                quick = open_runtime(self.graphs[precision], device="cuda", fixed_size=True)
        if quick and quick.device == "cuda":
            quick = SpotChecked(quick, self.runtime(precision))
        return Scorer(quick or self.runtime(precision), self.methods)

    def runtime(self, precision: Precision) -> Runtime:
        """The graph as it is certified. Stored probes come from here."""
        return open_runtime(self.graphs[precision], device="cpu")


@dataclass
class SpotChecked:
    """Runs on a GPU for as long as each batch's first and last image come out as on the CPU."""

    gpu: Runtime
    cpu: Runtime
    device: str = "cuda"

    def run(self, pixels: Pixels) -> Outputs:
        if self.device == "cuda":
            try:
                found = self.gpu.run(pixels)
                ends = {name: array[[0, -1]] for name, array in found.items()}
                if not (fault := disagreement(ends, self.cpu.run(pixels[[0, -1]]))):
                    return found
            except Exception as error:  # runtimes raise classes of their own
                fault = str(error)
            logger.warning("Scoring on the CPU, since the GPU does not reproduce it: %s", fault)
            self.device = "cpu"
        return self.cpu.run(pixels)
