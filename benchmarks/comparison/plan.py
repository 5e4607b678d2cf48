"""Which networks are trained, and on what."""

from dataclasses import dataclass
from typing import Literal

SIZE = 32
EPOCHS = 16
LEFT_OUT = ("basophil", "erythroblast")
THINNED = "monocyte"
WRONG_LABELS = 0.2

_COMBINED = "sync,dropout,gem,marvel,cupid,mahalanobis"


@dataclass(frozen=True)
class Entry:
    name: str
    methods: str
    """As for `--methods`."""
    seed: int = 0
    epochs: int = EPOCHS
    change: Literal["none", "long-tail", "thinned", "noisy"] = "none"
    """What is done to the data. Only `long-tail` has all eight classes."""

    @property
    def key(self) -> str:
        return f"{self.name}.{self.change}.{self.epochs}.{self.seed}"


PLAN = [
    # These five are also the ensemble.
    *(Entry("plain", "softmax", seed) for seed in range(5)),
    Entry("plain", "softmax", epochs=2 * EPOCHS),
    Entry("combined", ""),
    *(Entry(name, name) for name in ("sync", "gem", "marvel")),
    *(Entry("plain", "softmax", seed, change="long-tail") for seed in range(3)),
    *(Entry("marvel", "marvel", seed, change="long-tail") for seed in range(3)),
    *(Entry("combined", _COMBINED, change=each) for each in ("long-tail", "thinned", "noisy")),
]
