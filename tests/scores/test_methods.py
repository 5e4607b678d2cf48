import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import special

from demur.scores import METHODS, score_methods
from demur.scores.numerics import Softmax, softmax, temper
from demur.scores.sync import smp


def scores_of(method, **outputs):
    """Score one image."""
    batch = {name: np.array([value]) for name, value in outputs.items()}
    return score_methods(batch, [method])[method]


def gem(alpha, pi, rho=1.0):
    return scores_of(
        "gem",
        gem_alpha=alpha,
        gem_pi=pi,
        gem_rho=rho,
        gem_energy=0,
        gem_probabilities=[0.2, 0.7, 0.1],
    )


def test_gem_mixture():
    found = gem([[8, 1, 1], [1, 2, 1]], [0.75, 0.25])
    assert_allclose(found.uncertainty.aleatoric, 0.624345, atol=1e-6)
    assert_allclose(found.uncertainty.epistemic, 0.243135, atol=1e-6)
    assert_allclose(found.details["evidence"], 8.5)
    # The gated guess sets the confidence. The Dirichlet mixture alone would give 0.6625.
    assert_allclose(found.details["confidence"], 0.7)
    assert_allclose(found.ood, 0.260870, atol=1e-6)


def test_gem_flat_head():
    parts = gem([[1, 1, 1]], [1]).uncertainty
    assert_allclose([parts.aleatoric, parts.epistemic], [[5 / 6], [0.265279]], atol=1e-6)


def test_gem_density_moves_vacuity_alone():
    near, far = (gem([[8, 1, 1], [1, 2, 1]], [0.75, 0.25], rho) for rho in (1, 0.1))
    assert_allclose(far.ood, 0.779221, atol=1e-6)
    assert far.uncertainty == near.uncertainty
    moved = {name for name, value in far.details.items() if value != near.details[name]}
    assert moved == {"density", "vacuity"}


@given(arrays(float, (3, 3), elements=st.sampled_from([-10, 10]) | st.floats(-10, 10)))
def test_gem_keeps_its_bounds_at_the_clipped_extremes(logits):
    found = gem(np.exp(logits) + 1e-8, [0.5, 0.3, 0.2])
    assert 0 <= found.uncertainty.epistemic <= math.log(3)
    assert 0 <= found.uncertainty.aleatoric <= math.log(3)
    assert 0 < found.ood < 1


def test_cupid_worked_values():
    found = scores_of(
        "cupid", logits=[2, 0], cupid_logits=[1.5, 0.5], cupid_log_var=[-1, -2], cupid_deviation=0.5
    )
    assert_allclose(found.details["epistemic"], 0.299477, atol=1e-6)
    assert_allclose(found.details["aleatoric"], 0.251607, atol=1e-6)
    assert found.ood == found.details["epistemic"]
    assert found.uncertainty is None  # not in nats, so never the top-level field


def test_cupid_without_perturbation_has_no_epistemic_doubt():
    outputs = {"logits": [2, 0], "cupid_logits": [2, 0], "cupid_log_var": [0, 0]}
    assert scores_of("cupid", **outputs, cupid_deviation=0).ood == 0


def test_marvel_with_zero_logits():
    found = scores_of("marvel", marvel_logits=np.zeros((3, 3)), marvel_outlier_logits=[0, 0])
    assert_allclose(found.ood, 0.416667, atol=1e-6)
    assert_allclose(found.probabilities, [[0.5, 0.5]])


def test_marvel_takes_class_probabilities_over_known_logits_alone():
    logits = np.log([[3, 1, 96], [1, 1, 2]])
    found = scores_of("marvel", marvel_logits=logits, marvel_outlier_logits=np.log([1, 9]))
    assert_allclose(found.probabilities, [[0.625, 0.375]])
    assert_allclose(found.ood, ((0.96 + 0.5) / 2 + 0.9) / 2)


def test_smp_worked_values():
    assert_allclose(smp(np.array([0.9, 0.6]), gamma=0.5), [0.948683, 0.774597], atol=1e-6)


