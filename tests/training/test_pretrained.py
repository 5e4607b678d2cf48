"""Pretrained backbones, frozen and fine-tuned."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from demur import load
from demur.bundle.contents import PROBES
from demur.bundle.probes import UNROUNDED, disagreement
from demur.bundle.store import read_bundle
from demur.progress import SILENT
from demur.runtimes import open_runtime
from demur.schema.errors import ModelError, UsageError
from demur_training import train
from demur_training.export import backbone as exporting
from demur_training.export.graphs import export_onnx
from demur_training.export.quantise_pretrained import quantise_pretrained
from demur_training.loop.optimiser import classifier_optimiser
from demur_training.methods.network import Network
from demur_training.model.backbones import Backbone
from demur_training.model.pretrained import load_pretrained
from demur_training.model.summaries import SUMMARY, Summariser
from demur_training.splits import always_in_train, draw_splits, named_shares
from support import pretrained, tiny
from support.pictures import picture
from support.simulated_gpu import simulated_gpu
from support.training import drafted, make_run, recipe

GREEN = tiny.flat(tiny.CENTRES[1])


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Files for two of timm's smallest networks, so that nothing is downloaded."""
    torch.manual_seed(0)
    files = {}
    for name in ("test_vit", "test_resnet"):
        files[name] = tmp_path_factory.mktemp(name) / "model.safetensors"
        save_file(timm.create_model(name).state_dict(), files[name])
    return files


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("images"), 150, seed=3)


def local(name, weights, methods="softmax", **changes):
    return replace(recipe(methods, backbone=name), weights=weights[name], **changes)


@pytest.mark.parametrize("images", [40, 400])
def test_int8_s_samples_are_training_images_under_any_split(images):
    data, chosen = tiny.labelled(images, seed=0), []
    for split in ([70, 4, 8, 18], [40, 5, 5, 50]):
        splits = draw_splits(data, named_shares(split), seed=1)
        chosen.append({each.tobytes() for each in always_in_train(splits, 64, seed=1)})
        assert len(chosen[-1]) == min(64, len(splits.train))
        assert chosen[-1] <= {each.tobytes() for each in splits.train.pixels(slice(None))}
    assert chosen[1] <= chosen[0]


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_half_of_a_stage_favours_the_centre(name, weights):
    backbone = load_pretrained(local(name, weights, shape=(80, 112)))
    grey = torch.full([3, 80, 112, 3], 128)
    grey[1, 32:48, 48:64] = grey[2, :16, :16] = 255
    whole, central = ((half[1:] - half[0]).norm(dim=1) for half in backbone(grey)[0].chunk(2, 1))
    assert central[0] > 3 * central[1] > 0
    assert whole[1] > whole[0] / 3


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_rates_rise_with_depth_to_the_one_asked_for(name, weights):
    chosen = local(name, weights, learning_rate=3e-5)
    backbone = load_pretrained(chosen)
    blocks = backbone.blocks()
    network = Network(chosen, tiny.labelled(30, seed=5), backbone)
    adam = classifier_optimiser(network, chosen).parts[0]
    rate = {weight: group["lr"] for group in adam.param_groups for weight in group["params"]}
    rates = [rate[block[0]] for block in blocks]
    assert (np.diff(rates) > 0).all()
    assert rates[-1] == pytest.approx(3e-5)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_only_the_last_blocks_change(name, weights):
    chosen = local(name, weights, last_blocks=2, epochs=1)
    backbone = load_pretrained(chosen)
    blocks = backbone.blocks()
    before = [[weight.clone() for weight in block] for block in blocks]
    replace(make_run(), recipe=chosen, pretrained=backbone).trainer().run()
    same = [all(map(torch.equal, old, new)) for old, new in zip(before, blocks, strict=True)]
    assert same == [True] * (len(blocks) - 2) + [False] * 2


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"freeze": True}, UsageError, "need a pretrained backbone"),
        (
            {"backbone": "test_vit", "freeze": True, "last_blocks": 1},
            UsageError,
            "no --last-blocks",
        ),
        ({"backbone": "test_vit", "cache": "x"}, UsageError, "Add --freeze"),
        ({"backbone": "dinov2"}, UsageError, "dinov2-small"),
        ({"size": "14x"}, UsageError, "HEIGHTxWIDTH"),
        ({"size": (7, 20)}, UsageError, "from 8 to 1024"),
        ({"backbone": "test_vit", "weights": "absent.pt"}, ModelError, "no file absent.pt"),
        ({"backbone": "test_vit", "weights": "test_vit", "size": 30}, UsageError, "--size 32x32"),
        ({"backbone": "test_vit", "weights": "test_resnet"}, ModelError, "another network's"),
        ({"backbone": "test_resnet", "weights": "test_vit"}, ModelError, "another network's"),
    ],
)
def test_wrong_options_are_named(options, error, words, weights, images, tmp_path):
    file = {"weights": weights[options["weights"]]} if options.get("weights") in weights else {}
    with pytest.raises(error, match=words):
        train(images, out=tmp_path / "model", **options | file)


