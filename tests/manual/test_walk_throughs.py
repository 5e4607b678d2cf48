"""The README's and the walk-throughs' commands, run on small stand-in data.

No flag is taken away. To keep `demur train` quick, a smaller size and fewer epochs are added.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import pretrained, server, tiny
from support.pictures import encode
from support.programs import require, run

ROOT = Path(__file__).parents[2]
SMALL = " --size 16 --epochs 4"
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    # What was meant for the `make test` that runs this must not reach `make run`.
    "MAKEFLAGS": "",
    "ARGS": "",
}

pytestmark = pytest.mark.slow


def steps(page):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        yield from (
            [shlex.join([sys.executable, "-c", block])]
            if language == "python"
            else block.splitlines()
        )


def follow(page, folder, monkeypatch, *, small=SMALL):
    """Run each step, and return all that they printed. A server stays up for the later steps."""
    require("curl")
    monkeypatch.chdir(folder)
    printed, url = [], None
    with ExitStack() as servers:
        for step in steps(page):
            if step.startswith(("git clone", "make test")):  # this test is part of both
                continue
            if step.startswith(("demur serve", "make run")):
                monkeypatch.setattr(server, "COMMAND", shlex.split(step, comments=True))
                url = servers.enter_context(server.serve(env=ENVIRONMENT)).url
                continue
            command = step.partition("   # ")[0].replace("http://127.0.0.1:8000", url or "")
            done = subprocess.run(
                command + small * step.startswith("demur train"),
                shell=True,
                env=server.environment(ENVIRONMENT),
                capture_output=True,
                text=True,
                check=False,
            )
            assert done.returncode == (3 if "# exit code 3" in step else 0), (step, done.stderr)
            printed.append(done.stdout)
    return "".join(printed)


def write_images(root, classes, count, *, seed):
    rng, files = np.random.default_rng(seed), []
    for row in range(count):
        colour = tiny.CENTRES[row % 3] + rng.normal(0, 5, 3)
        pixels = (colour + rng.normal(0, 4, (16, 16, 3))).astype(np.uint8)
        files.append(root / classes[row % 3] / f"{row}.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        files[-1].write_bytes(encode(pixels))
    return files


def test_the_readme(monkeypatch):
    run("make", ".venv/installed")  # beforehand, as it may outlast the wait for a server
    printed = follow(ROOT / "README.md", ROOT, monkeypatch)
    shown = (ROOT / "README.md").read_text()
    for field in ("version", "label"):
        value = re.search(rf'"{field}": ("\w+")', shown)[1]
        assert f'"{field}":{value}' in printed


def test_the_lab(tmp_path, monkeypatch):
    classes = ("erythroblast", "lymphocyte", "neutrophil")
    write_images(tmp_path / "blood", classes, 6120, seed=0)  # drift needs 500, and gets a twelfth
    printed = follow(ROOT / "docs/lab.md", tmp_path, monkeypatch)
    assert '"label":"erythroblast"' in printed
    assert (tmp_path / "sign-off.html").exists()
    assert (tmp_path / "runs/lot-2/cells.report.html").exists()


def test_skin(tmp_path, monkeypatch):
    pretrained.require("facebook/dinov2-small")
    rng, images = np.random.default_rng(0), tmp_path / "skin/images"
    images.mkdir(parents=True)
    # A colour each: classes that look alike would leave the certificate to chance.
    colours = dict(zip(("nv", "mel", "bcc", "akiec"), [*tiny.CENTRES, (160, 160, 90)], strict=True))
    rows = ["lesion_id,image_id,dx,age,dataset"]
    for part, count, last_digit in (("train", 720, 1), ("test", 60, 5)):
        for row in range(count):
            label = ("mel", "bcc", "akiec")[row // 2 % 3] if row % 2 else "nv"
            pixels = colours[label] + rng.normal(0, 5, 3) + rng.normal(0, 4, (16, 16, 3))
            (images / f"{part}{row}.jpg").write_bytes(encode(pixels.astype(np.uint8)))
            rows.append(f"HAM_{row}{last_digit},{part}{row},{label},{row % 70}.0,clinic{row % 5}")
    (tmp_path / "skin/metadata.csv").write_text("\n".join(rows))
    small = " --size 14 --epochs 4 --cache features"  # one patch, and nothing left in ~/.cache
    printed = follow(ROOT / "docs/skin.md", tmp_path, monkeypatch, small=small)
    assert "dinov2-small" in (tmp_path / "runs/skin/card.md").read_text()
    assert '"miss_risk":0.05' in printed
    assert "dataset = clinic" in (tmp_path / "skin.html").read_text()


def test_solar(tmp_path, monkeypatch):
    pretrained.require("facebook/dinov2-small")
    rng, images = np.random.default_rng(0), tmp_path / "solar/images"
    images.mkdir(parents=True)
    colours = [*tiny.CENTRES, (160, 160, 90)]
    kinds = ("mono", "poly")
    rows = {"train": [], "test": []}
    for part, count in (("train", 960), ("test", 240)):
        for row in range(count):
            pixels = colours[grade := row % 4] + rng.normal(0, 5, 3) + rng.normal(0, 4, (16, 16, 3))
            (images / f"{part}{row}.png").write_bytes(encode(pixels.astype(np.uint8)))
            rows[part].append(f"images/{part}{row}.png  {grade / 3:<18}  {kinds[row // 8 % 2]}\n")
    lines = rows["train"]
    for place, line in enumerate(rows["test"]):
        lines.insert(5 * place, line)
    (tmp_path / "solar/labels.csv").write_text("".join(lines))
    small = " --size 14 --epochs 4 --cache features"
    printed = follow(ROOT / "docs/solar.md", tmp_path, monkeypatch, small=small)
    assert "more than 1 grade from the truth" in (tmp_path / "solar.html").read_text()
    assert "Quadratic kappa" in printed
    assert re.search(r"test0.png +accept +0 +0 to 1", printed)
    assert "On the 240 images that the new model was not fitted on" in printed
    assert "Certified at 10%: runs/poly" in printed


def test_the_robot(tmp_path, monkeypatch):
    files = write_images(tmp_path / "made", signs := ("01", "02", "14"), 1320, seed=0)
    for row, file in enumerate(files):
        folder = tmp_path / f"signs/GTSRB/Final_Training/Images/000{file.parent.name}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(file).save(folder / f"{row // 6:05}_{row % 6 // 3 * 3:05}.ppm")
    printed = follow(page := ROOT / "docs/robot.md", tmp_path, monkeypatch)
    assert re.search(r"^01-000\d[27]: 01, at frame \d$", printed, re.MULTILINE)

    # The same program, shown new signs and black frames. Red and blue would swap if read as BGR.
    exec(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[-1], program := {})
    new = write_images(tmp_path / "new", signs, 30, seed=1)
    for first, sign in enumerate(signs):
        assert program["decide"](np.asarray(Image.open(f)) for f in new[first::3]).label == sign
    assert program["decide"]([np.zeros((80, 80, 3), np.uint8)] * 10).decision.action == "refer"
