"""What every encoder offers, whether it was trained here, wrapped, or taken from a bundle.

The names of the tensors are the whole contract. They stay in a bundle's graphs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto

from demur.encoders.graphs import Session, Shortcut, part
from demur.schema.manifest import Precision

FEATURES = "features/"
LAYER = f"{FEATURES}layer"
"""With a number, which rises with depth: the channel means of one layer."""
EMBEDDING = f"{FEATURES}embedding"
"""What the logits are made from, where that is not the last layer."""
COLOUR = f"{FEATURES}colour"
"""The picture's mean colour, where the encoder computes it anyway."""
LOGITS = "logits"


@dataclass(frozen=True)
class Encoder:
    graphs: Mapping[Precision, ModelProto]
    """float32 first. All give the same features, and any logits and learned heads."""
    methods: Sequence[str] = ()
    """The entries of `demur.scores.METHODS` that can be scored from those outputs."""
    shortcuts: Mapping[Precision, Shortcut] = field(default_factory=dict)
    """To each graph's layers and colour."""

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.graphs["float32"].graph.output]

    @property
    def layers(self) -> list[str]:
        """Shallowest first."""
        names = (name for name in self.outputs if name.startswith(LAYER))
        return sorted(names, key=lambda name: int(name.removeprefix(LAYER)))

    @property
    def features(self) -> list[str]:
        """The layers, and any embedding after them."""
        return [*self.layers, *(name for name in self.outputs if name == EMBEDDING)]

    def session(
        self, precision: Precision, tensors: Sequence[str], heads: GraphProto | None = None
    ) -> Session:
        """Compute only `tensors`, which belong to the encoder or to `heads` that follow it."""
        shortcut = self.shortcuts.get(precision)
        given = [*self.layers, COLOUR, *shortcut.also] if shortcut else []
        return Session(part(self.graphs[precision], tensors, given=given, then=heads), shortcut)
