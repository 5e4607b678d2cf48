"""What one method can contribute to an Answer. Arrays have the batch as their first axis."""

from dataclasses import dataclass, field

from demur.schema.arrays import Floats
from demur.scores.per_class import PerClass


@dataclass(slots=True)
class Decomposition:
    """Uncertainty in nats."""

    aleatoric: Floats
    epistemic: Floats
    per_class: PerClass | None = None


@dataclass(slots=True)
class MethodScores:
    """A method fills in what it has. Tuning picks one method for each field of the Answer."""

    probabilities: Floats | None = None
    uncertainty: Decomposition | None = None
    selection: Floats | None = None
    """In [0, 1]; higher is safer to answer."""
    ood: Floats | None = None
    """Higher is more foreign."""
    quality: Floats | None = None
    """Probabilities of known, spoilt and foreign."""
    details: dict[str, Floats] = field(default_factory=dict)
    """Shown under `methods` in the Answer."""
