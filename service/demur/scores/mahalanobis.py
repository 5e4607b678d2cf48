"""Distance from the training features. The graph holds the means and the whitening."""

from demur.schema.arrays import Outputs
from demur.scores.method_scores import Offer


def offer(outputs: Outputs) -> Offer:
    distance = outputs["mahalanobis"]
    return Offer(ood=distance, details={"distance": distance})
