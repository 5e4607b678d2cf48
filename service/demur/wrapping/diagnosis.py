"""Checks that a model classifies as it was described, and suggests flags if it does not."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur.datasets.labelled import LabelledImages
from demur.evaluation.metrics import balanced_accuracy
from demur.schema.arrays import Ints
from demur.schema.errors import ModelError
from demur.wrapping.conventions import ChannelOrder, InputForm
from demur.wrapping.source import Source

_IMAGES = 256
# Near chance is less than this share of the way from guessing to no error.
_NEAR_CHANCE = 0.2
_CLEAR_GAIN = 0.1
_RGB_SCALES = [
    ((0.0,), (1.0,)),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # torchvision and timm
    ((0.5,), (0.5,)),
    ((0.0,), (1 / 255,)),
    ((0.485, 0.458, 0.408), (1 / 255,)),  # Caffe, and Keras after it
]


@dataclass(frozen=True)
class SuggestedFlags:
    accuracy: float
    cause: str
    flags: str


def check_accuracy(source: Source, form: InputForm, data: LabelledImages) -> str | None:
    """Raise if accuracy is near chance. Return a warning if other flags do clearly better."""
    # Classes take turns, so that rare ones are there and each half of the sample has them all.
    order = np.argsort(data.labels, kind="stable")
    turn = np.arange(len(data)) - data.labels[order].searchsorted(data.labels[order])
    sample = data.subset(
        order[np.sort(turn.argsort(kind="stable")[: max(_IMAGES, 4 * len(data.classes))])]
    )
    pixels = sample.pixels(slice(None))
    guesses = source.guesses(pixels, form)
    accuracy = balanced_accuracy(guesses, sample.labels)
    if accuracy > 1 - _CLEAR_GAIN:
        return None
    trials = {form: guesses} | {
        other: source.guesses(pixels, other) for other in _other_forms(form)
    }
    remedies = [each for tried in trials.items() for each in _remedies(form, *tried, sample)]
    # The simplest remedy comes first, and keeps its place among those that do about as well.
    top = max(each.accuracy for each in remedies)
    best = next(each for each in remedies if each.accuracy > top - _CLEAR_GAIN / 4)
    chance = 1 / len(data.classes)
    floor = chance + _NEAR_CHANCE * (1 - chance)
    finding = f"The model's balanced accuracy on {len(sample)} images is {accuracy:.0%}"
    advice = None
    if best.accuracy > max(accuracy + _CLEAR_GAIN, floor):
        advice = f"The likely cause is {best.cause}: it is {best.accuracy:.0%} with {best.flags}"
    if accuracy >= floor:
        return advice and f"{finding}. {advice}"
    advice = advice or (
        "No other class order, channel order (BGR) or usual scale helps. Check --mean, --std, "
        "--size and --fit against the training code, and that the model is for these classes."
    )
    raise ModelError(f"{finding}, and guessing gives {chance:.0%}. {advice}")


def _other_forms(form: InputForm) -> list[InputForm]:
    swapped: ChannelOrder = "bgr" if form.channels == "rgb" else "rgb"
    orders = [form.channels] if form.channels == "grey" else [form.channels, swapped]
    forms = [replace(form, channels=order) for order in orders]
    for order in orders:
        step = -1 if order == "bgr" else 1
        forms += [
            replace(form, channels=order, mean=mean[::step], std=std[::step])
            for mean, std in _RGB_SCALES
            if len(mean) <= form.depth
        ]
    return [each for each in dict.fromkeys(forms) if each != form]


def _remedies(
    given: InputForm, form: InputForm, guesses: Ints, sample: LabelledImages
) -> Iterator[SuggestedFlags]:
    """`form` with the classes as given, then in their best order."""
    causes = ["the channel order"] * (form.channels != given.channels)
    causes += ["the scale"] * ((form.mean, form.std) != (given.mean, given.std))
    flags = [form.flags()] if causes else []
    labels, classes = sample.labels, len(sample.classes)
    yield SuggestedFlags(balanced_accuracy(guesses, labels), " and ".join(causes), " ".join(flags))

    # Some order flatters any guesses, so each half is scored by the other half's best order.
    renamed = np.empty_like(guesses)
    for half, other in ((np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2])):
        renamed[half] = _best_order(guesses[other], labels[other], classes)[guesses[half]]
    names = ",".join(sample.classes[i] for i in _best_order(guesses, labels, classes))
    yield SuggestedFlags(
        balanced_accuracy(renamed, labels),
        " and ".join([*causes, "the class order"]),
        " ".join([*flags, f"--classes {shlex.quote(names)}"]),
    )


def _best_order(guesses: Ints, labels: Ints, classes: int) -> Ints:
    """For each of the model's outputs, the class that it stands for."""
    counts = np.eye(classes) / 2  # an output that nothing speaks for keeps its class
    np.add.at(counts, (guesses, labels), 1)
    return np.asarray(linear_sum_assignment(counts, maximize=True)[1])
