"""demur installed outside the checkout, without torch, serves the shipped models."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import server

ROOT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")

pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True
    )


def wheel(folder):
    run(*UV, "build", "--out-dir", folder, ROOT, cwd=folder)  # built from the source archive
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_demur_answers(source, tmp_path, monkeypatch):
    python, demur = (tmp_path / "venv" / "bin" / name for name in ("python", "demur"))
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", python, source(tmp_path), cwd=tmp_path)
    installed = run(*UV[:-1], "pip", "freeze", "--python", python, cwd=tmp_path).stdout
    assert "onnxruntime" in installed
    assert "torch" not in installed

    monkeypatch.chdir(tmp_path)
    (copy,) = re.findall(r"^cp -r .*", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    run("sh", "-ec", f". venv/bin/activate; {copy}", cwd=tmp_path)
    sample = (tmp_path / "models/samples/trouser.png").read_bytes()
    assert sample == (ROOT / "models/samples/trouser.png").read_bytes()

    monkeypatch.setattr(server, "COMMAND", (str(demur), "serve"))
    with server.serve() as running:
        assert running.predict(sample, model="fashion").json()["label"] == "trouser"
        served = {model["name"] for model in running.http.get("/v1/models").json()["models"]}
        assert served == {path.parent.name for path in ROOT.glob("models/*/bundle.json")}
        assert running.http.get("/").status_code == 200

    refused = subprocess.run(
        [demur, "train", ".", "--out", "x"], capture_output=True, text=True, check=False
    )
    assert (refused.returncode, "needs torch" in refused.stderr) == (2, True)
