import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from demur.scores import score_methods
from demur_training.methods.plug_in import PlugIn, cupid_loss
from support import tiny
from support.training import drafted, fitted, make_run, untrained


def near(value):
    return pytest.approx(value, abs=1e-5)


def worked(log_var):
    perturbed = torch.tensor([[1.5, 0.5]])
    return cupid_loss(
        output=torch.tensor([[2.0, 0]]),
        perturbed=perturbed,
        residual=torch.tensor([[1.0, 0]]) - perturbed.softmax(dim=1),
        log_var=log_var,
        deviation=torch.tensor([0.5]),
    )


def test_worked_loss():
    terms = worked(torch.tensor([[-1.0, -2]]))
    assert terms["epistemic"].item() == near(0.495)
    assert terms["aleatoric"].item() == near(-0.567235)
    assert terms["loss"].item() == near(0.489895)


def test_the_best_variance_is_the_squared_error():
    log_var = torch.full((1, 2), -2.626523, requires_grad=True)
    aleatoric = worked(log_var)["aleatoric"]
    assert aleatoric.item() == near(-0.813262)
    assert torch.autograd.grad(aleatoric, log_var)[0].abs().max().item() == near(0)


def test_a_move_that_the_tail_ignores_is_rewarded():
    zero, output = torch.zeros(1, 1), torch.tensor([[3.0]])
    terms = cupid_loss(
        output=output, perturbed=output, residual=zero, log_var=zero, deviation=torch.tensor([0.3])
    )
    assert terms["epistemic"].item() == near(-0.003)


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 3, 3)])
def test_any_weights_keep_the_move_and_the_loss_bounded(shape):
    torch.manual_seed(0)
    plug_in = PlugIn(6, 2, spatial=len(shape) == 4).requires_grad_(False)
    for weight in plug_in.parameters():
        weight.normal_(std=30)
    plug_in.rms.fill_(2)
    features, zero = torch.randn(shape), torch.zeros(4, 2)
    moved = plug_in(features)
    assert (moved.features - features).abs().max() <= 0.5 * 2 + 1e-6
    terms = cupid_loss(
        output=zero, perturbed=zero, residual=zero, log_var=moved.log_var, deviation=moved.deviation
    )
    assert terms["loss"] >= -0.05


@pytest.mark.parametrize("cut", ["stage", "pooled", "embedding"])
def test_without_a_move_the_tail_gives_the_models_own_logits(cut):
    network = untrained("cupid", f"cupid.cut={cut}", "cupid.eps=0").eval().requires_grad_(False)
    outputs = network(torch.tensor(tiny.draw(4, seed=0)[0]))
    assert torch.equal(outputs["cupid_logits"], outputs["logits"])
    scores = score_methods({k: v.numpy() for k, v in outputs.items()}, ["cupid"])["cupid"]
    assert not scores.details["epistemic"].any()


@pytest.mark.slow
def test_fitting_changes_the_plug_in_and_not_one_bit_of_the_trunk():
    run = make_run("cupid,mahalanobis,quality", epochs=1)
    trainer = run.trainer()
    trainer.run()
    before = copy.deepcopy(trainer.network.state_dict())
    after = run.fit_frozen(trainer).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "heads.cupid.plug_in.reconstruct.weight" in changed
    assert not [name for name in changed if name.startswith("trunk.")]


def test_it_explains_the_classifier_that_the_samples_lie_around():
    run = make_run("dropout,sync,cupid,mahalanobis")
    outputs = drafted(run).runtime("float32").run(run.splits.tune.pixels(slice(None)))
    centre, logits = outputs["dropout_logits"].mean(axis=1), outputs["logits"]
    assert centre == pytest.approx(logits * centre.std() / logits.std(), abs=1e-3)


@pytest.mark.slow
def test_the_move_does_not_collapse():
    run = make_run("cupid", "cupid.cut=pooled")
    positions = {**run.splits.positions, "plugin": np.arange(300)}
    network = fitted(replace(run, splits=replace(run.splits, positions=positions)))
    assert network(torch.tensor(tiny.draw(30, seed=0)[0]))["cupid_deviation"].mean() > 0.2


def test_its_aleatoric_score_tells_ambiguous_images_from_clear_ones_of_every_class():
    outputs = fitted(make_run("cupid", "cupid.cut=pooled"))(
        torch.tensor(np.stack([tiny.AMBIGUOUS, tiny.RED, tiny.GREEN, tiny.BLUE]))
    )
    ambiguous, *clear = outputs["cupid_log_var"].exp().mean(dim=1)
    assert ambiguous > 2 * max(clear)
