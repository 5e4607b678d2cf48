"""Refuses images that would make a certificate, or a check of one, look better than it is."""

from itertools import compress

from demur.bundle.seen import Seen
from demur.datasets.labelled import LabelledImages
from demur.schema.errors import DatasetError
from demur.text import some_of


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


def refuse_known_outliers(outliers: LabelledImages, data: LabelledImages) -> None:
    """An outlier that is also in the calibration split would be tuned on."""
    known = set(data.digests)
    if names := sorted(compress(outliers.names, (each in known for each in outliers.digests))):
        raise DatasetError(
            f"{len(names):,} of the outliers are also in the labelled data: {some_of(names)}. "
            "An image cannot be both known and foreign. Remove them from one of the two."
        )