@pytest.mark.parametrize("gamma", [0.5, 1, 2.5])
def test_smp_ranks_as_softmax_response_does(gamma):
    confidence = np.random.default_rng(0).uniform(0.1, 1, 1000)
    assert (smp(confidence, gamma=gamma).argsort() == confidence.argsort()).all()


def test_confident_images_do_not_tie_as_they_would_in_float32():
    outputs = {"logits": np.float32([[18, 0], [20, 0]]), "sync_logit": np.float32([18, 20])}
    found = score_methods(outputs, ["sync"])["sync"]
    assert found.selection[0] < found.selection[1] < 1
    assert found.probabilities[0, 0] < found.probabilities[1, 0] < 1


def test_gamblers_confidence_is_what_is_not_bet_on_abstaining():
    found = scores_of("gamblers", gamblers_logits=np.log([0.6, 0.1, 0.3]))
    assert_allclose(found.selection, 0.7)
    assert_allclose(found.probabilities, [[6 / 7, 1 / 7]])


def test_energy_is_higher_for_weaker_logits():
    assert_allclose(scores_of("energy", logits=[0, 0]).ood, -math.log(2))
    assert scores_of("energy", logits=[9, 0]).ood < -9


@given(arrays(float, (2, 4), elements=st.floats(-30, 30)), st.floats(0.25, 4))
def test_tempering_probabilities_equals_scaling_logits(logits, temperature):
    assert_allclose(temper(softmax(logits), temperature), softmax(logits / temperature), atol=1e-9)


@given(arrays(float, (2, 3, 4), elements=st.floats(-30, 30) | st.floats(-1e4, 1e4)))
def test_softmax_and_its_by_products_match_scipy(logits):
    found, expected = Softmax(logits), special.softmax(logits, axis=-1)
    assert_allclose(found.probabilities, expected, atol=1e-15)
    assert_allclose(found.entropy, special.entr(expected).sum(axis=-1), atol=1e-14)
    assert_allclose(found.log_sum_exp, special.logsumexp(logits, axis=-1), atol=1e-14)
    assert (found.entropy >= 0).all()


def random_outputs(seed, scale):
    rng = np.random.default_rng(seed)
    shapes = {
        **dict.fromkeys(["logits", "cupid_logits", "quality_logits", "gem_probabilities"], (3,)),
        **dict.fromkeys(["dropout_logits", "mc_dropout_logits", "ensemble_logits"], (5, 3)),
        **dict.fromkeys(["sync_logit", "selectivenet_logit", "gem_energy", "mahalanobis"], ()),
        "gamblers_logits": (4,),
        "marvel_logits": (3, 4),
        "marvel_outlier_logits": (2,),
    }
    outputs = {name: rng.normal(0, scale, (4, *shape)) for name, shape in shapes.items()}
    return outputs | {
        "gem_probabilities": softmax(outputs["gem_probabilities"]),
        "gem_alpha": np.exp(rng.uniform(-10, 10, (4, 2, 3))),
        "gem_pi": softmax(rng.normal(size=(4, 2))),
        "gem_rho": rng.uniform(1e-6, 1, 4),
        "cupid_log_var": rng.uniform(-10, 4, (4, 3)),
        "cupid_deviation": rng.uniform(0, 0.5, 4),
        "appearance": abs(rng.normal(0, scale, 4)),
    }


def columns(found):
    parts = [found.uncertainty.aleatoric, found.uncertainty.epistemic] if found.uncertainty else []
    arrays = [found.probabilities, found.selection, found.ood, found.quality]
    return [a for a in (*arrays, *parts, *found.details.values()) if a is not None]


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 30, 1e4]))
def test_every_score_is_finite_and_ignores_the_rest_of_the_batch(seed, scale):
    outputs = random_outputs(seed, scale)
    together = score_methods(outputs, METHODS)
    alone = score_methods({name: array[2:3] for name, array in outputs.items()}, METHODS)
    for name, found in together.items():
        for column, single in zip(columns(found), columns(alone[name]), strict=True):
            assert np.isfinite(column).all(), name
            assert_allclose(column[2:3], single, atol=1e-12, err_msg=name)
        if found.probabilities is not None:
            assert_allclose(found.probabilities.sum(axis=1), 1)
