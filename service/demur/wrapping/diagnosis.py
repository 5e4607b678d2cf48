"""Checks that a model classifies as it was described, and suggests flags if it does not."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur.claims.binomial import p_value
from demur.datasets.labelled import LabelledImages
from demur.evaluation.metrics import balanced_accuracy
from demur.schema.arrays import Bools, Ints
from demur.schema.errors import ModelError
from demur.wrapping.conventions import ChannelOrder, InputForm, Layout
from demur.wrapping.wrapped_model import WrappedModel

_IMAGES = 256
_IMAGES_A_CLASS = 16
_FEW = 4
_SURE = 0.001
_CLASSES_SHOWN = 5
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


def check_accuracy(
    model: WrappedModel, form: InputForm, data: LabelledImages, *, scale_is_assumed: bool = False
) -> list[str]:
    """Raise if accuracy is near chance, or classes are exchanged. Return any warnings."""
    sample = data.subset(_turns(data, max(_IMAGES, _IMAGES_A_CLASS * len(data.classes))))
    guesses = np.concatenate([model.guesses(batch, form) for batch in sample.batches(_IMAGES)])
    few = _turns(sample, max(_IMAGES, 4 * len(data.classes)))
    advice = _check_flags(model, form, guesses[few], sample.subset(few))
    warnings = [*filter(None, [advice]), *_check_each_class(guesses, sample, advice)]
    if scale_is_assumed:
        _check_scale(model, form, guesses[few], sample.subset(few))
    return warnings


def _check_scale(
    model: WrappedModel, form: InputForm, guesses: Ints, sample: LabelledImages
) -> None:
    """A wrong scale often costs only a few points, which a paired test can see."""
    wrong, gains = guesses != sample.labels, {}

    def right(rows: Bools, other: InputForm) -> int:
        chosen = np.flatnonzero(rows)
        found = model.guesses(sample.pixels(chosen), other) if len(chosen) else chosen
        return int((found == sample.labels[chosen]).sum())

    for other in (each for each in _other_forms(form) if each.channels == form.channels):
        if 0.5 ** (mended := right(wrong, other)) < _SURE:
            spoilt = int((~wrong).sum()) - right(~wrong, other)
            if p_value(errors=spoilt, units=mended + spoilt, risk=0.5) < _SURE:
                gains[other] = mended - spoilt
    if gains:
        best = next(each for each, gain in gains.items() if gain > 0.9 * max(gains.values()))
        raise ModelError(
            f"The model gets {wrong.sum()} of {len(sample)} images wrong with the assumed "
            f"{form.flags()}, and {wrong.sum() - gains[best]} with {best.flags()}. Pass the flags "
            "that it was trained with."
        )


def _turns(data: LabelledImages, count: int) -> Ints:
    """Classes take turns, so that rare ones are there and each half of a sample has them all."""
    order = np.argsort(data.labels, kind="stable")
    turn = np.arange(len(data)) - data.labels[order].searchsorted(data.labels[order])
    return order[np.sort(turn.argsort(kind="stable")[:count])]


def _check_each_class(guesses: Ints, sample: LabelledImages, advice: str | None) -> list[str]:
    """Two classes that are exchanged among many barely move the accuracy."""
    classes, labels = sample.classes, sample.labels
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, (labels, guesses), 1)
    totals, right, taken_for = counts.sum(axis=1), counts.diagonal(), counts.argmax(axis=1)
    most = counts.max(axis=1)
    is_lost = (2 * most > totals) & (most >= 4 * right)

    def findings(lost: Sequence[int]) -> str:
        shown = (
            f"{most[i]} of {totals[i]} images of {classes[i]!r} for {classes[taken_for[i]]!r}"
            for i in lost[:_CLASSES_SHOWN]
        )
        more = len(lost) - _CLASSES_SHOWN
        return f"The model takes {', '.join(shown)}" + f", and so on for {more:,} more" * (more > 0)

    # Classes that are only ever taken for one another. A weak class just loses to a strong one.
    ring = set(np.flatnonzero(is_lost).tolist())
    while (inner := ring & {taken_for[i] for i in ring if taken_for[i] in ring}) != ring:
        ring = inner
    moved = sorted(ring)
    against = int(right[moved].sum())
    if moved and p_value(errors=against, units=against + most[moved].sum(), risk=0.5) < _SURE:
        order = list(classes)
        for i in moved:
            order[taken_for[i]] = classes[i]
        raise ModelError(
            f"{findings(moved)}. If its outputs are in another order, pass --classes "
            f"{shlex.quote(','.join(order))}. Otherwise check the labels and --channels. "
            f"{advice or ''}".strip()
        )
    lost = [i for i in np.flatnonzero(is_lost).tolist() if totals[i] >= _FEW or i in ring]
    cause = "It is weak there, or its outputs are in another order: check --classes."
    return [f"{findings(lost)}. {cause}"] if lost else []


def _check_flags(
    model: WrappedModel, form: InputForm, guesses: Ints, sample: LabelledImages
) -> str | None:
    """Raise if accuracy is near chance. Return a warning if other flags do clearly better."""
    accuracy = balanced_accuracy(guesses, sample.labels)
    if accuracy > 1 - _CLEAR_GAIN:
        return None
    pixels, others = sample.pixels(slice(None)), _other_forms(form)
    if model.takes_either_layout:
        layout: Layout = "nhwc" if form.layout == "nchw" else "nchw"
        others += [replace(each, layout=layout) for each in (form, *others)]
    trials = {form: guesses} | {other: model.guesses(pixels, other) for other in others}
    remedies = [each for tried in trials.items() for each in _remedies(form, *tried, sample)]
    # The simplest remedy comes first, and keeps its place among those that do about as well.
    top = max(each.accuracy for each in remedies)
    best = next(each for each in remedies if each.accuracy > top - _CLEAR_GAIN / 4)
    chance = 1 / len(sample.classes)
    floor = chance + _NEAR_CHANCE * (1 - chance)
    finding = f"The model's balanced accuracy on {len(sample)} images is {accuracy:.0%}"
    advice = None
    if best.accuracy > max(accuracy + _CLEAR_GAIN, floor):
        advice = f"The likely cause is {best.cause}: it is {best.accuracy:.0%} with {best.flags}"
    if accuracy >= floor:
        return advice and f"{finding}. {advice}"
    advice = advice or (
        "No other class order, channel order (BGR) or usual scale helps. Check --mean, --std, "
        "--size, --fit and --output against the training code, and that the model is for these "
        "classes."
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
    if form.layout != given.layout:
        causes, flags = [*causes, "the layout"], [*flags, f"--layout {form.layout}"]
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
