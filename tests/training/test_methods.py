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
from demur.heads.mahalanobis import fit_distance
from demur.loading.model import load
from demur.runtimes import open_runtime
from demur.runtimes.onnx import lists_cuda
from demur.schema.errors import ModelError, UsageError
from demur.schema.manifest import Policy
from demur_training.export.graphs import check_parity, export_onnx, export_torchscript
from demur_training.loop.checkpoint import Checkpoint
from demur_training.methods import METHODS
from demur_training.methods.network import Objective
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.frozen import freeze
from demur_training.workflows.draft import export_draft, tune_graphs
from support import tiny
from support.gpus import needs_gpu
from support.training import drafted, fitted, make_run, untrained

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
    draft = drafted(run, torchscript=True)
    tuned = tune_graphs(run, draft, POLICY)
    bundle = certify_draft(draft, tuned, run.splits.calibration, policy=POLICY, seed=0)
    write_bundle(bundle, tmp_path / "model")
    source, methods = CASES[case]
    for runtime in ("onnx", "torchscript"):
        model = load(tmp_path / "model", runtime=runtime, device="cpu")
        answers = model.predict_many([tiny.RED, tiny.GREEN, tiny.BLUE], channels="rgb")
        assert [answer.best_guess for answer in answers] == list(tiny.CLASSES)
        assert (answers[0].uncertainty and answers[0].uncertainty.source) == source
        assert set(answers[0].methods) == {*methods, "appearance"}
        assert model.predict(tiny.STRIPED, channels="rgb").ood.flag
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
def test_export_fails_if_the_samples_do_not_differ(export):
    network = untrained("ensemble", "ensemble.members=2")
    freeze(network)
    network.methods["ensemble"].others[0].load_state_dict(network.trunk.state_dict())
    with pytest.raises(ModelError, match="all alike"):
        export(network, PIXELS)


def test_parity_checks_catch_another_networks_graph():
    run = make_run("softmax", epochs=1)
    network, other = fitted(run), untrained("softmax").eval()
    runtime = open_runtime(export_onnx(other, PIXELS), device="cpu")
    with pytest.raises(ModelError, match="differs from torch"):
        check_parity(network, runtime, PIXELS)


@pytest.mark.slow
def test_the_int8_graph_follows_the_float_one_and_ignores_its_batch():
    graph, small = drafted(make_run("softmax")).graphs.values()
    full, int8 = (open_runtime(each, device="cpu") for each in (graph, small))
    logits = int8.run(PIXELS)["logits"]
    assert len(small) < len(graph) / 2
    assert logits == pytest.approx(full.run(PIXELS)["logits"], abs=0.15)
    assert logits[:1] == pytest.approx(int8.run(PIXELS[:1])["logits"], abs=1e-5)


@pytest.mark.parametrize("case", ["cupid", "mc_dropout mc_dropout.samples=2"])
def test_a_head_that_reads_more_than_channel_means_is_not_quantised(case):
    assert list(drafted(make_run(*case.split(), epochs=1)).graphs) == ["float32"]


def test_the_fitted_heads_take_their_options():
    settings = "mahalanobis.first_stage_share=0.4", "dropout.samples=6"
    run = make_run("mahalanobis,dropout", *settings, epochs=1)
    network, train = fitted(run), run.splits.train
    pixels, wanted = train.pixels(slice(None)), 0
    features = network(torch.tensor(pixels))
    for name, share in (("features/layer0", 0.4), ("features/layer3", 0.6)):
        layer = features[name].numpy()
        each = fit_distance(layer, train.labels, share=share)
        white = (
            layer / np.linalg.norm(layer, axis=1, keepdims=True) - each.origin
        ) @ each.whitening
        wanted += np.linalg.norm(white[:, None] - each.centres, axis=2).min(axis=1)
    draft = export_draft(run, network, tiny.PREPROCESSING, torchscript=False, provenance={})
    found = draft.runtime("float32").run(pixels)
    assert found["mahalanobis"] == pytest.approx(wanted, rel=1e-2)
    assert found["dropout_logits"].shape == (len(train), 6, 3)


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
        make_run("sync").trainer(checkpoint)


def test_a_checkpoint_may_differ_in_the_heads_that_are_fitted_later(tmp_path):
    checkpoint = Checkpoint(tmp_path / "run.checkpoint", {})
    run = make_run("quality,cupid", epochs=1)
    (first := run.trainer(checkpoint)).run()
    state = checkpoint.load()
    for weights in (state["network"], state["best"]["network"]):
        weights["heads.quality.colour_axes"] = torch.eye(3)
        weights["heads.cupid.plug_in.reconstruct.weight"] = torch.eye(3)
    checkpoint.save(state)
    (second := run.trainer(checkpoint)).run()
    assert torch.equal(*(each.network.trunk.classifier.weight for each in (first, second)))
