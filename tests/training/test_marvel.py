import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ive

from demur.schema.errors import ModelError
from demur_training.loop.checkpoint import Checkpoint
from demur_training.methods.marvel import (
    ClassDirections,
    best_margin,
    log_priors,
    margin_losses,
    nvmf_logits,
)
from demur_training.methods.network import Objective
from support import tiny
from support.training import make_run, untrained

WIDTH = 128


def logit(*, kappa, length, cosine, width=WIDTH):
    z = torch.zeros(1, width)
    z[0, :2] = length * torch.tensor([cosine, (1 - cosine**2) ** 0.5])
    return nvmf_logits(z, torch.eye(width)[:1], torch.tensor([float(kappa)])).item()


@pytest.mark.parametrize(
    ("kappa", "length", "cosine", "expected"),
    [
        (100, 1, 1, 0.549802),
        (100, 1, 0, 0.002742),
        (100, 1, -1, -0.546845),
        (100, 10, 0.5, 2.978697),
        (1000, 10, 0.5, 4.728192),
        (1e5, 10, 0.5, 4.997201),
        (0, 10, 0.5, 0.389460),
        (100, 0, 1, 0),
    ],
)
def test_worked_logits(kappa, length, cosine, expected):
    assert logit(kappa=kappa, length=length, cosine=cosine) == pytest.approx(expected, abs=1e-4)


@given(st.floats(1, 1e5), st.floats(0.1, 100), st.floats(-0.99, 1), st.sampled_from([32, 128]))
def test_logit_matches_exact_bessel_functions(kappa, length, cosine, width):
    nu = width / 2 - 1

    def exact(k):
        return np.log(ive(nu, k)) + k - nu * np.log(k)

    moved = np.sqrt(kappa**2 + 2 * kappa * length * cosine + length**2)
    found = logit(kappa=kappa, length=length, cosine=cosine, width=width)
    assert found == pytest.approx(exact(moved) - exact(kappa), abs=5e-4)
    assert abs(found) <= length


def test_the_gradient_at_zero_is_finite():
    z = torch.zeros(1, WIDTH, requires_grad=True)
    nvmf_logits(z, torch.eye(WIDTH)[:1], torch.tensor([100.0])).sum().backward()
    assert z.grad.isfinite().all()


@pytest.mark.parametrize("batch", [1, 2])
def test_concentration_of_two_orthogonal_vectors(batch):
    directions = ClassDirections(1, 2, WIDTH)
    for z in (3 * torch.eye(WIDTH)[:2]).split(batch):
        directions.update(z[None], torch.zeros(batch, dtype=torch.long))
    assert directions.means[0, 0].norm().item() == pytest.approx(0.707107, abs=1e-4)
    assert directions()[1][0, 0].item() == pytest.approx(181.0193, abs=1e-3)


def test_concentration_of_one_vector_is_capped():
    directions = ClassDirections(1, 2, WIDTH)
    directions.update(torch.ones(1, 1, WIDTH), torch.tensor([0]))
    assert directions()[1][0, 0] == 1e5


def test_margins():
    priors = log_priors([90, 10])
    assert priors.exp().tolist() == pytest.approx([0.45, 0.05, 0.5])
    losses = margin_losses(torch.zeros(3, 1, 3), torch.tensor([1]), priors, torch.arange(3.0))
    assert losses[:, 0].tolist() == pytest.approx([1.098612, 2.995732, 5.204007], abs=1e-4)


def test_inference_leaves_the_statistics_alone_and_an_unseen_class_is_refused():
    network = untrained("marvel").eval()
    network(torch.tensor(tiny.draw(6, seed=0)[0]))
    with pytest.raises(ModelError, match="never saw"):
        network.methods["marvel"].fit_frozen(None)


def test_from_the_start_the_logits_are_of_the_size_of_a_margin():
    network, (pixels, labels) = untrained("marvel"), tiny.draw(60, seed=0)
    pixels, outliers = torch.tensor(pixels), torch.tensor(np.stack([tiny.FOREIGN] * 2))
    Objective(network)(pixels, torch.tensor(labels), outliers, 0.0)
    known = network(pixels)["marvel_logits"][:, :, :-1]
    # Half the balanced expert's margin between classes at 50:1. Unscaled, they span a seventh.
    assert (known.amax(dim=2) - known.amin(dim=2)).median() > np.log(50) / 2


def calibrated(count, seed):
    """Logits that are right about their labels, for classes at 16:4:1."""
    rng, priors = np.random.default_rng(seed), np.log([16, 4, 1])
    logits = priors + 2 * rng.standard_normal((count, 3))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), priors


@pytest.mark.parametrize("lean", [0, 0.5, 1])
def test_the_margin_undoes_a_lean_towards_the_common_classes(lean):
    logits, labels, priors = calibrated(4000, seed=0)
    assert best_margin(logits + lean * priors, labels, priors) == lean


def test_a_small_tune_split_seldom_gives_a_calibrated_classifier_a_margin():
    assert np.mean([best_margin(*calibrated(60, seed)) > 0 for seed in range(100)]) < 0.06


@pytest.mark.parametrize(("share", "moves"), [("true", True), ("false", False)])
def test_the_shared_classifier_gets_the_margin(share, moves):
    network = untrained("marvel,softmax", f"marvel.share_margin={share}")
    marvel, bias = network.methods["marvel"], network.trunk.classifier.bias
    marvel.priors, before = log_priors([16, 4, 1]), bias.clone()
    logits, labels, priors = calibrated(4000, seed=0)
    marvel.adjust(network.trunk, {"logits": logits + priors}, labels)
    assert (bias - before).tolist() == pytest.approx(moves * np.log([1 / 4, 1, 4]), abs=1e-5)


def test_a_resumed_run_gets_its_margin_once(tmp_path, monkeypatch):
    checkpoint, run = Checkpoint(tmp_path / "run", {}), make_run("marvel,softmax", epochs=1)

    def bias(margin):
        monkeypatch.setattr("demur_training.methods.marvel.best_margin", lambda *_: margin)
        (trainer := run.trainer(checkpoint)).network.methods["marvel"].priors[0] += 1
        trainer.run()
        return trainer.network.trunk.classifier.bias.tolist()

    assert bias(1) == bias(1) != bias(0)
