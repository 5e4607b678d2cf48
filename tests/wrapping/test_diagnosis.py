import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.schema.errors import ModelError
from demur.wrapping.conventions import InputForm
from demur.wrapping.diagnosis import check_accuracy
from support import tiny
from support.foreign_models import opened, save_model

DATA = tiny.labelled(120, seed=8)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Picky:
    """Right when it is fed as `form` says, and random otherwise."""

    def __init__(self, form, order=(0, 1, 2)):
        self.form, self.order = form, list(order)

    def guesses(self, pixels, form):
        if form == self.form:
            return pixels.mean(axis=(1, 2))[:, self.order].argmax(axis=1)
        return np.random.default_rng(0).integers(3, size=len(pixels))


def check(path, **saved):
    return check_accuracy(opened(save_model(path / "m.onnx", **saved)), InputForm(), DATA)


def test_a_model_that_works_passes_in_silence(tmp_path):
    assert check(tmp_path) is None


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
    warning = check(tmp_path, **IMAGENET)
    assert "cause is the scale" in warning


def test_always_naming_the_commonest_class_is_chance():
    lopsided = DATA.subset(np.flatnonzero((DATA.labels == 0) | (np.arange(len(DATA)) < 9)))
    source = Picky(None)
    source.guesses = lambda pixels, form: np.zeros(len(pixels), int)
    with pytest.raises(ModelError, match="is 33%"):
        check_accuracy(source, InputForm(), lopsided)
