"""A signal at any step of replacing a model."""

import shutil
import signal
import subprocess
import sys

import pytest

from demur.bundle.store import read_bundle

# Replaces a model again and again, and gets the signal one file operation later each time.
SIGNALLED_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sys, threading, time
from pathlib import Path
from demur.bundle.store import read_bundle
from demur.workflows.publishing import write_model

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
number, (old, root) = int(sys.argv[1]), map(Path, sys.argv[2:])
bundle = read_bundle(old / "model").with_card("New.")
for step in itertools.count():
    folder = shutil.copytree(old, root / str(step))
    if not os.fork():
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # As in any real job.
        events = itertools.count()
        sys.addaudithook(lambda *_: next(events) == step and os.kill(os.getpid(), number))
        try:
            write_model(bundle, [["new"]], folder / "model", overwrite=True)
        except KeyboardInterrupt:
            os._exit(1)
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.fixture(scope="module")
def old(tiny_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    shutil.copytree(tiny_bundle, folder / "model")
    for name in ("model/notes.txt", "model.report.html", "model.splits.csv"):
        (folder / name).write_text("old\n")
    return folder


def after_each_step(number, old, root):
    command = [sys.executable, "-W", "ignore", "-c", SIGNALLED_AT_EVERY_STEP, str(int(number))]
    subprocess.run([*command, old, root], check=True)
    runs = list(root.iterdir())
    assert len(runs) > 10, "the signal was swallowed"
    return runs


def beside(run):
    return {file.name: file.read_text() for file in run.glob("model.*")}


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_request_to_stop_leaves_one_whole_model_with_its_own_files(number, old, tmp_path):
    before = read_bundle(old / "model")
    for run in after_each_step(number, old, tmp_path):
        is_old = read_bundle(run / "model") == before
        assert beside(run) == (beside(old) if is_old else {"model.splits.csv": "new\n"})
        assert (run / "model/notes.txt").exists()
        assert not list(run.glob(".*"))


@pytest.mark.slow
def test_even_a_kill_never_leaves_the_old_report_beside_the_new_bundle(old, tmp_path):
    before = read_bundle(old / "model")
    for run in after_each_step(signal.SIGKILL, old, tmp_path):
        if (run / "model").exists() and read_bundle(run / "model") != before:
            assert "old\n" not in beside(run).values()
