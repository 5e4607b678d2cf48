"""`demur wrap` on an ONNX file, as a user runs it."""

import csv
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from demur import evaluate, load, wrap
from support import tiny
from support.foreign_models import expected_logits, save_model

FLAGS = ("--size", "16", "--classes", "red, green, blue", "--risk", "0.1")
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from demur.cli import main; main()"


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory, held_back):
    """The bundle's folder, and what was said."""
    folder = tmp_path_factory.mktemp("wrapped")
    model = save_model(folder / "theirs.onnx", opset=7, batch=1, bgr=True, mean=0.5, std=0.25)
    flags = [*FLAGS, "--channels", "BGR", "--mean", "0.5", "--std", "1/4", "--critical", "blue"]
    flags += ["--critical-risk", "0.2", "--out", folder / "ours"]
    command = [sys.executable, "-c", WITHOUT_TORCH, "wrap", model, held_back, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    model.unlink()
    return folder / "ours", done.stderr


def test_the_bundle_accepts_refers_and_asks_for_a_retake(wrapped):
    noise = np.random.default_rng(0).normal(0, 4, tiny.RED.shape)
    colours = [tiny.RED, tiny.AMBIGUOUS, tiny.flat((15, 15, 240)) * (noise > 0), tiny.DARK // 2]
    images = [(each + noise).clip(0, 255).astype(np.uint8) for each in colours]
    red, ambiguous, foreign, dark = load(wrapped[0]).predict_many(images, channels="rgb")
    assert (red.label, red.guarantee.risk) == ("red", 0.1)
    assert foreign.ood.flag
    assert foreign.label is None
    assert dark.decision.action == "retake"
    assert ambiguous.uncertainty.total > 2 * red.uncertainty.total
    assert ambiguous.uncertainty.per_class["green"].c > 0


def test_the_best_guess_is_always_the_models_own(wrapped):
    images = tiny.draw(200, seed=12)[0]
    answers = load(wrapped[0]).predict_many(images, channels="rgb")
    own = [tiny.CLASSES[i] for i in expected_logits(images).argmax(axis=1)]
    assert [answer.best_guess for answer in answers] == own


def test_the_command_and_the_card_say_what_cannot_be_checked(wrapped):
    folder, said = wrapped
    card = next(folder.glob("*.md")).read_text()
    for text in (said, card):
        assert "only if these images are new to the wrapped model" in text
    assert "will be null: selection.sync, grade." in said
    assert "THERE IS NO" not in said


def test_the_splits_are_recorded_and_the_fitted_ones_refused(wrapped, held_back, demur):
    with wrapped[0].with_suffix(".splits.csv").open() as file:
        sizes = Counter(row["split"] for row in csv.DictReader(file))
    assert sizes == {"plugin": 90, "tune": 90, "calibration": 270}
    assert "180 of these 450" in demur("evaluate", wrapped[0], held_back).err


@pytest.mark.slow
def test_without_features_the_pixels_make_the_gate_even_after_a_retune(tmp_path, held_back, demur):
    model = save_model(tmp_path / "m.onnx", depth="none")
    run = demur("wrap", model, held_back, *FLAGS, "--out", tmp_path / "first")
    assert run.code == 0
    assert "colours and textures alone" in run.err
    assert "null: uncertainty, quality" in run.err
    fresh = tiny.write_class_folders(tmp_path / "fresh", 300, seed=13)
    demur("calibrate", tmp_path / "first", fresh, "--retune", "--out", tmp_path / "second")
    for name in ("first", "second"):
        images = [tiny.draw(1, seed=99)[0][0], tiny.STRIPED]
        known, foreign = load(tmp_path / name).predict_many(images, channels="rgb")
        assert (known.ood.source, known.uncertainty, known.quality) == ("appearance", None, None)
        assert (known.ood.flag, foreign.ood.flag, foreign.decision.action) == (False, True, "refer")


@pytest.mark.slow
def test_the_samples_never_replace_the_models_prediction(tmp_path, held_back, demur):
    # Biased against red. The samples are the usual source, so they would win a free contest.
    model = save_model(tmp_path / "m.onnx", depth="shallow", mean=(-0.15, 0, 0))
    run = demur("wrap", model, held_back, *FLAGS, "--out", tmp_path / "first")
    assert "no quality gate" in run.err
    fresh = tiny.write_class_folders(tmp_path / "fresh", 300, seed=13)
    demur("calibrate", tmp_path / "first", fresh, "--retune", "--out", tmp_path / "second")
    for name in ("first", "second"):
        sources = load(tmp_path / name).info.sources
        assert (sources.probabilities, sources.uncertainty) == ("softmax", "dropout")


def test_the_files_own_names_and_an_oblong_input_are_used(tmp_path, held_back, demur):
    metadata = {"names": "{0: 'Red', 1: 'Green', 2: 'Blue'}", "Image.BitmapPixelFormat": "Bgr8"}
    options = {"depth": "shallow", "shape": (8, 12), "metadata": metadata, "bgr": True}
    model = save_model(tmp_path / "m.onnx", **options)
    run = demur("wrap", model, held_back, "--size", "8x12", "--risk", 0.1, "--out", tmp_path / "b")
    assert run.code == 0, run.err
    assert load(tmp_path / "b").predict(tiny.RED, channels="rgb").best_guess == "red"
    assert "--channels bgr" in run.err


def test_evaluate_measures_the_ood_score_with_its_veto(tmp_path, held_back):
    model, out = save_model(tmp_path / "m.onnx", depth="shallow"), tmp_path / "b"
    wrap(model, held_back, out=out, size=16, classes=tiny.CLASSES, risk=0.1)
    (tmp_path / "striped").mkdir()
    (tmp_path / "striped" / "0.png").write_bytes(tiny.encode(tiny.STRIPED))
    fresh = tiny.write_class_folders(tmp_path / "fresh", 60, seed=13)
    found = evaluate(out, fresh, ood={"striped": tmp_path / "striped"}).ood["striped"]
    assert found.by_method["mahalanobis"].auroc < 0.6 < 0.98 < found.served.auroc


def test_near_chance_nothing_is_written(tmp_path, held_back, demur):
    model = save_model(tmp_path / "m.onnx")
    run = demur("wrap", model, held_back, "--size", 16, "--out", tmp_path / "out")
    assert run.code == 1
    assert "--classes red,green,blue" in run.err
    assert list(tmp_path.iterdir()) == [model]


def test_a_risk_out_of_reach_exits_with_3(tmp_path, held_back, demur):
    model = save_model(tmp_path / "m.onnx", depth="shallow")
    run = demur("wrap", model, held_back, *FLAGS[:4], "--out", tmp_path / "out")
    assert run.code == 3
    assert load(tmp_path / "out").predict(tiny.RED, channels="rgb").guarantee is None


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--mean", "half"], 2, "--mean takes numbers"),
        (["--classes", "red,red,blue"], 2, "each once"),
        (["--classes", "red,green,Blue"], 1, "did you mean 'Blue'"),
        (["--layer", "layer3"], 2, "CUPID needs a torch model"),
        (["--backbone", "resnet18", "--features", "x"], 2, "a node of an ONNX file"),
    ],
    ids=str,
)
def test_a_wrong_call_names_its_cause(tmp_path, held_back, demur, flags, code, message):
    model = save_model(tmp_path / "m.onnx")
    run = demur("wrap", model, held_back, *FLAGS, *flags, "--out", tmp_path / "out")
    assert (run.code, message in run.err) == (code, True), run.err


def test_too_few_images_are_refused(tmp_path, demur):
    few = tiny.write_class_folders(tmp_path / "few", 12, seed=1)
    run = demur("wrap", save_model(tmp_path / "m.onnx"), few, *FLAGS, "--out", tmp_path / "out")
    assert "12 images are too few" in run.err
