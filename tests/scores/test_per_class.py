import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from demur.scores import score_methods
from demur.scores.numerics import softmax
from demur.scores.per_class import PerClass

shapes = st.tuples(st.integers(1, 3), st.integers(2, 9), st.integers(2, 5))
samples = arrays(float, shapes, elements=st.floats(-20, 20)).map(softmax)


def from_samples(probabilities):
    logits = np.log(probabilities + 1e-300)
    return score_methods({"dropout_logits": logits}, ["dropout"])["dropout"]


def scores(rows):
    """The scores of one image whose last class is the critical one."""
    parts = from_samples(np.array([rows], dtype=float)).uncertainty
    moments, critical = parts.per_class, np.arange(len(rows[0])) == len(rows[0]) - 1
    return {
        "aleatoric": parts.aleatoric[0],
        "mi": parts.epistemic[0],
        "c": moments.c[0],
        "rho": moments.rho[0],
        "c_sum": moments.c[0].sum(),
        "c_max": moments.c_max(critical)[0],
        "cbec": moments.cbec(critical)[0],
    }


WORKED = {
    "doubt across the boundary": (
        [[0.7, 0.2, 0.1], [0.5, 0.2, 0.3]],
        {"c": [0.008333, 0, 0.025], "mi": 0.034535, "aleatoric": 0.915736}
        | {"cbec": 0.014434, "rho": 0, "c_max": 0.025},
    ),
    "doubt among safe classes": (
        [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]],
        {"mi": 0.147097, "c_sum": 0.138889, "cbec": 0, "c_max": 0},
    ),
    "one sample dissents": (
        [[0.99, 0.01]] * 3 + [[0.63, 0.37]],
        {"c": [0.0135, 0.1215], "rho": [0.066667, 0.6], "cbec": 0.0405},
    ),
    "identical samples with a zero": ([[0.3, 0.7, 0]] * 7, {"c": 0, "mi": 0, "cbec": 0, "rho": 0}),
    "certain and opposed": ([[1, 0], [0, 1]], {"c": [0.25, 0.25], "mi": math.log(2)}),
}


@pytest.mark.parametrize(("rows", "expected"), WORKED.values(), ids=WORKED)
def test_worked_values(rows, expected):
    found = scores(rows)
    for name, value in expected.items():
        assert_allclose(found[name], value, atol=1e-6, err_msg=name)


def test_reliability_needs_five_samples():
    rows = [[0.99, 0.01]] * 3 + [[0.63, 0.37]]
    assert PerClass(np.array([rows])).reliable() is None
    assert PerClass(np.array([rows * 2])).reliable().tolist() == [[True, False]]


def test_one_sample_is_refused():
    with pytest.raises(ValueError, match="at least 2 samples"):
        PerClass(np.array([[[0.5, 0.5]]]))


def test_ood_score_sums_over_all_classes():
    assert_allclose(from_samples(np.array([[[1.0, 0], [0, 1]]])).ood, 0.5)


@given(samples)
def test_scores_keep_their_bounds(stack):
    parts = from_samples(stack).uncertainty
    moments = parts.per_class
    assert (moments.c >= 0).all()
    assert (moments.c <= (1 - moments.mean) / 2 + 1e-12).all()
    assert (parts.epistemic >= 0).all()
    assert (parts.epistemic <= 2 * moments.c.sum(axis=1) + 1e-9).all()
    assert (moments.rho <= (stack.shape[1] - 2) / 3 + 1e-6).all()


@given(samples)
def test_order_of_samples_changes_nothing(stack):
    forwards, backwards = scores(stack[0]), scores(stack[0, ::-1])
    for name, value in forwards.items():
        assert_allclose(backwards[name], value, atol=1e-7, err_msg=name)


def test_cbec_equals_the_published_correlation_form():
    stack = softmax(np.random.default_rng(0).normal(size=(1, 30, 5)))
    critical = np.array([False, True, False, False, True])
    moments = PerClass(stack)
    pairs = np.sqrt(np.outer(moments.c, moments.c)) * np.maximum(-np.corrcoef(stack[0].T), 0)
    assert_allclose(moments.cbec(critical), pairs[~critical][:, critical].sum())
