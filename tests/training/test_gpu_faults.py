"""What `demur train` says when a GPU is missing or full. torch is told what to find."""

import pytest
import torch

from demur_training.workflows import train_classifier
from support import tiny


def test_more_processes_than_gpus(demur, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setenv("LOCAL_RANK", "2")
    run = demur("train", tmp_path, "--out", tmp_path / "model")
    assert run.code == 1
    assert "--nproc-per-node 2" in run.err


@pytest.mark.parametrize("rank", ["0", "1"])
def test_any_process_says_that_its_gpu_is_full(demur, monkeypatch, tmp_path, rank):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(train_classifier, "train_classifier", run_out)
    monkeypatch.setenv("RANK", rank)
    data = tiny.write_class_folders(tmp_path / "data", 3, seed=0)
    run = demur("train", data, "--out", tmp_path / "model", "--device", "cpu")
    assert run.code == 1
    assert "ran out of memory" in run.err
