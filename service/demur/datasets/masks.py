"""Masks, overlays and previews, which tools export beside the images that they describe."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from demur.datasets.examples import Example, words_of
from demur.progress import Progress
from demur.schema.arrays import Pixels
from demur.text import some_of

ANNOTATION = re.compile(
    r"(mask|seg|segmentation|gt|groundtruth|truth|label|anno|annotation|overlay|outline|trimap"
    r"|superpixel|roi|viz|visuali[sz]ation|thumb|thumbnail|preview)s?|annotated|segmented"
)
IMAGE = re.compile(r"(image|img|photo|picture|original|jpeg|jpegimage)s?|raw")
_FILLER = {"ground", "binary", "simple", "color", "cp", "json", "class", "object"}
# The share of an image that its three commonest tones cover.
_FLAT, _TEXTURED = 0.85, 0.4


def without_masks(examples: Sequence[Example], progress: Progress) -> list[Example]:
    """Leave out each file that is named as the mask, or the like, of another in its class."""
    named = [_subjects(example) for example in examples]
    images = {subjects[0] for is_annotation, subjects in named if not is_annotation}
    kept: list[Example] = []
    dropped: list[Example] = []
    for example, (is_annotation, subjects) in zip(examples, named, strict=True):
        (dropped if is_annotation and images.intersection(subjects) else kept).append(example)
    if dropped:
        progress.leave_out("files named as masks or previews of other images", len(dropped))
        progress.warn(
            f"Left out {len(dropped):,} files that are named as masks, overlays or previews of "
            f"other images: {some_of([each.name for each in dropped])}. Rename any that are not."
        )
    return kept


def _subjects(example: Example) -> tuple[bool, list[tuple[str, ...]]]:
    """Whether the name marks an annotation, and what the image is called without such marks."""
    own = words_of(example.label)  # A class may be about masks.
    words = words_of(str(PurePosixPath(example.name).with_suffix("")))
    words = [word for word in words if not (word in _FILLER or IMAGE.fullmatch(word))]
    marks = [word not in own and bool(ANNOTATION.fullmatch(word)) for word in words]
    rest = (example.label, *(word for word, mark in zip(words, marks, strict=True) if not mark))
    is_numbered = marks[-2:] == [True, False] and words[-1].isdigit()  # a_mask_2
    return any(marks), [rest, rest[:-1]] if is_numbered else [rest]


def warn_of_masks(pixels: Pixels, names: Sequence[str], progress: Progress) -> None:
    """Name the images that look like masks, whatever they are called, if most others do not."""
    step = max(min(pixels.shape[1:3]) // 32, 1)
    shares, is_flat = np.zeros(len(pixels)), np.zeros(len(pixels), bool)
    for row, image in enumerate(pixels):
        tones = image[::step, ::step].sum(axis=2, dtype=np.intp).ravel()
        counts = np.bincount(tones, minlength=766) / len(tones)
        shares[row] = np.sort(counts)[-3:].sum()
        is_flat[row] = shares[row] > _FLAT and counts[0] > 0.1
    if is_flat.any() and not is_flat.all() and np.median(shares[~is_flat]) < _TEXTURED:
        flat = [names[row] for row in np.flatnonzero(is_flat).tolist()]
        progress.warn(
            f"{len(flat):,} of {len(pixels):,} images are flat tones on black, as masks are, "
            f"unlike the rest: {some_of(flat)}. Remove any that are not examples."
        )
