"""`demur.calibrate`, `demur.evaluate` and `demur.wrap`, called from Python."""

import json
import subprocess
import sys

import numpy as np
import pytest

import demur
from demur.bundle.store import read_bundle
from demur.certify.recalibration import recalibrate
from support import tiny
from support.foreign_models import save_model
from support.progress import Listener


def test_calibrate_returns_what_it_wrote(tiny_bundle, lab, tmp_path):
    result = demur.calibrate(tiny_bundle, lab, out=tmp_path / "new", risk=0.1, critical=["blue"])
    info = demur.load(result.folder).info
    assert (result.certified, result.splits, result.warnings) == (True, {"calibration": 450}, [])
    assert (result.version, list(result.certificates)) == (info.version, info.certificates)
    assert result.version in result.report.read_text()


def test_a_risk_out_of_reach_is_a_result_with_a_warning(tiny_bundle, lab, tmp_path):
    listener = Listener()
    result = demur.calibrate(tiny_bundle, lab, out=tmp_path / "new", risk=0.001, progress=listener)
    assert result.certified is False
    assert result.warnings == listener.warnings
    assert "0.1% is not certified" in result.warnings[-1]
    assert listener.titles == ["What 450 calibration images can certify, at best"]
    assert listener.steps_left == {"Reading images": 0, "Scoring images": 0}


def test_a_program_with_no_logging_set_up_hears_nothing(tiny_bundle, lab, tmp_path):
    call = f"calibrate({str(tiny_bundle)!r}, {str(lab)!r}, out='new', risk=0.001)"
    script = f"import sys, demur; assert demur.{call}.warnings; assert 'typer' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_no_way_in_certifies_a_model_on_its_tune_images(tiny_bundle, tmp_path):
    with pytest.raises(demur.DatasetError, match="tuned on 300 of these 300"):
        recalibrate(
            read_bundle(tiny_bundle), tiny.labelled(300, seed=1), policy=tiny.POLICY, seed=0
        )
    seen = tiny.write_class_folders(tmp_path / "seen", 300, seed=1)
    for retune in (False, True):
        with pytest.raises(demur.DatasetError, match="tiny was fitted or tuned on 300"):
            demur.calibrate(tiny_bundle, seen, out=tmp_path / "new", retune=retune)
    with pytest.raises(demur.DatasetError, match="allow-seen"):
        demur.evaluate(tiny_bundle, seen)
    assert list(tmp_path.iterdir()) == [seen]


def test_evaluate_returns_the_document_that_the_command_prints(tiny_bundle, lab, tmp_path):
    report = tmp_path / "sign-off.html"
    result = demur.evaluate(
        tiny_bundle, lab, ood={"reds": lab / "red"}, prevalence={"blue": 0.1}, report=report
    )
    flags = ["--ood", f"reds={lab / 'red'}", "--prevalence", "blue=10%", "--json"]
    command = [sys.executable, "-m", "demur.cli", "evaluate", tiny_bundle, lab, *flags]
    assert json.loads(subprocess.check_output(command)) == result.model_dump(mode="json")
    assert (result.images, result.ood["reds"].images, report.is_file()) == (450, 150, True)


def test_a_class_may_have_a_comma_in_its_name(tmp_path):
    classes = ("a, b", "green", "c,d")
    data = tiny.write_class_folders(tmp_path / "data", 450, seed=8, classes=classes)
    options = {"size": 16, "mean": np.zeros(3), "risk": 0.2, "critical_risk": 0.3}
    file = save_model(tmp_path / "theirs.onnx")
    result = demur.wrap(
        file, data, out=tmp_path / "m", classes=classes, critical={"a, b"}, **options
    )
    model = demur.load(result.folder)
    assert (result.certified, model.info.critical) == (True, ["a, b"])
    assert model.predict(tiny.draw(1, seed=11)[0][0], channels="rgb").best_guess == "a, b"
    assert "new to the wrapped model" in result.warnings[0]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"risk": 5}, "--risk should be between 0 and 1"),
        ({"risk": float("nan")}, "--risk should be between 0 and 1"),
        ({"risk": "low"}, "--risk should be between 0 and 1"),
        ({"critical": "blue"}, "--critical should be a list"),
        ({"critical": ["pink"]}, "names pink"),
        ({"critical": [], "critical_risk": 0.1}, "needs critical classes"),
        ({"seed": -1}, "--seed should be greater than or equal to 0"),
        ({"part": "dev"}, "'train', 'val' or 'test'"),
        ({"outliers": "photos"}, "Add --retune"),
        ({"out": None}, "--out should be a path"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_before_any_work(tiny_bundle, tmp_path, wrong, words):
    with pytest.raises(demur.UsageError, match=words):
        demur.calibrate(tiny_bundle, "no-such-data", **{"out": tmp_path / "new"} | wrong)


def test_options_cannot_be_passed_by_position(tiny_bundle, lab):
    with pytest.raises(TypeError):
        demur.calibrate(tiny_bundle, lab, "out")


def test_a_float32_risk_is_the_number_that_it_shows(tiny_bundle, lab, tmp_path):
    result = demur.calibrate(tiny_bundle, lab, out=tmp_path / "new", risk=np.float32(0.1))
    assert [each.risk for each in result.certificates if each.risk > 0.05] == [0.1]


def test_a_tilde_is_the_home_folder(tiny_bundle, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert demur.calibrate(tiny_bundle, lab, out="~/new").folder == tmp_path / "new"


def test_wrap_refuses_unordered_classes_and_a_module(lab, tmp_path):
    with pytest.raises(demur.UsageError, match="the order matters"):
        demur.wrap("m.onnx", lab, out=tmp_path / "m", size=16, classes=set(tiny.CLASSES))
    with pytest.raises(demur.UsageError, match=r"call demur_training\.wrap"):
        demur.wrap(lambda images: images, lab, out=tmp_path / "m", size=16)
