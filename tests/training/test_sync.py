import pytest
import torch
from scipy.stats import spearmanr

from demur_training.methods.baselines import gamblers_loss
from demur_training.methods.sync import sync_loss
from support import tiny
from support.training import fitted, make_run, untrained

LOGITS = torch.tensor([[0.9, 0.1], [0.4, 0.6]], dtype=torch.float64).log()
LABELS = torch.tensor([0, 0])


def terms(selection=(0.8, 0.4), logits=LOGITS, **options):
    selection = torch.as_tensor(selection, dtype=torch.float64)
    return sync_loss(logits, LOGITS, selection, LABELS, **{"gamma": 0.5, "coverage": 0.8} | options)


def near(value):
    return pytest.approx(value, abs=1e-6)


def test_worked_terms():
    assert {name: value.item() for name, value in terms().items()} == {
        "coverage": near(0.6),
        "risk": near(0.375671),
        "penalty": near(1.28),
        "auxiliary": near(0.510826),
        "sync": near(0.081215),
        "loss": near(1.123855),
    }


def test_worked_values_at_the_other_gamma():
    assert terms(gamma=2.5)["sync"].item() == near(0.007836)
    assert terms(gamma=2.5)["loss"].item() == near(1.087166)


def test_without_the_sync_term_it_is_selectivenet():
    assert terms(beta=0)["loss"].item() == near(1.083248)


def test_no_penalty_at_the_target_coverage():
    assert terms((0.9, 0.8))["penalty"] == 0


def test_the_coverage_follows_the_auxiliary_classifier():
    # It is right on one image of the two.
    assert terms((0.5, 0.5), coverage=None)["penalty"] == 0
    assert terms((0.4, 0.4), coverage=None)["penalty"].item() == near(32 * 0.1**2)


def test_the_head_gives_up_no_class():
    run = make_run("sync")
    tune = run.splits.tune
    selection = fitted(run)(torch.tensor(tune.pixels(slice(None))))["sync_logit"].sigmoid()
    assert min(selection[tune.labels == label].median() for label in range(3)) > 0.5


def test_the_head_starts_by_accepting_everything():
    outputs = untrained("sync")(torch.tensor(tiny.draw(30, seed=0)[0]))
    assert outputs["sync_logit"].sigmoid().min() > 0.9


def test_the_frozen_head_ranks_images_as_the_classifier_does():
    outputs = fitted(make_run("sync"))(torch.tensor(tiny.draw(200, seed=0)[0]))
    confidence = outputs["logits"].softmax(dim=1).amax(dim=1)
    assert spearmanr(outputs["sync_logit"], confidence).statistic > 0.9


def test_by_default_the_sync_term_leaves_the_classifier_alone():
    assert not terms(logits=LOGITS.clone().requires_grad_())["sync"].requires_grad


def test_no_sync_loss_when_the_head_matches_smp():
    assert terms((0.9**0.5, 0.6**0.5))["sync"].item() == near(0)


def test_a_constant_head_gives_plain_cross_entropy():
    assert terms((0.3, 0.3))["risk"].item() == near(0.510826)


@pytest.mark.parametrize("detach", [False, True])
def test_the_sync_term_reaches_the_classifier_unless_detached(detach):
    logits = LOGITS.clone().requires_grad_()
    assert terms(logits=logits, detach_target=detach)["sync"].requires_grad is not detach


@pytest.mark.parametrize(("bets", "loss"), [((0.6, 0.1, 0.3), 0.306031), ((0.6, 0.4, 0), 0.510826)])
def test_deep_gamblers(bets, loss):
    logits = torch.tensor([bets], dtype=torch.float64).log()
    assert gamblers_loss(logits, torch.tensor([0]), payoff=2.2).item() == near(loss)