@pytest.mark.slow
def test_a_frozen_run_is_cached_and_serves_without_its_weights(
    weights, images, tmp_path, monkeypatch
):
    file, read, summarise = shutil.copy(weights["test_vit"], tmp_path), [], exporting._summarise
    monkeypatch.setattr(exporting, "_summarise", lambda *a: read.append(1) or summarise(*a))
    options = {"backbone": "test_vit", "weights": file, "freeze": True, "size": "16x32"}
    options |= {"cache": tmp_path / "cache", "risk": 0.5}
    train(images, out=tmp_path / "first", epochs=1, methods=["marvel", "quality"], **options)
    assert read
    read.clear()
    result = train(images, out=tmp_path / "model", epochs=8, torchscript=True, **options)
    assert result.report
    assert len(read) <= 4  # Only the few images that check the export are new.

    (tmp_path / "model.safetensors").unlink()
    shutil.rmtree(tmp_path / "cache")
    manifest = read_bundle(tmp_path / "model").manifest
    assert manifest.preprocessing.shape == (16, 32)
    assert sum(manifest.provenance["class_counts"]) == manifest.provenance["splits"]["train"]
    assert UNROUNDED in read_bundle(tmp_path / "model").arrays(PROBES, "int8/")
    assert load(tmp_path / "model", device="cpu").info.precision == "int8"
    for runtime in ("onnx", "torchscript"):
        answer = load(tmp_path / "model", runtime=runtime).predict(GREEN, channels="rgb")
        assert answer.best_guess == "green"
        assert {"gem", "marvel", "cupid"} <= set(answer.methods)
        assert None not in (answer.ood, answer.quality, answer.selection.sync)


@pytest.mark.slow
def test_a_gpu_reads_all_that_is_float32_and_the_heads_still_meet_int8(
    weights, tmp_path, monkeypatch
):
    on_cpu, summarise = Counter(), exporting._summarise

    def count(runtime, pixels):
        on_cpu[runtime] += len(pixels)
        return summarise(runtime, pixels)

    monkeypatch.setattr(exporting, "_summarise", count)
    chosen = local("test_vit", weights, "dropout,mahalanobis", freeze=True, epochs=1)
    with simulated_gpu():
        run = replace(make_run(device="cuda"), recipe=chosen, pretrained=load_pretrained(chosen))
        assert run.exported_backbone
        exact, rounded = on_cpu
        on_cpu.clear()
        draft, pixels = drafted(run), run.splits.tune.pixels(slice(None))
        found = draft.cached["float32"].run(pixels)
    assert (on_cpu[exact], on_cpu[rounded]) == (0, len(run.splits.train))
    assert draft.cached["float32"].device == "cuda"
    assert disagreement(found, draft.runtime("float32").run(pixels)) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "freeze"), [("test_resnet", True), ("test_resnet", False), ("test_vit", False)]
)
def test_an_ensemble_on_a_pretrained_backbone_disagrees(name, freeze, weights, images, tmp_path):
    options = {"cache": tmp_path, "freeze": True} if freeze else {}
    options |= {"backbone": name, "weights": weights[name], "size": 16}
    options |= {"methods": ["ensemble", "mahalanobis"], "set": ["ensemble.members=2"]}
    train(images, out=tmp_path / "model", epochs=1, **options)
    assert load(tmp_path / "model").predict(GREEN, channels="rgb").uncertainty.epistemic > 0


@pytest.mark.slow
def test_resnet_18_is_fine_tuned_and_gets_int8(demur, real_data, tmp_path):
    pretrained.require("timm/resnet18.a1_in1k")
    images, cells = tmp_path / "cells", {}
    for name in ("platelet", "neutrophil"):
        *files, cells[name] = sorted((real_data / "blood" / "test" / name).iterdir())[:81]
        (images / name).mkdir(parents=True)
        for file in files:
            shutil.copy(file, images / name)
    options = ("--backbone", "resnet18.a1_in1k", "--epochs", 3, "--size", 32, "--risk", 0.5)
    result = demur("train", images, "--out", tmp_path / "model", *options)
    assert result.code == 0, result.err
    assert set(read_bundle(tmp_path / "model").manifest.graphs) == {"float32", "int8"}
    answers = load(tmp_path / "model", precision="int8").predict_many(list(cells.values()))
    assert [answer.best_guess for answer in answers] == list(cells)


@pytest.mark.parametrize("groups", [1, 4])
def test_rounding_a_convolution_does_not_shift_its_channel_means(groups):
    torch.manual_seed(0)
    backbone = Backbone([-1] * 3, [1] * 3)  # Inputs far from zero make the shift large.
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 64, 5, groups=groups)
    )
    layers[2].weight.data[:, 0, 0, 0] = 1  # One large weight makes the steps coarse.
    backbone.layers, backbone.read = layers, lambda inputs: [layers(inputs)]
    pixels = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    graph = export_onnx(Summariser(backbone.eval()), pixels[:3])
    exact, rounded = (
        open_runtime(each, device="cpu").run(pixels)[SUMMARY].copy()
        for each in (graph, quantise_pretrained(graph, pixels))
    )
    assert np.abs(rounded - exact).mean() < 0.001


@pytest.mark.slow
def test_dinov2_s_int8_is_close_and_does_not_depend_on_the_batch():
    pretrained.require("facebook/dinov2-small")
    backbone = load_pretrained(replace(recipe(backbone="dinov2-small"), shape=(28, 42)))
    pixels = np.stack([picture(28, 42, seed=seed) for seed in range(80)])
    readers = exporting.export_backbone(
        backbone, pixels[:64], cache=None, device=torch.device("cpu"), progress=SILENT
    ).readers
    exact, rounded = (readers[name](pixels[64:]) for name in ("float32", "int8"))
    assert exact.shape == (16, 5 * 2 * 384 + 3)
    assert np.corrcoef((exact - exact.mean(0)).flat, (rounded - exact.mean(0)).flat)[0, 1] > 0.95
    assert np.allclose(readers["int8"](pixels[64:65]), rounded[:1], atol=1e-5)
