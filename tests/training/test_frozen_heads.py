"""The methods on a frozen backbone, whose features are made up here."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from demur.progress import SILENT
from demur.runtimes import open_runtime
from demur.scores import score_methods
from demur_training.export.encoder import OnSummaries
from demur_training.export.graphs import check_parity, trace_onnx
from demur_training.loop.optimiser import Muon
from demur_training.methods.network import Network
from demur_training.model.frozen import FrozenTrunk, freeze
from demur_training.model.summaries import Summaries
from support.training import make_run, recipe

WIDTH = 200


def frozen_network(*arguments):
    """Each class has its own mean. No known image reaches into the last ten features."""
    splits, rng = make_run().splits, np.random.default_rng(0)
    labels = splits.data.labels
    features = rng.standard_normal((3, WIDTH + 3))[labels] + rng.normal(size=(300, WIDTH + 3))
    features[:, WIDTH - 10 :] = 0
    splits = replace(splits, data=replace(splits.data, store=features.astype(np.float32)))
    torch.manual_seed(0)
    chosen = replace(recipe(*arguments, backbone="test_vit"), freeze=True)
    return Network(chosen, splits.train, SimpleNamespace(widths=[WIDTH])), splits


def test_gem_sees_what_is_foreign_in_features_that_the_neck_ignores():
    network, splits = frozen_network("gem,softmax")
    freeze(network)
    network.trunk.neck[2].weight[:, -10:] = 0
    network.methods["gem"].fit_frozen(FrozenTrunk(network.trunk, np.asarray, splits, SILENT))
    known = torch.tensor(splits.tune.pixels(slice(None)))
    foreign = known.index_fill(1, torch.arange(WIDTH - 10, WIDTH), 5)
    assert network(Summaries(known))["gem_rho"].median() > 0.9
    assert network(Summaries(foreign))["gem_rho"].max() < 0.01


def test_cupid_moves_the_embedding_and_not_the_wide_features():
    assert frozen_network("cupid")[0].methods["cupid"].cut == "embedding"


def test_mc_dropout_varies_more_at_a_higher_rate_and_survives_export():
    def epistemic(rate):
        network, splits = frozen_network("mc_dropout", f"mc_dropout.rate={rate}")
        freeze(network)
        features, heads = splits.tune.pixels(slice(5)), OnSummaries(network)
        runtime = open_runtime(trace_onnx(heads, features[:2]), device="cpu")
        check_parity(heads, runtime, features)
        scores = score_methods(runtime.run(features), ["mc_dropout"])["mc_dropout"]
        return scores.uncertainty.epistemic.mean()

    assert epistemic(0.6) > 2 * epistemic(0.01) > 0


def test_the_features_dropout_drops_its_share_and_keeps_the_mean():
    dropout, ones = frozen_network("softmax")[0].trunk.neck[1], torch.ones(333, 301)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean() == pytest.approx(dropout.p, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("shape", [(16, 400), (40, 8), (8, 4, 3, 3)])
def test_muon_keeps_a_gradient_s_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, sizes, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    weight = torch.zeros(shape)
    weight.grad = (left * torch.logspace(-5, -4, len(sizes)) @ right).view(shape)
    Muon([weight], lr=1, weight_decay=0).step()
    found = -left.T @ weight.flatten(1) @ right.T
    assert 0.6 < found.diag().min() < found.diag().max() < 1.25
    assert (found - found.diag().diag()).abs().max() < 1e-3
