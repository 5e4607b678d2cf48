import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.schema.errors import ModelError
from demur.wrapping.conventions import InputForm
from demur.wrapping.diagnosis import check_accuracy
from support import hues, tiny
from support.foreign_models import opened, save_model

DATA = tiny.labelled(120, seed=8)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Picky:
    """Right when it is fed as `form` says, and random otherwise."""

    takes_either_layout = False

    def __init__(self, form, order=(0, 1, 2)):
        self.form, self.order = form, list(order)

    def guesses(self, pixels, form):
        if form == self.form:
            return pixels.mean(axis=(1, 2))[:, self.order].argmax(axis=1)
        return np.random.default_rng(0).integers(3, size=len(pixels))


def check(path, **saved):
    return check_accuracy(opened(save_model(path / "m.onnx", **saved)), InputForm(), DATA)


def test_a_model_that_works_passes_in_silence(tmp_path):
    assert check(tmp_path) == []


@given(st.permutations(range(3)).filter(lambda order: order != [0, 1, 2]))
def test_the_class_order_is_found(order):
    names = ",".join(tiny.CLASSES[i] for i in order)
    with pytest.raises(ModelError, match=f"cause is the class order: .* with --classes {names}$"):
        check_accuracy(Picky(InputForm(), order), InputForm(), DATA)


@pytest.mark.parametrize(
    ("form", "advice"),
    [
        (InputForm(channels="bgr"), "is the channel order: .* --channels bgr --mean 0 --std 1$"),
        (InputForm(**IMAGENET), "is the scale: .* --mean 0.485,0.456,0.406 --std 0.229"),
        (InputForm(channels="bgr", std=(1 / 255,)), "the channel order and the scale"),
        (None, "No other class order, channel order \\(BGR\\) or usual scale helps"),
    ],
    ids=["bgr", "scale", "both", "hopeless"],
)
def test_near_chance_stops_with_the_likely_cause(form, advice):
    with pytest.raises(ModelError, match=f"guessing gives 33%.*{advice}"):
        check_accuracy(Picky(form), InputForm(), DATA)


def test_a_model_that_only_suffers_gets_a_warning(tmp_path):
    warning, *_ = check(tmp_path, **IMAGENET)
    assert "cause is the scale" in warning


def test_always_naming_the_commonest_class_is_chance():
    lopsided = DATA.subset(np.flatnonzero((DATA.labels == 0) | (np.arange(len(DATA)) < 9)))
    model = Picky(None)
    model.guesses = lambda pixels, form: np.zeros(len(pixels), int)
    with pytest.raises(ModelError, match="is 33%"):
        check_accuracy(model, InputForm(), lopsided)


MANY = tuple(f"kind{i:02}" for i in range(30))


def check_many(renamed, *, each=16):
    """Check a model of 30 classes that is always right, but for the outputs in `renamed`."""
    data = hues.labelled(30 * each, MANY, seed=0)
    truth = {image.tobytes(): label for image, label in zip(data.store, data.labels, strict=True)}
    model = Picky(None)
    model.guesses = lambda pixels, form: np.array(
        [renamed.get(label, label) for label in (truth[image.tobytes()] for image in pixels)]
    )
    return check_accuracy(model, InputForm(), data)


@pytest.mark.parametrize(
    ("renamed", "order"),
    [({3: 4, 4: 3}, "kind02,kind04,kind03,kind05"), ({0: 1, 1: 2, 2: 0}, " kind02,kind00,kind01,")],
)
def test_a_few_exchanged_classes_among_many_stop_it(renamed, order):
    with pytest.raises(ModelError, match=f"takes 16 of 16 images of .*--classes.*{order}"):
        check_many(renamed)


def test_an_exchange_seen_on_too_few_images_is_a_warning():
    (warning,) = check_many({3: 4, 4: 3}, each=2)
    assert "2 of 2 images of 'kind03' for 'kind04', 2 of 2 images of 'kind04'" in warning


def test_a_class_that_only_loses_to_another_is_a_warning():
    (warning,) = check_many({3: 4})
    assert "takes 16 of 16 images of 'kind03' for 'kind04'. It is weak" in warning
    assert check_many({}) == []


def test_the_layout_of_a_flat_input_is_found():
    model = Picky(InputForm(layout="nhwc"))
    model.takes_either_layout = True
    with pytest.raises(ModelError, match=r"cause is the layout: .* with --layout nhwc$"):
        check_accuracy(model, InputForm(), DATA)
