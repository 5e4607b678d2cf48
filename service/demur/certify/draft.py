"""A model between fitting and certifying, and the runtimes that score with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from demur.bundle.seen import Seen
from demur.certify.tuning import Contenders
from demur.inference.scorer import Scorer
from demur.runtimes import Runtime, open_runtime
from demur.schema.manifest import Precision, Preprocessing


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

    def scorer(self, precision: Precision) -> Scorer:
        return Scorer(self.cached.get(precision) or self.runtime(precision), self.methods)

    def runtime(self, precision: Precision) -> Runtime:
        return open_runtime(self.graphs[precision], device="cpu")
