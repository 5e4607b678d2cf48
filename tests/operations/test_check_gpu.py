"""`make check-gpu`, on the CPU and on the simulated card."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import demur
from benchmarks import serving
from benchmarks.check_gpu import __main__ as check_gpu
from benchmarks.check_gpu.answers import difference, served
from benchmarks.check_gpu.load import http_rate
from benchmarks.check_gpu.training import JOBS, draw_images
from support.simulated_gpu import DEMUR_ON_THE_CARD, FINDS_THE_CARD, simulated_gpu

pytestmark = pytest.mark.slow

BRIEFLY = ["--images", "120", "--seconds", "0.05", "--workers", "1"]


def make(*arguments, **env):
    command = ["make", "check-gpu", f"PYTHON={sys.executable}", f"ARGS={' '.join(arguments)}"]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=os.environ | env, capture_output=True, text=True)


def test_on_the_cpu_it_runs_every_step_and_names_what_it_skipped():
    run = make("--device", "cpu", "--only", "upscaler", *BRIEFLY)
    assert run.returncode == 0, run.stdout + run.stderr
    rates = re.findall(r"^(\w+)(?: +[\d,]+(?: \(.*?\))?){2,3}$", run.stdout, re.MULTILINE)
    assert rates == ["upscaler", "blood", "upscaler", "blood"]
    assert run.stdout.count("as the CPU's") == 4
    skipped = re.findall(r"^Skipped (.*?):", run.stdout, re.MULTILINE)
    assert set(skipped) == {"all of CUDA", *JOBS} - {"upscaler"}


def test_without_a_gpu_it_does_not_pass():
    run = make(CUDA_VISIBLE_DEVICES="")
    assert run.returncode
    assert "Nothing was checked. torch cannot use CUDA" in run.stderr


def test_on_the_card_a_job_that_fails_is_named_and_the_rest_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(serving, "DEMUR", DEMUR_ON_THE_CARD)
    monkeypatch.setenv("PYTHONPATH", FINDS_THE_CARD["PYTHONPATH"])
    monkeypatch.setattr("demur.runtimes.onnx.lists_cuda", lambda: False)
    monkeypatch.setitem(JOBS, "built-in", {"methods": ["absent"]})
    monkeypatch.setitem(JOBS, "resumed", JOBS["resumed"] | {"methods": ["softmax"], "size": 16})
    with simulated_gpu() as card:
        code = check_gpu.main(["--only", "built-in", "resumed", *BRIEFLY])
    out = capsys.readouterr().out
    assert code == 1
    assert re.findall(r"^FAILED (.*?):", out, re.MULTILINE) == ["training built-in"]
    assert re.search(r"^resumed +as the CPU's$", out, re.MULTILINE)
    assert "Skipped serving on onnx: ONNX Runtime cannot use CUDA" in out
    assert card.calls["conv2d"]
    assert card.script_batches


def test_a_server_that_answers_otherwise_or_refuses_is_caught(tmp_path):
    files = draw_images(tmp_path, 12, seed=0)
    with served("blood", "onnx", "cpu", "--precision", "int8") as url, demur.Client(url) as client:
        assert "a probability is off" in difference(client, "blood", files)
        with pytest.raises(RuntimeError, match=r"A request failed.*absent"):
            http_rate(url, "absent", files, connections=1, seconds=0)


def test_a_server_that_does_not_start_says_why():
    with pytest.raises(RuntimeError, match="int8 graph runs only"):
        served("blood", "torchscript", "cpu", "--precision", "int8").__enter__()
