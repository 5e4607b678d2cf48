from dataclasses import replace

import numpy as np
import pytest

from demur.bundle.store import read_bundle
from demur.certify.recalibration import recalibrate
from demur.certify.tuning import CRITERIA, tune
from demur.reporting.card import model_card
from demur.schema.errors import InferenceError
from demur.schema.manifest import Policy
from demur.scores.method_scores import Decomposition, MethodScores
from demur.scores.numerics import softmax
from support import tiny
from support.bundles import certificates


def test_the_usual_source_keeps_its_place_within_the_margin():
    assert CRITERIA["selection"].winner({"smp": 0.90, "sync": 0.905}) == "smp"
    assert CRITERIA["selection"].winner({"smp": 0.90, "sync": 0.92}) == "sync"
    assert CRITERIA["probabilities"].winner({"dropout": 0.2, "gem": 0.1}) == "gem"


def test_tuning_finds_the_temperature_and_the_scores_that_work():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    right = logits.argmax(axis=1) == labels
    known = {
        "overconfident": MethodScores(probabilities=softmax(2 * logits), ood=rng.random(3000)),
        "oracle": MethodScores(
            selection=0.5 * right + 0.4 * rng.random(3000), ood=rng.random(3000)
        ),
    }
    foreign = {
        "overconfident": MethodScores(ood=rng.random(99)),
        "oracle": MethodScores(ood=1 + rng.random(99)),
    }
    found = tune(
        known, labels, outliers={"set": foreign}, critical=np.zeros(3, bool), critical_risk=None
    )
    assert found.temperature == pytest.approx(2, rel=0.1)
    assert (found.sources.selection, found.sources.ood) == ("oracle", "oracle")
    assert found.gates.ood == pytest.approx(0.99, abs=0.01)


def test_calibration_counts_one_image_of_each_group(tiny_bundle):
    data = replace(tiny.labelled(900, seed=7), groups=[str(row % 300) for row in range(900)])
    bundle = recalibrate(read_bundle(tiny_bundle), data, policy=Policy(risk=0.1), seed=0)
    calibration = bundle.manifest.graphs["float32"].calibration
    assert calibration.class_counts == (100, 100, 100)
    assert {(each.unit, each.units) for each in certificates(calibration)} == {("group", 300)}


def test_the_critical_gate_is_refitted_to_new_critical_classes(tiny_bundle):
    bundle = read_bundle(tiny_bundle)
    policy = Policy(critical=("red",), critical_risk=0.02)
    renewed = recalibrate(bundle, tiny.labelled(30, seed=7), policy=policy, seed=0)
    table = renewed.scores("float32", "tune")
    missed = (table.labels == 0) & (table.evidence.guess != 0)
    gate = renewed.manifest.graphs["float32"].tuning.gates.critical
    assert np.sum(table.evidence.deferral[missed] <= gate) == 1 < missed.sum()
    assert "| deferral | critical_probability | set when" in model_card(renewed)


def test_an_image_that_gives_nan_stops_calibration_and_is_named():
    data = tiny.labelled(100, seed=7)
    data.store[70] = tiny.POISON
    bundle = tiny.make_bundle(nan_on_white=True, calibration=9)
    with pytest.raises(InferenceError, match=r"'7/70'.*NaN"):
        recalibrate(bundle, data, policy=tiny.POLICY, seed=0)


def ood_methods(distance, doubt, **others):
    return {
        "softmax": MethodScores(probabilities=np.tile([0.9, 0.1], (len(distance), 1))),
        "mahalanobis": MethodScores(ood=distance, details={"distance": distance}),
        "gem": MethodScores(details={"vacuity": doubt}),
        "marvel": MethodScores(ood=doubt, details={"ood": doubt}),
        **{name: MethodScores(ood=score) for name, score in others.items()},
    }


def ood_source(known, outliers):
    labels, critical = np.zeros(500, int), np.zeros(2, bool)
    return tune(known, labels, outliers=outliers, critical=critical, critical_risk=None).sources.ood


@pytest.mark.parametrize(("marvel_helps", "source"), [(True, "joint"), (False, "mahalanobis")])
def test_the_joint_ood_score_is_served_only_where_it_wins(marvel_helps, source):
    rng = np.random.default_rng(0)

    def scores(distance, doubt):
        return ood_methods(rng.normal(distance, 0.1, 500), rng.uniform(doubt, doubt + 0.1, 500))

    outliers = {"far": scores(3, 0), "near": scores(1, 0.8 * marvel_helps)}
    assert ood_source(scores(1, 0), outliers) == source


def test_a_score_from_the_logits_never_displaces_the_distance():
    rng = np.random.default_rng(0)
    known = ood_methods(rng.random(500), np.zeros(500), dropout=rng.random(500))
    distorted = ood_methods(0.2 + rng.random(500), np.zeros(500), dropout=1 + rng.random(500))
    assert ood_source(known, {"distorted": distorted}) == "mahalanobis"


def test_the_joint_selection_score_wins_where_each_method_finds_other_errors():
    rng = np.random.default_rng(0)
    kind = np.arange(900) % 9  # the first three kinds are errors

    def doubt(found):
        return 0.5 * (kind == found) + 0.1 * rng.random(900)

    known = {
        "sync": MethodScores(selection=1 - doubt(0)),
        "dropout": MethodScores(
            probabilities=np.tile([0.9, 0.1], (900, 1)), uncertainty=Decomposition(0, doubt(1))
        ),
        "cupid": MethodScores(details={"epistemic": doubt(2)}),
    }
    labels, critical = (kind < 3).astype(int), np.zeros(2, bool)
    found = tune(known, labels, outliers={}, critical=critical, critical_risk=None)
    assert (found.sources.selection, found.contest["selection"]["joint"]) == ("joint", 1)
