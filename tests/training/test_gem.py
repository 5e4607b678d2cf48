import math

import numpy as np
import pytest
import torch

from demur.scores import score_methods
from demur_training.methods import gem_losses as gem
from demur_training.methods.base import Step
from demur_training.methods.virtual_outliers import VirtualOutliers
from support import tiny
from support.training import make_run, untrained

ALPHA = torch.tensor([[[8.0, 1, 1], [1, 2, 1]]])
PI = torch.tensor([[0.75, 0.25]])
GATE = torch.tensor([[0.9, 0.5, 0.1]])


def near(values):
    return pytest.approx(values, abs=1e-5)


def batch():
    pixels, labels = tiny.draw(12, seed=0)
    return torch.tensor(pixels), torch.tensor(labels)


@pytest.mark.parametrize("factor", [1, 0.5])
def test_gated_mixture_ignores_a_common_factor(factor):
    mixture = gem.gated_mixture(ALPHA, PI, factor * GATE)[0]
    assert mixture.tolist() == near([0.839789, 0.140845, 0.019366])
    assert -mixture[0].log().item() == near(0.174605)


def test_divergence_from_the_uniform_dirichlet():
    divergence = gem.kl_from_uniform(ALPHA)
    assert divergence[0].tolist() == near([1.930741, 0.265279])
    assert (PI * divergence).sum().item() == near(1.514376)
    assert gem.kl_from_uniform(torch.ones(3)).item() == near(0)


def test_divergence_does_not_cancel_at_high_evidence():
    alpha = torch.tensor([10.0, 10, 0]).exp()
    assert gem.kl_from_uniform(alpha).item() == pytest.approx(13.621, abs=1e-3)


def test_fisher_proxy_is_the_squared_gradient():
    logits = ALPHA.log().requires_grad_()
    (gradient,) = torch.autograd.grad(logits.log_softmax(dim=2)[:, :, 0].sum(), logits)
    assert gem.fisher_proxy(ALPHA)[0].tolist() == near([0.06, 0.875])
    assert gradient.square().sum(dim=2)[0].tolist() == near([0.06, 0.875])


def test_modulation():
    fisher = gem.fisher_proxy(ALPHA)
    pi = gem.modulate(PI, fisher, strength=0.1)
    assert pi[0].tolist() == near([0.765985, 0.234015])
    assert (pi * fisher).sum().item() == near(0.250722)


def test_modulation_leaves_the_served_routing_alone():
    plain, strong = (untrained("gem", f"gem.modulation={m}").eval() for m in (0, 50))
    assert torch.equal(plain(batch()[0])["gem_pi"], strong(batch()[0])["gem_pi"])


def test_density_scaler_at_the_first_percentile_and_the_median():
    low, median = torch.tensor(-90.0), torch.tensor(-50.0)
    rho = gem.density_scaler(
        torch.stack([low, median, 100 * low]), low=low, scale=(median - low) / 4
    )
    assert rho.tolist() == near([0.435275, 0.978456, 0])
    assert rho[2] > 0


@pytest.mark.parametrize("variant", ["core", "mix", "fi"])
def test_huge_head_outputs_stay_finite(variant):
    network = untrained("gem", f"gem.variant={variant}")
    method = network.methods["gem"]
    for head in method.heads:
        head[-1].bias.data = torch.tensor([1e4, -1e4, 1e4])
    pixels, labels = batch()
    loss = method.loss(Step(network.trunk(pixels), labels, None, 0.9))["loss"]
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)
    outputs = {name: t.detach().numpy() for name, t in network.eval()(pixels).items()}
    epistemic = score_methods(outputs, ["gem"])["gem"].uncertainty.epistemic
    assert np.all((epistemic >= 0) & (epistemic <= math.log(3)))


def test_joining_the_heads_for_export_leaves_the_evidence_as_it_was():
    run = make_run("gem,sync", epochs=1)
    trainer, pixels = run.trainer(), batch()[0]
    trainer.run()
    before = trainer.network.eval()(pixels)["gem_alpha"]
    network = run.fit_frozen(trainer)
    assert network.methods["gem"].joined_heads is not None
    torch.testing.assert_close(network(pixels)["gem_alpha"], before, rtol=1e-4, atol=0)


def test_only_gem_alone_normalises_the_backbone():
    def normalised(network):
        return any("parametrizations" in name for name, _ in network.trunk.named_parameters())

    assert normalised(untrained("gem"))
    assert not normalised(untrained())


def test_virtual_outliers_are_unit_vectors_in_the_tails():
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    features = torch.eye(8)[labels] + 0.05 * torch.randn(400, 8)
    synthesis = VirtualOutliers(8, 2)
    synthesis.remember(features, labels)
    drawn = synthesis.draw(80)
    assert torch.allclose(drawn.norm(dim=1), torch.ones(80))
    known, virtual = (torch.cdist(each, torch.eye(8)[:2]).amin(dim=1) for each in (features, drawn))
    assert virtual.median() > known.quantile(0.9)
