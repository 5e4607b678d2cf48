"""Refuses images that would make a certificate, or a check of one, look better than it is."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from demur.bundle.contents import GROUPS
from demur.bundle.seen import Seen
from demur.datasets.exports import is_selected
from demur.datasets.labelled import LabelledImages
from demur.progress import Progress
from demur.schema.errors import DatasetError
from demur.text import some_of

_MOST_REPEATS = 0.01


def refuse_seen(
    seen: Seen,
    data: LabelledImages,
    *,
    model: str = "The model",
    fix: str = "A certificate needs new images: remove these.",
) -> None:
    if not (names := list(compress(data.names, seen.matches(data)))):
        return
    cause = f"{model} was fitted or tuned on {len(names):,} of these {len(data):,} images"
    if data.groups:
        cause += ", or on others of their groups"
        fix += " If a group only shares its id with one that was seen, rename it."
    raise DatasetError(f"{cause}: {some_of(names)}. {fix}")


def without_repeats(
    seen: Seen, data: LabelledImages, progress: Progress, *, model: str, keep_seen: bool = False
) -> LabelledImages:
    """Leave out the images that the model has met, if they are at most 1% of `data`.

    Public sets often repeat a few images across their splits. More than a few means the wrong
    data, so they stay in, to be refused or marked.
    """
    matches = {
        "fitted or tuned": None if keep_seen else seen.matches(data),
        "certified": seen.matches_calibration(data),
    }
    repeats = np.zeros(len(data), dtype=bool)
    for how, met in matches.items():
        if met is not None and 0 < met.mean() <= _MOST_REPEATS:
            repeats |= met
            progress.warn(
                f"Left out {met.sum():,} of {len(data):,} images, because {model} was {how} on "
                f"them{' or their groups' if data.groups else ''}: "
                f"{some_of([*compress(data.names, met)])}."
            )
    progress.leave_out("images that the model had met", int(repeats.sum()))
    return data.subset(np.flatnonzero(~repeats)) if repeats.any() else data


def unchecked_groups(seen: Seen, model: str) -> str | None:
    if not seen.lacks_groups:
        return None
    return (
        f"Patients and other groups could not be checked: {model}{GROUPS} is not beside the "
        "bundle, or lacks some that the model has met. Its own images are still recognised. Make "
        "sure that no image here is of a patient that it was fitted on."
    )


def warn_of_reuse(seen: Seen, data: LabelledImages, progress: Progress, *, model: str) -> None:
    """New choices, tested on the images that tested the old ones, are a second try."""
    if (met := seen.matches_calibration(data)) is not None and met.any():
        progress.warn(
            f"{model} was already certified on {met.sum():,} of these {len(data):,} images"
            f"{' or their groups' if data.groups else ''}. Tuning again and keeping the better "
            "result voids the claim. Use a new sample."
        )


def selection_bias(names: Iterable[str]) -> str | None:
    """Why these images say nothing about the traffic's error rate, if the model picked some."""
    if not (count := sum(map(is_selected, names))):
        return None
    return (
        f"{count:,} of the images come from demur review export without --audit-only. That holds "
        "the referrals, which the model chose itself, so it is no random sample, and a "
        "certificate or an error rate from it does not hold for your traffic. Use an export "
        "with --audit-only, of cases that the model was not trained on."
    )


def refuse_selected(names: Iterable[str]) -> None:
    if bias := selection_bias(names):
        raise DatasetError(bias)


def refuse_known_outliers(outliers: LabelledImages, data: LabelledImages) -> None:
    """An outlier that is also in the calibration split would be tuned on."""
    known = set(data.digests)
    if names := sorted(compress(outliers.names, (each in known for each in outliers.digests))):
        raise DatasetError(
            f"{len(names):,} of the outliers are also in the labelled data: {some_of(names)}. "
            "An image cannot be both known and foreign. Remove them from one of the two."
        )
