"""Every method trains, exports and answers through the same path."""

import copy
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from demur.bundle.store import write_bundle
from demur.certify.assembly import certify_draft
from demur.heads.mahalanobis import fit_mahalanobis
from demur.inference.scorer import Scorer
from demur.loading.model import load
from demur.runtimes import open_runtime
from demur.runtimes.onnx import lists_cuda
from demur.schema.errors import ModelError, UsageError
from demur.schema.manifest import Policy
from demur_training.export.graphs import check_parity, export_onnx, export_torchscript
from demur_training.export.quantise import quantise
from demur_training.loop.checkpoint import Checkpoint
from demur_training.methods import METHODS
from demur_training.methods.network import Objective
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.frozen import freeze
from demur_training.model.int8_twin import int8_twin
from demur_training.workflows.draft import check_same_decisions, export_draft, tune_graphs
from support import tiny
from support.gpus import needs_gpu
from support.training import fitted, make_run, untrained

POLICY = Policy(risk=0.3)
PIXELS = tiny.draw(5, seed=9)[0]
# What each supplies: the source of its uncertainty, and its own scores.
CASES = {
    "sync": (None, set()),
    "dropout": ("dropout", {"dropout"}),
    "gem": ("gem", {"gem"}),
    "gem gem.variant=core": ("gem", {"gem"}),
    "marvel": (None, {"marvel"}),
    "marvel marvel.head=cosine marvel.experts=1": (None, {"marvel"}),
    "cupid,energy,mahalanobis,quality": (None, {"cupid", "energy", "mahalanobis"}),
    "mc_dropout mc_dropout.samples=5": ("mc_dropout", {"mc_dropout"}),
    "ensemble ensemble.members=2": ("ensemble", {"ensemble"}),
    "selectivenet": (None, set()),
    "gamblers": (None, set()),
    "outlier_exposure": (None, set()),
}


def test_every_method_has_a_case():
    covered = {name for case in CASES for name in resolve_methods(case.split()[0].split(","))}
    assert covered == set(METHODS)


@pytest.mark.parametrize(
    "case", [c if "quality" in c else pytest.param(c, marks=pytest.mark.slow) for c in CASES]
)
def test_alone_it_learns_and_both_runtimes_serve_it(case, tmp_path):
    run = make_run(*case.split())
    draft = export_draft(run, fitted(run), tiny.PREPROCESSING, torchscript=True, provenance={})
    tuned = tune_graphs(run, draft, POLICY)
    bundle = certify_draft(draft, tuned, run.splits.calibration, policy=POLICY, seed=0)
    write_bundle(bundle, tmp_path / "model")
    source, methods = CASES[case]
    for runtime in ("onnx", "torchscript"):
        model = load(tmp_path / "model", runtime=runtime, device="cpu")
        answers = model.predict_many([tiny.RED, tiny.GREEN, tiny.BLUE], channels="rgb")
        assert [answer.best_guess for answer in answers] == list(tiny.CLASSES)
        assert (answers[0].uncertainty and answers[0].uncertainty.source) == source
        assert set(answers[0].methods) == methods
    with zipfile.ZipFile(io.BytesIO(draft.torchscript)) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if "/code/" in name)
    assert b"forward" in code
    assert b'"cpu"' not in code, "it would not run on CUDA"
    checkout = str(Path(__file__).parents[2]).encode()
    assert not any(checkout in content for content in bundle.files.values())


def test_outliers_touch_neither_the_shared_trunk_nor_its_batch_norm():
    network, labels = untrained(), torch.arange(5) % 3

    def trunk_after(outlier):
        twin = copy.deepcopy(network)
        outliers = torch.tensor(np.stack([outlier] * 2)).float().requires_grad_()
        Objective(twin)(torch.tensor(PIXELS), labels, outliers, 0.0)["loss"].backward()
        assert outliers.grad is None
        return twin.trunk.state_dict()

    first, second = trunk_after(tiny.FOREIGN), trunk_after(tiny.DARK)
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("export", [export_onnx, export_torchscript])
def test_export_fails_if_the_dropout_samples_do_not_differ(export):
    network = untrained("dropout")  # its posterior is not fitted
    freeze(network)
    with pytest.raises(ModelError, match="all alike"):
        export(network, PIXELS)


