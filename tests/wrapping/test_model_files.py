"""The files that training tools write, opened as `wrap` and `train` open them."""

import hashlib
import json
import os
import warnings
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from timm.models._hub import save_for_hf
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

from demur import ModelError, UsageError, load
from demur.bundle.store import read_bundle
from demur.wrapping.hub_names import is_hub_name
from demur_training import train
from demur_training.model.backbone_names import normalisation, resolve_backbone
from demur_training.model.pretrained import load_pretrained
from demur_training.model.weight_files import WeightFile
from demur_training.wrapping.model_files import supply_files
from demur_training.wrapping.weights import load_network
from support import pretrained, tiny
from support.foreign_models import WEIGHTS, declared, expected_logits
from support.training import recipe

NET, OLDER = (timm.create_model("test_resnet", num_classes=3).eval() for _ in range(2))
PIXELS = tiny.draw(4, seed=1)[0]


class Settings(dict):
    """As Lightning's AttributeDict."""


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return os.mkdir, (str(self.file),)


def under(prefix, model=NET):
    return {prefix + name: weight for name, weight in model.state_dict().items()}


def saved(tmp_path, content, **options):
    torch.save(content, tmp_path / "last.ckpt", **options)
    return WeightFile.read(tmp_path / "last.ckpt")


def assert_same(found, model):
    inputs = torch.rand(2, 3, 32, 32)
    assert torch.equal(found.eval()(inputs), model.eval()(inputs))


CHECKPOINTS = {
    "plain": under(""),
    "compiled and parallel": {"epoch": 3, "model_state_dict": under("_orig_mod.module.")},
    "lightning": {
        "state_dict": under("model.") | {"criterion.weight": torch.ones(3)},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2, 2)}}}],
        "hyper_parameters": Settings(root=Path("data"), best=np.float64(1), log=defaultdict(list)),
    },
    "timm's average": {"state_dict": under("", OLDER), "state_dict_ema": under("module.")},
    "any key": {"netz": under(""), "confusion": torch.eye(3), "args": Namespace(lr=0.1)},
    "a whole module": NET,
    "dropout before the head": {k.replace("fc.", "fc.1."): v for k, v in under("").items()},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_checkpoint_gives_its_network_to_wrap_and_to_train(tmp_path, kind):
    file = saved(tmp_path, CHECKPOINTS[kind])
    assert_same(load_network(file, "test_resnet", declared()), NET)
    backbone = load_pretrained(replace(recipe(backbone="test_resnet"), weights=file.path))
    assert torch.equal(backbone.model.conv1[0].weight, NET.conv1[0].weight)
    assert backbone.origin["sha256"] == hashlib.sha256(file.path.read_bytes()).hexdigest()


def test_no_pickled_code_runs(tmp_path):
    content = {"model": under(""), "extra": Trap(tmp_path / "ran")}
    assert_same(load_network(saved(tmp_path, content), "test_resnet", declared()), NET)
    with pytest.raises(ModelError, match="runs no pickled code"):
        saved(tmp_path, content, _use_new_zipfile_serialization=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name", ["mobilenet_v3_small", pytest.param("efficientnet_b0", marks=pytest.mark.slow)]
)
def test_torchvision_s_weights_get_torchvision_s_network(tmp_path, name):
    model = torchvision.models.get_model(name, num_classes=3)
    assert_same(load_network(saved(tmp_path, model.state_dict()), name, declared()), model)


@pytest.mark.parametrize(
    ("content", "name", "error", "words"),
    [
        ([1, 2], "test_resnet", ModelError, "not a state_dict"),
        (nn.Linear(1, 1), "test_resnet", ModelError, "does not hold the weights.*training.wrap"),
        (under(""), "resnet10t", ModelError, "does not hold the weights"),
        (under(""), "resnet19", UsageError, "must be a timm name"),
        (under(""), None, UsageError, "does not name their network"),
        (under("teacher.") | under("student."), "test_resnet", ModelError, "several networks"),
        (
            under("net.") | {"head.weight": torch.eye(3)},
            "test_resnet",
            ModelError,
            "layers outside",
        ),
        (under(""), "test_resnet", UsageError, "returns 3 values"),
    ],
    ids=range(8),
)
def test_wrong_weights_are_refused(tmp_path, content, name, error, words):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(error, match=words):
        supply_files(str(tmp_path / "w.pt"), backbone=name).open(declared(classes="abcd"))


def test_a_checkpoint_s_own_settings_are_followed(tmp_path):
    arguments = Namespace(model="test_resnet", img_size=32, crop_pct=0.5, mean=None, std=None)
    file = saved(tmp_path, {"arch": "test_resnet", "args": arguments, "state_dict": under("")})
    stated = supply_files(str(file.path), backbone=None).input
    assert (stated.size, stated.resize) == ((32, 32), (64, 64))
    assert stated.mean == NET.pretrained_cfg["mean"]

    buffers = {"mean": torch.full([1, 3, 1, 1], 51.0), "std": torch.full([1, 3, 1, 1], 102.0)}
    settings = Settings(class_to_idx={"b": 1, "z": 0, "a": 2})
    file = saved(tmp_path, {"state_dict": under("net.") | buffers, "hyper_parameters": settings})
    supplied = supply_files(str(file.path), backbone="test_resnet")
    assert (supplied.input.mean, supplied.input.std) == ((0.2,) * 3, (0.4,) * 3)
    assert (supplied.input.size, supplied.classes.names) == (None, ("z", "b", "a"))
    assert supply_files(str(file.path), backbone="test_resnet.r160_in1k").input.size == (160, 160)


