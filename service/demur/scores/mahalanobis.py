"""Distance from the training features. The graph holds the means and the whitening."""

from demur.schema.arrays import Outputs
from demur.scores.method_scores import MethodScores


def score(outputs: Outputs) -> MethodScores:
    distance = outputs["mahalanobis"]
    return MethodScores(ood=distance, details={"distance": distance})
