"""`demur train` as a user runs it."""

import csv
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from demur import load
from support import tiny
from support.server import wait_until

DEMUR = (sys.executable, "-m", "demur.cli")
QUICK = ("--size", "16", "--risk", "0.2")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}

pytestmark = pytest.mark.slow


def train(*arguments, launcher=DEMUR):
    """In a process of its own, on one thread, so that two runs give the same bytes."""
    command = [*launcher, "train", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ONE_THREAD, check=False)


def manifest(bundle):
    return json.loads((bundle / "bundle.json").read_text())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("images"), 450, seed=3)


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "colours"
    arguments = (images, *QUICK, "--epochs", 6, "--critical", "blue", "--critical-risk", 0.4)
    result = train(*arguments, "--out", out)
    assert result.returncode == 0, result.stderr
    return out, arguments


def test_the_default_network_gives_the_whole_answer(trained):
    image = tiny.draw(1, seed=11)[0][0]
    answer = load(trained[0]).predict(image, channels="rgb")
    assert answer.label == "red"
    assert {"gem", "marvel", "cupid"} <= set(answer.methods)
    assert answer.uncertainty.epistemic > 0
    assert answer.uncertainty.critical.c_max == answer.uncertainty.per_class["blue"].c
    assert None not in (answer.ood, answer.quality, answer.selection.sync, answer.guarantee)


def test_splits_lie_beside_the_bundle_and_no_checkpoint_is_left(trained):
    out = trained[0]
    with out.with_name("colours.splits.csv").open() as file:
        splits = [row["split"] for row in csv.DictReader(file)]
    counts = [splits.count(name) for name in ("train", "plugin", "tune", "calibration")]
    assert counts == [171, 18, 36, 225]  # The bound on false alarms needs a wider split.
    assert not list(out.parent.glob("*.checkpoint*"))


def test_a_killed_run_resumes_to_the_same_model(demur, trained, tmp_path):
    whole, arguments = trained
    out = tmp_path / "colours"
    command = [*DEMUR, "train", *map(str, arguments), "--out", out]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=ONE_THREAD, **quiet) as process:
        wait_until(out.with_name("colours.checkpoint").exists, timeout=120)
        process.send_signal(signal.SIGKILL)
    assert not out.exists()

    refused = demur("train", *arguments, "--out", out)
    assert (refused.code, "--resume" in refused.err) == (2, True)
    other = demur("train", *arguments, "--out", out, "--resume", "--augment", "flips")
    assert (other.code, "other augment" in other.err) == (2, True)
    resumed = train(*arguments, "--out", out, "--resume")
    assert "Resuming after epoch" in resumed.stderr
    assert load(out).info.version == load(whole).info.version


def test_a_bundle_is_not_overwritten_unasked(demur, trained):
    out, arguments = trained
    result = demur("train", *arguments, "--out", out)
    assert (result.code, "--overwrite" in result.err) == (2, True)


def test_an_uncertified_bundle_is_written_with_exit_code_3(demur, tmp_path):
    pixels, labels = tiny.draw(120, seed=0)
    np.savez(tmp_path / "set.npz", train_images=pixels, train_labels=labels[:, None])
    options = ("--methods", "dropout", "--epochs", 1, "--exclude", "2", "--window", "0,4095")
    result = demur("train", tmp_path / "set.npz", "--out", tmp_path / "model", *options)
    assert result.code == 3, result.err
    model = load(tmp_path / "model")
    assert model.info.classes == ["0", "1"]
    assert (model.info.preprocessing.size, model.info.preprocessing.window) == (16, (0, 4095))
    assert "uncertified" in model.predict(pixels[0], channels="rgb").decision.reasons


def test_two_processes_share_the_training(images, tmp_path):
    outliers = tmp_path / "outliers"
    outliers.mkdir()
    for level in range(20):
        (outliers / f"{level}.png").write_bytes(tiny.encode(tiny.flat((250, 10 * level, 250))))
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr")
    launcher = (*torchrun, "127.0.0.1", "--nproc-per-node", "2", "-m", "demur.cli")
    options = (*QUICK, "--epochs", 4, "--device", "cpu", "--outliers", outliers)
    result = train(images, "--out", tmp_path / "model", *options, launcher=launcher)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Epoch 4/4") == 1
    assert manifest(tmp_path / "model")["provenance"]["outliers"] == "20 given images"
    assert load(tmp_path / "model").predict(tiny.BLUE, channels="rgb").best_guess == "blue"


def test_a_dry_run_refuses_outliers_that_are_also_labelled_data(demur, images, tmp_path):
    options = (*QUICK, "--outliers", images / "red", "--dry-run")
    result = demur("train", images, "--out", tmp_path / "model", *options)
    assert result.code == 1
    assert "150 of the outliers are also in the labelled data" in result.err


def test_a_dry_run_on_the_signs_explains_why_1_percent_is_out_of_reach(demur, real_data, tmp_path):
    flags = ("--out", tmp_path / "x", "--dry-run", "--size", 16, "--split", "70,4,8,18")
    result = demur("train", real_data / "signs/train.csv", *flags)
    assert result.code == 0, result.err
    lines = {" ".join(line.split()) for line in result.out.splitlines()}
    assert (
        "risk 1% out of reach: needs 299 accepted groups with no error, and there are only 231"
    ) in lines
    assert any(line.startswith("risk 5% within reach") for line in lines)
    assert not list(tmp_path.iterdir())
