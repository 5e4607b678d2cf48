"""Whole training jobs on the simulated card, through export and certification."""

import tarfile

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from demur import load
from demur_training import train
from demur_training.loop.checkpoint import Checkpoint
from demur_training.methods import DEFAULT_METHODS, METHODS
from support import server, tiny
from support.pictures import picture
from support.simulated_gpu import DEMUR_ON_THE_CARD, FINDS_THE_CARD, DeviceFaultError, simulated_gpu
from tests.conftest import ARCHIVES

pytestmark = pytest.mark.slow

BRIEFLY = {"epochs": 2, "device": "cuda", "torchscript": True}
CLASSIFIER = BRIEFLY | {"size": tiny.SIZE, "split": (40, 10, 20, 30), "risk": 0.4}
OTHER_METHODS = [name for name in METHODS if name not in DEFAULT_METHODS]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("images"), 180, seed=3)


def check_that_it_serves(folder):
    """On the card as on the CPU."""
    pixels = tiny.draw(5, seed=9)[0]
    wanted = load(folder, device="cpu", precision="float32")
    with simulated_gpu():
        model = load(folder, runtime="torchscript", device="cuda")
        found = model.predict_many(pixels, channels="rgb")
    for ours, theirs in zip(found, wanted.predict_many(pixels, channels="rgb"), strict=True):
        assert (ours.best_guess, ours.decision) == (theirs.best_guess, theirs.decision)
    return model.info


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="default"),
        pytest.param(
            {"methods": OTHER_METHODS, "set": ["ensemble.members=2"], "augment": "flips"},
            id="every other method",
        ),
        # A method that is alone trains the trunk on its outliers too.
        pytest.param({"methods": ["gem"], "set": ["gem.variant=core"]}, id="gem alone"),
        pytest.param({"methods": ["marvel"]}, id="marvel alone"),
    ],
)
def test_the_built_in_network(options, images, tmp_path):
    with simulated_gpu() as card:
        result = train(images, out=tmp_path / "model", **CLASSIFIER | options)
    assert card.calls["conv2d"]
    assert check_that_it_serves(result.folder).certificates


@pytest.mark.parametrize("freeze", [True, False], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_a_pretrained_backbone(backbone, freeze, images, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model(backbone).state_dict(), weights := tmp_path / "model.safetensors")
    options = {"backbone": backbone, "weights": weights, "size": 32, "epochs": 1}
    options |= {"freeze": True, "cache": tmp_path / "cache"} if freeze else {}
    with simulated_gpu() as card:
        result = train(images, out=tmp_path / "model", **CLASSIFIER | options)
    assert card.calls["conv2d"]
    check_that_it_serves(result.folder)


def stop_after_one_epoch(monkeypatch, *arguments, **options):
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, simulated_gpu():
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(*arguments, **options)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_that_began_on_the_card_resumes_on_either_device(
    device, images, tmp_path, monkeypatch
):
    options = CLASSIFIER | {"out": tmp_path / "model", "methods": ["gem", "dropout"]}
    stop_after_one_epoch(monkeypatch, images, **options)
    with simulated_gpu() as card:
        result = train(images, resume=True, **options | {"device": device})
    assert bool(card.calls) == (device == "cuda")
    assert not [warning for warning in result.warnings if "resume" in warning]
    assert check_that_it_serves(result.folder).certificates


def test_the_upscaler_trains_and_resumes(tmp_path, monkeypatch):
    (images := tmp_path / "images").mkdir()
    for seed in range(40):
        Image.fromarray(picture(16, 16, seed=seed)).save(images / f"{seed}.png")
    options = BRIEFLY | {"out": tmp_path / "model", "task": "upscale", "scale": 2}
    stop_after_one_epoch(monkeypatch, images, **options)
    with simulated_gpu() as card:
        folder = train(images, resume=True, **options).folder
        assert card.calls["conv2d"]
        models = [load(folder, runtime="torchscript", device=on) for on in ("cuda", "cpu")]
        found, wanted = (model.upscale(picture(12, 20), channels="rgb") for model in models)
    np.testing.assert_array_equal(found.image, wanted.image)


@pytest.fixture
def blood_cells(tmp_path):
    """A quarter of the training cells of four classes, and 40 others."""
    if not (archive := ARCHIVES / "blood-train-1.tar.gz").exists():
        pytest.skip("needs the image archives: set DEMUR_TEST_DATA to their folder")
    with tarfile.open(archive) as contents:
        cells = [member for member in contents if member.isfile()]
        contents.extractall(tmp_path / "known", cells[::4], filter="data")
        contents.extractall(tmp_path / "new", cells[1::176], filter="data")
    return tmp_path / "known/blood/train", sorted((tmp_path / "new").glob("blood/train/*/*"))


def test_blood_cells_go_from_the_command_to_a_server(blood_cells, demur, tmp_path, monkeypatch):
    (known, new), out = blood_cells, tmp_path / "cells"
    flags = ("--size", 32, "--epochs", 4, "--split", "55,5,10,30", "--risk", 0.1, "--torchscript")
    # In bfloat16, this many convolutions would take a CPU minutes.
    with simulated_gpu(bfloat16=False) as card:
        run = demur("train", known, "--out", out, "--augment", "flips", *flags)
    assert run.code == 0, run.err
    assert card.calls["conv2d"]
    monkeypatch.setattr(server, "COMMAND", (*DEMUR_ON_THE_CARD, "serve"))
    with server.serve(out, "--runtime", "torchscript", env=FINDS_THE_CARD) as running:
        info = running.http.get("/v1/models/cells").json()
        answers = [running.predict(file.read_bytes(), model="cells").json() for file in new]
    assert info["device"] == "cuda"
    accepted = [(a, file) for a, file in zip(answers, new, strict=True) if a["label"]]
    assert len(accepted) > len(new) / 2
    assert all(answer["guarantee"]["risk"] <= 0.1 for answer, _ in accepted)
    assert np.mean([answer["label"] == file.parent.name for answer, file in accepted]) > 0.75


def test_constants_that_stay_on_the_cpu_fail_the_job(images, tmp_path, monkeypatch):
    """A plain tensor on a module works on every CPU, and `Module.to` leaves it behind."""
    softmax = METHODS["softmax"]

    class Shifted(softmax):
        def forward(self, features):
            return {name: each + self.shift for name, each in super().forward(features).items()}

    Shifted.shift = torch.zeros(len(tiny.CLASSES))
    monkeypatch.setitem(METHODS, "softmax", Shifted)
    with pytest.raises(DeviceFaultError, match="add mixes cuda and cpu"), simulated_gpu():
        train(images, out=tmp_path / "model", methods=["softmax"], **CLASSIFIER)
