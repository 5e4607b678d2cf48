import csv
import shutil

import numpy as np
import pytest
import torch

from demur.schema.manifest import Preprocessing
from demur_training.loop.checkpoint import Checkpoint
from demur_training.upscale.fit import add_plug_in
from demur_training.upscale.network import Enlarger
from demur_training.upscale.patches import cut_patches, usual_side
from support import tiny

QUICK = ("--task", "upscale", "--scale", 2, "--size", 8, "--epochs", 2, "--split", "70,10,10,10")
WHOLE = Preprocessing(size=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, discs):
    """Images of several sizes, one too small and one a copy."""
    root = tmp_path_factory.mktemp("discs")
    (root / "deep").mkdir()
    for seed in range(30):
        (root / "deep" / f"{seed}.png").write_bytes(tiny.encode(discs(33 + seed, 35, seed)))
    (root / "icon.png").write_bytes(tiny.encode(discs(5, 5)))
    shutil.copy(root / "deep" / "0.png", root / "twin.png")
    return root


@pytest.mark.slow
def test_a_run_beats_bicubic_and_a_killed_one_resumes_to_the_same_model(
    demur, folder, tmp_path, monkeypatch
):
    def train(name, *more):
        return demur("train", folder, "--out", tmp_path / name, *QUICK, "--device", "cpu", *more)

    whole = train("whole", "--torchscript")
    assert whole.code == 0, whole.err
    assert "left out: 1" in whole.err
    assert "dropped: 1" in whole.err
    with (tmp_path / "whole.splits.csv").open() as file:
        assert [row["split"] for row in csv.DictReader(file)].count("train") == 21
    assert "was fitted on" in demur("evaluate", tmp_path / "whole", folder).err
    evaluation = ("evaluate", tmp_path / "whole", folder, "--runtime", "torchscript")
    found = demur(*evaluation, "--allow-seen", "--json").json()["data"]
    assert found["psnr"] > found["bicubic_psnr"]

    def save_and_die(checkpoint, state, save=Checkpoint.save):
        save(checkpoint, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Checkpoint, "save", save_and_die)
        assert train("killed").code != 0
    assert "Add --resume" in train("killed").err
    assert "other seed" in train("killed", "--resume", "--seed", 1).err
    assert "Resuming after epoch 1" in train("killed", "--resume").err
    assert len({(tmp_path / n / "model.onnx").read_bytes() for n in ("whole", "killed")}) == 1
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--risk", 0.1), "--risk applies only"),
        (("--set", "gem.variant=core"), "--set applies only"),
        (("--task", "classify"), "Add --task upscale"),
        (("--size", 224), "64 at most"),
        (("--size", 40), "No image is 80 pixels"),
        (("--split", "97,1,1,1"), "too few to split"),
    ],
)
def test_refusals(demur, folder, tmp_path, options, cause):
    run = demur("train", folder, "--out", tmp_path / "model", *QUICK, *options)
    assert run.code != 0
    assert cause in run.err
    assert not list(tmp_path.iterdir())


def test_small_images_get_smaller_patches(folder):
    files = sorted(folder.glob("deep/*"))
    assert usual_side(files, WHOLE, scale=4) == 8


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fitting_changes_the_plug_in_and_not_the_base(folder, tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    files = sorted(folder.glob("deep/*"))[:2]
    patches = cut_patches(
        files, WHOLE, scale=2, side=8, seed=0, cache_dir=tmp_path, on_progress=lambda _: None
    )
    base = Enlarger(2)
    torch.nn.init.normal_(base.exit.weight, std=0.01)
    before = {name: tensor.clone() for name, tensor in base.state_dict().items()}
    fit, check = np.arange(4), np.arange(4, 8)
    network = add_plug_in(base, patches, fit=fit, check=check, seed=0, device=torch.device(device))
    assert all(torch.equal(t.cpu(), before[name]) for name, t in base.state_dict().items())
    assert network.plug_in.reconstruct.bias.any()
