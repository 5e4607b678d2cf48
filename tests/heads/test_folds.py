"""The ridge classifier, and the scores that stand in for a tune split's."""

from dataclasses import replace

import numpy as np
import pytest

from demur.bundle.store import read_bundle
from demur.datasets import Example
from demur.datasets.loading import load_images
from demur.encoders.stored import remembering
from demur.heads.folds import FOLDS, cross_fit, deal
from demur.heads.quality import Copies
from demur.heads.ridge import choose_ridge, solutions
from demur.scores import score_methods
from demur.scores.quality import KNOWN
from demur.scores.ranking import auroc
from support import tiny
from support.new_sites import BLOOD


@pytest.mark.parametrize("count", [12, 80], ids=["wide", "tall"])
def test_the_weights_are_those_of_ridge_regression(count):
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(count, 30)), np.eye(3)[rng.integers(3, size=count)]
    inputs = 5 + inputs / inputs.std(axis=0)
    ((mean, weights, bias),) = solutions([inputs], targets, 1, [0.5])
    centred, strength = inputs - mean, 0.5 * 30 * 1.1**2
    wanted = np.linalg.solve(centred.T @ centred + strength * np.eye(30), centred.T @ targets)
    assert weights == pytest.approx(wanted, abs=1e-5)
    assert bias == pytest.approx(targets.mean(axis=0))


def test_the_layer_that_knows_the_classes_counts_most():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    noise = rng.normal(size=(3, 120, 40))
    telling, folds = noise[0] + 0.4 * labels[:, None], np.arange(120) // 2 % FOLDS
    early, late = (
        choose_ridge(layers, labels, folds, classes=2)
        for layers in ([telling, *noise[1:]], [*noise[1:], telling])
    )
    assert early.tilt < 1 < late.tilt


def test_a_flawless_head_is_not_sharpened_until_its_scores_tie():
    labels = np.arange(100) % 2
    layer = labels[:, None] + np.random.default_rng(0).normal(0, 0.01, (100, 4))
    ridge = choose_ridge([layer], labels, np.arange(100) // 2 % FOLDS, classes=2)
    assert 3 < ridge.sharpness < 12


def patients(count, *, seed):
    """Two like pictures of each patient, whose label no picture shows."""
    rng, listed = np.random.default_rng(seed), []
    for patient in range(count):
        look = rng.integers(60, 200, (7, 7, 3)).repeat(8, 0).repeat(8, 1)
        for eye in "lr":
            image = (look + rng.normal(0, 2, look.shape)).astype(np.uint8)
            name, label = f"{seed}-{patient}", "ab"[patient % 2]
            listed.append(Example(name=name + eye, image=image, label=label, group=name))
    return load_images(listed, ("a", "b"), read_bundle(BLOOD).manifest.preprocessing)


def test_a_group_has_one_fold_and_a_class_has_all():
    data = patients(10, seed=0)
    fold_of = deal(data, seed=0)
    assert (
        len({(label, fold_of[g]) for label, g in zip(data.labels, data.groups, strict=True)}) == 10
    )
    assert deal(data.subset(np.arange(20)[::-1]), seed=0) == fold_of != deal(data, seed=1)


def test_a_fold_learns_from_no_copy_of_the_images_that_it_leaves_out():
    data = replace(tiny.labelled(4, seed=0), groups=[*"aabc"])
    copies = Copies(np.arange(4)[:, None], KNOWN, [*"cabb"])
    assert copies.of(data.subset(np.array([0, 3]))).tolist() == [[0], [1]]


def test_every_held_out_score_is_like_that_of_a_new_patient():
    data, new = patients(50, seed=0), patients(50, seed=1)
    fitted = cross_fit(remembering(read_bundle(BLOOD))[0], data, seed=0)

    def scores(runtimes, images):
        outputs = runtimes["float32"].run(images.pixels(slice(None)))
        found = score_methods(outputs, ["softmax", *fitted.finished.fitted])
        return {
            "loss": -found["softmax"].probabilities[np.arange(len(images)), images.labels],
            "distance": found["mahalanobis"].ood,
            "appearance": found["appearance"].ood,
            "unfamiliar": -found["quality"].quality[:, KNOWN],
        }

    fresh = scores(fitted.finished.runtimes, new)
    held_out, in_sample = scores(fitted.held_out, data), scores(fitted.finished.runtimes, data)
    for name, theirs in fresh.items():
        honest, leaky = (auroc(negatives=e[name], positives=theirs) for e in (held_out, in_sample))
        assert honest < 0.6, name
        assert leaky > 0.6 or name == "unfamiliar", name  # That head learns little by heart.
