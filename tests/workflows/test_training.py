"""`demur_training.train`, called from Python."""

import shutil

import pytest
import torch

import demur
import demur_training
from demur.images import read_pixels
from demur.runtimes.base import run_checked
from support import tiny

QUICK = {"size": 16, "epochs": 2, "methods": ["softmax", "mahalanobis"], "device": "cpu"}


def test_a_dry_run_returns_the_splits_and_writes_nothing(lab, tmp_path):
    result = demur_training.train(
        lab, out=tmp_path / "m", split=[50, 10, 20, 20], exclude=["red"], dry_run=True
    )
    assert result.splits == {"train": 150, "plugin": 30, "tune": 60, "calibration": 60}
    assert (result.folder, result.certified, list(tmp_path.iterdir())) == (None, None, [])


def test_a_label_that_may_mean_unsure_stops_training_until_it_is_excluded(lab, tmp_path):
    data = shutil.copytree(lab, tmp_path / "data")
    (data / "red").rename(data / "-1")
    with pytest.raises(demur.DemurError, match="--exclude='-1'"):
        demur_training.train(data, out=tmp_path / "m", dry_run=True)
    assert demur_training.train(data, out=tmp_path / "m", exclude=["-1"], dry_run=True).splits
    grades = ["-1", "green", "blue"]
    assert demur_training.train(data, out=tmp_path / "m", grades=grades, dry_run=True).splits


def test_among_grades_other_is_no_class(lab, tmp_path):
    data = shutil.copytree(lab, tmp_path / "data")
    for old, new in {"red": "10", "green": "2", "blue": "other"}.items():
        (data / old).rename(data / new)
    result = demur_training.train(data, out=tmp_path / "m", ordered=True, risk=0.3, **QUICK)
    info = demur.load(result.folder).info
    assert info.grades == info.classes == ["2", "10"]
    assert info.class_counts["other"] > 0


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({"risk": 0.3}, 0.18),
        ({"risk": 0.05}, 0.3),
        ({"risk": 0.02}, 0.5),
        ({"risk": 0.02, "split": [70, 4, 8, 18]}, 0.18),
        ({"risk": 0.001}, 0.5),  # Out of reach, but 2% is not.
        ({"risk": 0.3, "critical": ["red"]}, 0.5),
    ],
    ids=str,
)
def test_without_a_split_one_is_chosen_that_can_certify(lab, tmp_path, options, share):
    result = demur_training.train(lab, out=tmp_path / "m", dry_run=True, **options)
    assert result.splits["calibration"] == 450 * share
    is_short = any("certify what was asked" in each for each in result.warnings)
    assert is_short == ("split" in options or options["risk"] == 0.001)


@pytest.mark.slow
def test_tuning_alone_scores_no_calibration_image_and_can_be_finished(lab, tmp_path, monkeypatch):
    own = {read_pixels(file, tiny.PREPROCESSING).tobytes() for file in lab.glob("*/*")}
    scored = set()

    def run(runtime, pixels):
        scored.update(own.intersection(image.tobytes() for image in pixels))
        return run_checked(runtime, pixels)

    monkeypatch.setattr("demur.inference.scorer.run_checked", run)
    out = tmp_path / "m"
    state = torch.get_rng_state()
    with torch.no_grad():
        demur_training.train(lab, out=out, risk=0.3, tune_only=True, **QUICK | {"epochs": 1})
    assert torch.equal(torch.get_rng_state(), state)
    tried = demur_training.train(lab, out=out, risk=0.3, tune_only=True, overwrite=True, **QUICK)
    assert tried.tune["accuracy"] > 0.7
    assert (tried.folder, len(scored)) == (None, tried.splits["tune"])
    assert "36 tune images" in tried.summary[0].title
    assert [file.name for file in tmp_path.iterdir()] == ["m.checkpoint"]

    result = demur_training.train(lab, out=out, risk=0.3, resume=True, **QUICK)
    assert len(scored) == result.splits["tune"] + result.splits["calibration"]
    assert (result.certified, result.version) == (True, demur.load(out).info.version)
    assert demur.load(out).predict(tiny.BLUE, channels="rgb").best_guess == "blue"
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"epochs": 0}, "--epochs"),
        ({"size": 4}, "--size"),
        ({"split": "70,4,8,18"}, "--split should be a list"),
        ({"split": [70, 30]}, "four positive shares"),
        ({"split": [70, float("nan"), 8, 18]}, "four positive shares"),
        ({"window": [4095, 0]}, "two rising numbers"),
        ({"methods": "gem"}, "--methods should be a list"),
        ({"set": ["gem.colour=red"]}, "not an option"),
        ({"set": {"gem.variant": "core"}}, "--set should be"),
        ({"about": "no-such.md"}, "not a file"),
        ({"long_tail": 0.5}, "--long-tail"),
        ({"task": "upscale", "critical": ["red"]}, "--critical applies only"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(lab, tmp_path, wrong, words):
    with pytest.raises(demur.UsageError, match=words):
        demur_training.train(lab, out=tmp_path / "m", **wrong)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_about_file_that_is_not_utf_8_is_refused(lab, tmp_path, encoding):
    (tmp_path / "about.md").write_text("Hôpital", encoding=encoding)
    with pytest.raises(demur.UsageError, match="not UTF-8"):
        demur_training.train(lab, out=tmp_path / "m", about=tmp_path / "about.md")
