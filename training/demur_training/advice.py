"""What to tell a user whose labels are too few, or whose network is weak."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from demur.certify.needs import needs
from demur.claims.binomial import upper_bound
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits, split_by_group
from demur.policy.units import share_of_group
from demur.schema.manifest import Policy
from demur.text import percent, some_of
from demur_training.recipe import Recipe

_HANDFUL = 10
# Calibration's share, in percent. Past the last, too little is left to train on.
_SHARES = range(20, 55, 5)
# A bound's least size assumes that every unit is accepted, and that none is wrong.
_ROOM = 2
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
    options = dict(_other_splits(data, shares, seed))
    short = {flag: _shortfall(policy, each) for flag, each in options.items()}
    start = "This split is too small to certify what was asked."
    (largest, calibration), least = list(options.items())[-1], min(short.values())
    if least <= 1:
        flag = next((flag for flag, each in short.items() if each * _ROOM <= 1), largest)
        return f"{start} {flag} is large enough, if the model errs seldom."
    units = len(set(data.units))
    more = "more" if math.isinf(least) else f"at least {math.ceil(units * (least - 1)):,} more"
    advice = (
        f"{start} No split of these {units:,} {data.unit}s can: with {largest}, it takes {more}."
    )
    risk = math.ceil(100 * upper_bound(errors=2, units=len(set(calibration.units)) // _ROOM)) / 100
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


def _other_splits(
    data: LabelledImages, shares: Mapping[str, float], seed: int
) -> Iterator[tuple[str, LabelledImages]]:
    """Flags that move images from train to calibration, and the calibration split of each."""
    whole, labels = sum(shares.values()), list(map(str, data.labels))
    plugin, tune = (min(max(round(100 * shares[n] / whole), 1), 10) for n in ("plugin", "tune"))
    for share in _SHARES:
        wider = dict(zip(shares, (100 - plugin - tune - share, plugin, tune, share), strict=True))
        rows = split_by_group(data.units, labels, shares=wider, seed=seed)["calibration"]
        yield f"--split {','.join(map(str, wider.values()))}", data.subset(rows)


def _shortfall(policy: Policy, calibration: LabelledImages) -> float:
    """How many times larger the split must be, at best, for the bound that is furthest off."""
    ratios: dict[object, list[float]] = {}
    for each in needs(policy, calibration):
        ratio = each.least / each.units if each.units else math.inf
        ratios.setdefault((each.bound, each.series), []).append(ratio)
    return max(map(min, ratios.values()))  # One stratum is enough for a certificate.
