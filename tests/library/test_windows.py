"""The offline commands, in a Python stripped of what Windows lacks. No real Windows runs this."""

import csv
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import tiny
from support.server import environment

AS_ON_WINDOWS = """
import importlib, os, pathlib, pkgutil, shlex, signal, sys, warnings
import demur

def import_all():
    for module in pkgutil.walk_packages(demur.__path__, "demur."):
        if not any(part in module.name for part in ("server.", "review", "torch", "__main__")):
            importlib.import_module(module.name)

import_all()  # For the libraries, which must go on believing in Linux.
for name in [name for name in sys.modules if name.partition(".")[0] == "demur"]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
for name in ("fork", "geteuid", "getuid", "killpg", "pread", "sched_getaffinity", "statvfs"):
    delattr(os, name)
for name in ("SIGHUP", "SIGKILL", "SIGPIPE", "pthread_sigmask"):
    delattr(signal, name)
pathlib.Path.is_mount = None
sys.platform = "win32"
warnings.filterwarnings("error", category=EncodingWarning, module="demur")

import_all()
from demur.cli import main
for line in sys.argv[1:]:
    sys.argv = ["demur", *shlex.split(line)]
    try:
        main()
    except SystemExit as ended:
        print("ENDED", ended.code or 0)
"""


@pytest.mark.slow
def test_the_offline_commands_work_and_serve_names_the_way(tiny_bundle, colours, tmp_path):
    shutil.copytree(tiny_bundle, tmp_path / "tiny")
    (tmp_path / "細胞.png").write_bytes(tiny.encode(tiny.RED))
    log = Path(__file__).parents[1] / "fixtures/decision_log_v1.jsonl"
    cells = tiny.write_class_folders(tmp_path / "cells", 300, seed=7)
    commands = {
        "predict tiny 細胞.png --csv": 0,
        "predict tiny 細胞.png": 0,
        "--help": 0,
        "inspect tiny": 0,
        f"calibrate tiny {cells} --out new": 0,
        f"calibrate tiny {cells} --out new --overwrite": 0,
        f"evaluate tiny {colours} --report report.html": 0,
        f"audit {log} --referred sheet.csv": 0,
        "serve tiny --port 0": 2,
    }
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", AS_ON_WINDOWS, *commands],
        env=environment({"PYTHONIOENCODING": "cp1252"}),  # What a redirected output has there.
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    codes = [int(line[6:]) for line in done.stdout.splitlines() if line.startswith("ENDED ")]
    assert codes == [*commands.values()], done.stderr
    assert next(csv.DictReader(io.StringIO(done.stdout)))["file"] == "細胞.png"
    assert "use WSL or Docker" in done.stderr
