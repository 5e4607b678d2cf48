"""What `demur train` says when labels are few, or the network is weak."""

import os
import pty
import re
import subprocess
import sys

import pytest

from demur.schema.manifest import Policy
from demur_training import advice
from demur_training.splits import draw_splits, named_shares
from support import tiny
from support.training import recipe

USUAL = (70, 4, 8, 18)


def advised(count, split=USUAL, **policy):
    shares = named_shares(split)
    splits = draw_splits(tiny.labelled(count, seed=0), shares, seed=0)
    return advice.too_few_labels(Policy(**policy), splits, shares, seed=0)


def suggested_split(words):
    return [int(share) for share in re.search(r"--split ([\d,]+\d)", words)[1].split(",")]


@pytest.mark.parametrize(
    "policy", [{"risk": 0.05}, {"risk": 0.2, "critical": ("blue",), "critical_risk": 0.1}]
)
def test_the_suggested_split_is_large_enough(policy):
    words = advised(300 if "critical" not in policy else 400, **policy)
    assert "is large enough" in words
    assert (
        advised(300 if "critical" not in policy else 400, suggested_split(words), **policy) is None
    )


def test_the_suggested_number_of_further_images_is_what_it_takes():
    words = advised(300, risk=0.01)
    more, split = int(re.search(r"about (\d+) more", words)[1]), suggested_split(words)
    assert advised(300 + more, split, risk=0.01) is None
    assert advised(300 + more - 20, split, risk=0.01)
    assert advised(300, split, risk=float(re.search(r"--risk ([\d.]+\d)", words)[1])) is None


def test_a_class_with_a_handful_of_images_is_named():
    data, shares = tiny.labelled(300, seed=0), named_shares(USUAL)
    assert advice.small_classes(draw_splits(data, shares, seed=0)) is None
    thin = draw_splits(data, shares, seed=0, long_tail=20)
    assert re.findall("red|green|blue", advice.small_classes(thin)) == ["blue"]


def test_only_a_weak_built_in_network_gets_a_hint():
    weak, strong = ({"accuracy": 0.95, "balanced_accuracy": each} for each in (0.53, 0.94))
    assert "--backbone dinov2-small --freeze" in advice.weak_network(recipe(), weak)
    assert advice.weak_network(recipe(), strong) is None
    assert advice.weak_network(recipe(backbone="dinov2-small"), weak) is None


@pytest.mark.slow
def test_on_a_terminal_no_stops_before_training(tmp_path):
    images = tiny.write_class_folders(tmp_path / "images", 90, seed=3)
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = [sys.executable, "-m", "demur.cli", "train", images, "--out", tmp_path / "model"]
    shown = b""
    with subprocess.Popen(command, stdin=theirs, stderr=theirs) as process:
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal:
            while b"Aborted" not in shown:
                shown += terminal.read(4096)
            assert process.wait(60) == 1
    assert b"Train all the same?" in shown
    assert [each.name for each in tmp_path.iterdir()] == ["images"]
