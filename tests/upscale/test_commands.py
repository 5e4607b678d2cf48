import csv
import io
import json
from pathlib import Path

import pytest

from support import tiny


@pytest.fixture
def pictures(tmp_path, discs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/deep").mkdir(parents=True)
    for seed, name in enumerate(["a.png", "a.jpg", "deep/a.png"]):
        Path("in", name).write_bytes(tiny.encode(discs(18, 13, seed)))
    return Path("in")


def test_predict_writes_three_files_an_image_and_none_over_another(demur, model, pictures):
    run = demur("predict", "blood-x4", pictures, "--json")
    lines = [json.loads(line) for line in run.out.splitlines()]
    images = [Path(line["image"]).relative_to("upscaled").as_posix() for line in lines]
    assert images == ["a.jpg.x4.png", "a.png.x4.png", "deep/a.x4.png"]
    for line in lines:
        answer = model.upscale(line["file"])
        for name in ("image", "aleatoric", "epistemic"):
            assert Path(line[name]).read_bytes() == getattr(answer, name)
    again = demur("predict", "blood-x4", pictures)
    assert (again.code, again.out) == (2, "")
    assert "--overwrite" in again.err
    assert demur("predict", "blood-x4", pictures, "--overwrite").out.count("x4.png") == 3


def test_a_bad_file_fails_alone(demur, pictures):
    (pictures / "0.png").write_bytes(b"?")
    run = demur("predict", "blood-x4", pictures, "--out", "there", "--csv")
    assert run.code == 1
    assert [bool(row["error"]) for row in csv.DictReader(io.StringIO(run.out))] == [1, 0, 0, 0]
    assert len(list(Path("there").rglob("*.png"))) == 9


def test_what_fits_only_the_other_task_is_refused(demur, pictures, tiny_bundle):
    for call, cause in [
        (("predict", "blood-x4", pictures, "--risk", 0.1), "--risk applies only"),
        (("evaluate", "blood-x4", pictures, "--against", tiny_bundle), "--against applies only"),
        (("calibrate", "blood-x4", pictures, "--out", "new"), "needs a model that classifies"),
        (("predict", tiny_bundle, pictures, "--out", "new"), "writes no files"),
    ]:
        run = demur(*call)
        assert run.code == 2
        assert cause in run.err


def test_inspect(demur, model):
    assert "1,048,576 pixels" in demur("inspect", "blood-x4").out
    assert demur("inspect", "blood-x4", "--json").json()["version"] == model.info.version


def test_evaluate_shows_each_set(demur, pictures):
    run = demur("evaluate", "blood-x4", pictures, "--ood", "one=in/deep")
    rows = [line.split() for line in run.out.splitlines()]
    assert ["Images", "3", "1"] in rows
    assert "Pearson: edge strength" in run.out


@pytest.mark.slow
def test_the_shipped_model_meets_its_targets_on_test_cells(demur, real_data, tmp_path):
    for name, folder, step in (("cells", "blood/test", 40), ("photos", "photos/test", 10)):
        (tmp_path / name).mkdir()
        files = sorted(each for each in (real_data / folder).rglob("*") if each.is_file())
        for file in files[::step]:
            (tmp_path / name / file.name).symlink_to(file)
    call = ("evaluate", "blood-x4", tmp_path / "cells", "--ood", f"photos={tmp_path / 'photos'}")
    found = demur(*call, "--json").json()
    cells, photos = found["data"], found["ood"]["photos"]
    assert cells["psnr"] > cells["bicubic_psnr"] + 1
    assert cells["maps"]["aleatoric"]["pearson"] > max(
        0.5, cells["maps"]["edge strength"]["pearson"]
    )
    assert cells["flagged"] < 0.1 * cells["images"]
    assert photos["flagged"] > 0.5 * photos["images"]