def test_parity_checks_catch_another_networks_graph():
    run = make_run("softmax", epochs=1)
    network, other = fitted(run), untrained("softmax").eval()
    runtime = open_runtime(export_onnx(other, PIXELS), device="cpu")
    with pytest.raises(ModelError, match="differs from torch"):
        check_parity(network, runtime, PIXELS)
    draft = export_draft(run, network, tiny.PREPROCESSING, torchscript=False, provenance={})
    tuned = tune_graphs(run, draft, POLICY)["float32"]
    with pytest.raises(ModelError, match="differently"):
        check_same_decisions(Scorer(runtime, draft.methods), tuned, run.splits.tune, POLICY)


@pytest.mark.slow
def test_the_int8_graph_follows_the_float_one_and_ignores_its_batch():
    run = make_run("softmax")
    network = fitted(run)
    graph = export_onnx(network, PIXELS)
    small = quantise(graph, network.int8_twin, shape=(tiny.SIZE,) * 2)
    full, int8 = (open_runtime(each, device="cpu") for each in (graph, small))
    logits = int8.run(PIXELS)["logits"]
    assert len(small) < len(graph) / 2
    assert logits == pytest.approx(full.run(PIXELS)["logits"], abs=0.15)
    assert logits[:1] == pytest.approx(int8.run(PIXELS[:1])["logits"], abs=1e-5)


def test_a_plug_in_on_feature_maps_is_not_quantised():
    network = untrained("cupid").eval()
    twin = int8_twin(network.trunk, tiny.labelled(9, seed=0))
    assert quantise(export_onnx(network, PIXELS), twin, shape=(tiny.SIZE,) * 2) is None


def test_torch_computes_the_distance_that_was_fitted():
    run = make_run("mahalanobis", "mahalanobis.first_stage_share=0.4", epochs=1)
    network, train = fitted(run), run.splits.train
    features = network.trunk(torch.tensor(train.pixels(slice(None))))
    layers = [features.stage_means[0].numpy(), features.pooled.numpy()]
    wanted = 0
    ends = fit_mahalanobis(layers, train.labels, first_share=0.4, last_shrinkage=0.03)
    for end, each in ends.items():
        points = layers[end] / np.linalg.norm(layers[end], axis=1, keepdims=True)
        white = (points - each.origin) @ each.whitening
        wanted += np.linalg.norm(white[:, None] - each.centres, axis=2).min(axis=1)
    found = network.methods["mahalanobis"](features)["mahalanobis"]
    assert found.numpy() == pytest.approx(wanted, rel=1e-2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("gem.variant=max", "'core', 'mix' or 'fi'"),
        ("sync.beta=0", "gem.variant"),
        ("gem", "not an"),
    ],
)
def test_a_wrong_option_names_the_right_ones(setting, message):
    with pytest.raises(UsageError, match=message):
        parse_options([setting], ["gem"])


@needs_gpu
@pytest.mark.parametrize("case", ["", *CASES])
def test_trains_on_cuda_and_both_runtimes_serve_there(case):
    network = fitted(make_run(*case.split(), device="cuda"))
    graphs = {"torchscript": export_torchscript(network, PIXELS)}
    if lists_cuda():
        graphs["onnx"] = export_onnx(network, PIXELS)
    for name, graph in graphs.items():
        check_parity(network, open_runtime(graph, runtime=name, device="cuda"), PIXELS)


def test_a_checkpoint_of_another_network_is_refused(tmp_path):
    checkpoint = Checkpoint(tmp_path / "run.checkpoint", {})
    checkpoint.save({"network": untrained("gamblers").state_dict()})
    with pytest.raises(ModelError, match="another network"):
        make_run("softmax").trainer(checkpoint)