def test_a_timm_folder_needs_no_flag(tmp_path):
    save_for_hf(NET, tmp_path, {"label_names": ["z", "b", "a"]}, safe_serialization=True)
    supplied = supply_files(str(tmp_path), backbone=None)
    assert (supplied.input.size, supplied.classes.names) == ((160, 160), ("z", "b", "a"))
    assert_same(supplied.open(declared()).model.module, NET)
    assert resolve_backbone(str(tmp_path), None) == ("test_resnet", tmp_path)


def test_a_transformers_folder_needs_no_flag_but_needs_a_head(tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1], id2label=dict(enumerate("zba"))
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 28}).save_pretrained(tmp_path)
    supplied = supply_files(str(tmp_path), backbone=None)
    assert (supplied.input.resize, supplied.classes.names) == ((32, 32), ("z", "b", "a"))
    own = model(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255).logits
    assert torch.allclose(supplied.open(declared()).model(torch.tensor(PIXELS)), own, atol=1e-5)
    model.resnet.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="not a whole classifier"):
        supply_files(str(tmp_path), backbone=None)


@pytest.mark.parametrize("how", ["traced", pytest.param("scripted", marks=pytest.mark.slow)])
def test_torchscript_is_wrapped(tmp_path, held_back, demur, how):
    model = nn.Sequential(
        nn.Conv2d(3, 3, 1, bias=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(3, 3, bias=False),
    )
    model[0].weight.data = 255 * torch.eye(3)[:, :, None, None]
    model[-1].weight.data = torch.tensor(WEIGHTS.T, dtype=torch.float32)
    with warnings.catch_warnings(action="ignore"):
        made = trace(model.eval(), torch.zeros(1, 3, 16, 16)) if how == "traced" else script(model)
        made.save(file := tmp_path / "model.pt")
    flags = [file, held_back, "--size", 16, "--classes", "red,green,blue", "--risk", 0.1]
    run = demur("wrap", *flags, "--out", tmp_path / "out")
    assert run.code == 0, run.err
    images = tiny.draw(100, seed=12)[0]
    answers = load(tmp_path / "out").predict_many(images, channels="rgb")
    own = [tiny.CLASSES[i] for i in expected_logits(images).argmax(axis=1)]
    assert [answer.best_guess for answer in answers] == own
    for flag in ("--layer", "--backbone"):
        assert "TorchScript" in demur("wrap", *flags, flag, "resnet18", "--out", tmp_path / "b").err


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("facebook/dinov2-small", "dinov2-small"),
        ("hf_hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("https://huggingface.co/timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
    ],
)
def test_the_hub_s_names_are_backbones(name, short):
    assert resolve_backbone(name, None) == (short, None)


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert not any(map(is_hub_name, ["runs/best", "other/best.pt", "./a/b", "a/b/c", "best"]))
    assert is_hub_name("microsoft/resnet-50@main")


def test_weights_never_take_another_tag_s_normalisation(tmp_path):
    file, name = saved(tmp_path, under("")), "vit_base_patch16_224"
    with pytest.raises(UsageError, match="name its tag"):
        normalisation(name, file)
    assert list(normalisation(f"{name}.dino", file)[0]) == [0.485, 0.456, 0.406]
    own = {"input_size": [3, 224, 224], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": own}))
    assert normalisation(name, file) == (own["mean"], own["std"])
    with pytest.raises(UsageError, match="states another input"):
        normalisation(f"{name}.dino", file)


@pytest.mark.slow
def test_train_crops_and_names_the_weights_that_it_downloaded(tmp_path):
    pretrained.require("timm/resnet18.a1_in1k")
    images = tiny.write_class_folders(tmp_path / "images", 150, seed=3)
    options = {"backbone": "timm/resnet18.a1_in1k", "freeze": True, "cache": tmp_path, "size": 16}
    train(images, out=tmp_path / "out", fit="crop", epochs=8, methods=["softmax"], **options)
    origin = read_bundle(tmp_path / "out").manifest.provenance["weights"]
    assert (origin["source"], origin["licence"]) == ("timm/resnet18.a1_in1k", "apache-2.0")
    assert (len(origin["revision"]), len(origin["sha256"])) == (40, 64)
    model, framed = load(tmp_path / "out"), np.pad(tiny.RED, [(0, 0), (30, 30), (0, 0)])
    first, second = model.predict_many([tiny.RED, framed], channels="rgb")
    assert first.probabilities == pytest.approx(second.probabilities)
