"""The quality head: a known picture, a spoilt picture of a known subject, or a foreign one."""

from demur.schema.arrays import Outputs
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import softmax

KNOWN, SPOILT, FOREIGN = range(3)


def score(outputs: Outputs) -> MethodScores:
    return MethodScores(quality=softmax(outputs["quality_logits"]))
