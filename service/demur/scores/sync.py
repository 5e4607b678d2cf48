"""SYNC's two confidences: its selection head and the softmax power (SMP) score."""

from scipy.special import expit

from demur.schema.arrays import Floats, Outputs
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import softmax

SMP_GAMMA = 2.5


def score(outputs: Outputs, *, name: str = "sync") -> MethodScores:
    selection = expit(outputs[f"{name}_logit"])
    return MethodScores(probabilities=softmax(outputs["logits"]), selection=selection)


def smp(confidence: Floats, *, gamma: float = SMP_GAMMA) -> Floats:
    """Ranks exactly as the top probability does; gamma matters only in training."""
    return confidence**gamma
