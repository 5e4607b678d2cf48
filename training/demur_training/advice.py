"""What to tell a user whose labels are too few, or whose network is weak."""

import math
from collections.abc import Mapping

import numpy as np

from demur.certify.needs import needs
from demur.certify.split_choice import ROOM, further_units, shortfall
from demur.claims.binomial import upper_bound
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.policy.units import share_of_group
from demur.schema.manifest import Policy
from demur.text import percent, some_of
from demur_training.recipe import Recipe
from demur_training.splits import flag_for, wider_shares

_HANDFUL = 10
_WEAK = {"accuracy": 0.9, "balanced_accuracy": 0.8}


def small_classes(splits: Splits) -> str | None:
    train = splits.train
    units = np.bincount(train.labels, share_of_group(train.units)).round().astype(int)
    few = [name for name, n in zip(train.classes, units, strict=True) if n < _HANDFUL]
    if not few:
        return None
    return (
        f"These classes have under {_HANDFUL} {train.unit}s to train on, and may often be "
        f"missed: {some_of(few)}. Add images, merge the classes, or use --exclude."
    )


def too_few_labels(
    policy: Policy, splits: Splits, shares: Mapping[str, float], *, seed: int
) -> str | None:
    """If not even a perfect model could be certified on this split, say what would do."""
    if _shortfall(policy, splits.calibration) <= 1:
        return None
    data = splits.data
    options = {
        flag_for(each): Splits.draw(data, each, seed=seed, least=dict.fromkeys(each, 0), fix="")
        for each in wider_shares(shares)
    }
    short = {flag: _shortfall(policy, each.calibration) for flag, each in options.items()}
    largest, widest = list(options.items())[-1]
    if min(short.values()) <= 1:
        flag = next((flag for flag, each in short.items() if each * ROOM <= 1), largest)
        return (
            f"This split is too small to certify what was asked. {flag} is large enough, if the "
            "model errs seldom."
        )
    advice = (
        f"No split of these {len(set(data.units)):,} {data.unit}s can certify what was asked: "
        f"with {largest}, it takes {further_units(policy, widest)}."
    )
    calibration = widest.calibration
    risk = math.ceil(100 * upper_bound(errors=2, units=len(set(calibration.units)) // ROOM)) / 100
    if risk <= 0.2 and _shortfall(policy.model_copy(update={"risk": risk}), calibration) <= 1:
        advice += f" With the labels that you have, try {largest} --risk {risk:g}."
    return advice


def weak_network(recipe: Recipe, tune: Mapping[str, float]) -> str | None:
    if recipe.pretrained or all(tune[name] >= least for name, least in _WEAK.items()):
        return None
    return (
        f"The built-in network is weak here: {percent(round(tune['accuracy'], 2))} accurate on the "
        f"tune split, {percent(round(tune['balanced_accuracy'], 2))} balanced. It will refer many "
        "images. Try --backbone dinov2-small --freeze, or on a GPU leave out --freeze. Compare "
        "with --tune-only: choosing by the certificates would void them."
    )


def _shortfall(policy: Policy, calibration: LabelledImages) -> float:
    return shortfall(needs(policy, calibration))
