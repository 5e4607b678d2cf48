"""Each reason for a refusal as one sentence, with the two numbers that were compared."""

import math

from demur.schema.manifest import Gates
from demur.scores.combine import Evidence

SENTENCES = {
    "spoilt": "The picture looks blurred, noisy, too dark or too bright: the picture check scores "
    "it {score}, above its limit of {limit}.",
    "novel": "It is unlike the images that the model knows: the novelty check scores it {score}, "
    "above its limit of {limit}.",
    "foreign": "It is unlike the images that the model knows: the picture check scores it {score}, "
    "above its limit of {limit}.",
    "low_confidence": "The model is not sure enough: its selection score is {score}, and must "
    "reach {limit}.",
    "critical_class_doubt": "The best guess is a safe class, but it may be a critical one: the "
    "doubt between them scores {score}, above its limit of {limit}.",
    "uncertified": "No certificate covers it at this error rate.",
}


def sentence(
    reason: str, evidence: Evidence, row: int, gates: Gates, threshold: float | None
) -> str:
    """Why image `row` was given `reason`."""
    if reason == "out_of_distribution":  # Either gate can give it.
        ood = evidence.ood
        is_novel = ood is not None and gates.ood is not None and ood[row] > gates.ood
        reason = "novel" if is_novel else "foreign"
    kind = "spoilt" if reason == "poor_quality" else reason
    scores, limit = {
        "spoilt": (evidence.unfamiliar, gates.quality),
        "novel": (evidence.ood, gates.ood),
        "foreign": (evidence.unfamiliar, gates.quality),
        "low_confidence": (evidence.selection, threshold),
        "critical_class_doubt": (evidence.deferral, gates.critical),
        "uncertified": (None, None),
    }[kind]
    if scores is None or limit is None:
        return SENTENCES[kind]
    shown = told_apart(float(scores[row]), limit)
    return SENTENCES[kind].format(score=shown[0], limit=shown[1])


def told_apart(*numbers: float) -> list[str]:
    """With the fewest decimals at which they differ, and the largest has two digits.

    >>> told_apart(0.4412, 0.6893), told_apart(0.99991, 0.99968), told_apart(31.26, 7.5)
    (['0.44', '0.69'], ['0.9999', '0.9997'], ['31.3', '7.5'])
    """
    largest = max(*map(abs, numbers), 1e-17)
    least = max(1, 1 - math.floor(math.log10(largest)))
    decimals = next(
        (n for n in range(least, 20) if len({round(each, n) for each in numbers}) > 1), least
    )
    return [f"{each:.{decimals}f}" for each in numbers]
