"""SYNC's two confidences: its selection head and the softmax power (SMP) score."""

from scipy.special import expit

from demur.schema.arrays import Floats, Outputs
from demur.scores.method_scores import Offer
from demur.scores.numerics import softmax

SMP_GAMMA = 2.5


def offer(outputs: Outputs, *, name: str = "sync") -> Offer:
    selection = expit(outputs[f"{name}_logit"])
    return Offer(probabilities=softmax(outputs["logits"]), selection=selection)


def smp(confidence: Floats, *, gamma: float = SMP_GAMMA) -> Floats:
    """Ranks exactly as the top probability does; gamma matters only in training."""
    return confidence**gamma
