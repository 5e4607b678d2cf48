"""One image to its Explanation."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import NamedTuple

from PIL import Image

from demur.explain.maps import evidence_map, unfamiliar_map
from demur.explain.overlay import backdrop, overlay, title_of
from demur.images import OpenedImage
from demur.images.resize import Box, covered_box
from demur.inference.classifier import Classifier
from demur.inference.task import Query
from demur.schema.arrays import Pixels
from demur.schema.errors import InferenceError, UsageError
from demur.schema.explanation import Explanation
from demur.schema.manifest import Preprocessing
from demur.scores.combine import Scores
from demur.text import some_of


class Subject(NamedTuple):
    """An image, as its explanation needs it."""

    pixels: Pixels
    box: Box
    backdrop: Image.Image | None


def check_class(classifier: Classifier, name: str | None) -> None:
    if name is not None and name not in (classes := classifier.info.classes):
        near = get_close_matches(name[:50], classes, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has: {some_of(classes)}."
        raise UsageError(f"{classifier.info.name} has no class named {name[:50]!r}. {hint}")


def whole_reading(preprocessing: Preprocessing, *, overlays: bool) -> Preprocessing | None:
    """How to decode the uncut picture, if that is needed too."""
    is_cut = preprocessing.fit == "crop" or preprocessing.scaling
    return Preprocessing(size=None, window=preprocessing.window) if is_cut or overlays else None


def read_subject(
    open: Callable[[], OpenedImage], preprocessing: Preprocessing, *, overlays: bool
) -> Subject:
    pixels = open().read(preprocessing)
    if not (reading := whole_reading(preprocessing, overlays=overlays)):
        return Subject(pixels, (0.0, 0.0, 1.0, 1.0), None)
    whole = open().read(reading)
    box = covered_box(whole.shape[1], whole.shape[0], preprocessing)
    return Subject(pixels, box, backdrop(whole) if overlays else None)


def explain(
    classifier: Classifier,
    subject: Subject,
    query: Query,
    *,
    class_name: str | None,
    before_batch: Callable[[], None] = lambda: None,
) -> Explanation:
    """`before_batch` may raise, to give the work up."""
    pixels, box, picture = subject
    (answer,) = classifier.answer([pixels], [query])
    if isinstance(answer, InferenceError):
        raise answer

    def score(copies: Pixels) -> Scores:
        before_batch()
        return classifier.scores(copies)

    name = answer["best_guess"] if class_name is None else class_name
    maps = {"evidence": evidence_map(score, pixels, classifier.info.classes.index(name))}
    if (ood := answer["ood"]) and (known := classifier.ood_reference) is not None:
        typical = known[len(known) // 2]
        unit = max((ood["threshold"] or known[-1]) - typical, 1e-9)
        maps["unfamiliar"] = unfamiliar_map(score, pixels, ood["score"]) / unit
    lacking = {"unfamiliar": None}
    drawn = picture and lacking | {
        kind: overlay(picture, each, box, title_of(kind, name)) for kind, each in maps.items()
    }
    grids = lacking | {name: each.round(4).tolist() for name, each in maps.items()}
    return Explanation.model_validate(
        {"answer": answer, "evidence_for": name, "box": box, "maps": grids, "overlays": drawn}
    )
