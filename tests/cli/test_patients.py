"""What a clinic is told when it certifies one triage for each patient's two images."""

import re
from dataclasses import replace

import pytest

from demur import calibrate, evaluate
from demur.bundle.store import read_bundle
from support import tiny, tracks
from support.server import serve

POLICY = "--critical-risk", 0.1, "--false-alarm-risk", 0.1, "--series", 2, "--risk", 0.001


@pytest.fixture(scope="module")
def eyes():
    listed = sorted(tracks.examples(400, seed=3, frames=1), key=lambda each: each.values["site"])
    return [replace(each, group=f"patient {row // 2}") for row, each in enumerate(listed)]


@pytest.fixture(scope="module")
def table(eyes, tmp_path_factory):
    return tracks.write_table(tmp_path_factory.mktemp("eyes") / "data", eyes)


@pytest.fixture(scope="module")
def model(tiny_bundle, table, tmp_path_factory):
    out = tmp_path_factory.mktemp("patients") / "m"
    return calibrate(tiny_bundle, table, out=out, series=2, critical_risk=0.1).folder


def test_the_last_lines_say_what_triage_does_and_what_is_lacking(
    demur, tiny_bundle, table, tmp_path
):
    run = demur(
        "calibrate", tiny_bundle, table, "--out", tmp_path / "m", "--strata", "site", *POLICY
    )
    calibration = read_bundle(tmp_path / "m").manifest.graphs["float32"].calibration
    whole = calibration.in_force("triage", series=True)[None]
    cleared = (whole.critical_calls["clear"] + whole.safe_calls["clear"]) / 200
    assert cleared > 0
    assert f"Its triage calls {cleared:.0%} of the 200 calibration series clear" in run.out
    assert "0.1% is not certified for labels. A single image is referred." in run.out
    assert run.out.count("tiny clinic: Too few critical") == 1
    warned = re.findall(r"groups for the (triage miss risk[^:]*):", run.err)
    assert warned == ["triage miss risk", "triage miss risk for series"]

    again = demur("calibrate", tmp_path / "m", table, "--out", tmp_path / "n", "--dry-run")
    assert "pass --strata ''" in again.err


def test_triage_is_said_to_stand_where_labels_fail(demur, tiny_bundle, table, tmp_path):
    run = demur("calibrate", tiny_bundle, table, "--out", tmp_path / "m", *POLICY, "--series", 0)
    assert run.code == 3
    assert "refers every image.\nIts triage is certified apart, and calls" in run.out


def test_series_of_several_classes_have_no_accuracy(model, table):
    found = evaluate(model, table)
    assert found.series.accuracy is None
    assert found.accuracy > 0.5


def test_an_audit_says_how_to_check_them(demur, model, eyes, tmp_path):
    log, sheet = tmp_path / "log", tmp_path / "sheet.csv"
    with serve(model, "--decision-log", log) as server:
        for pair in zip(eyes[:20:2], eyes[1:20:2], strict=True):
            files = [("files", tiny.encode(each.image)) for each in pair]
            server.http.post("/v1/models/m/predict/series", files=files).raise_for_status()
    refused = demur("audit", log, "--sample", sheet).err
    assert ("--series" in refused, "--critical" in refused) == (True, True)
    drawn = demur("audit", log, "--sample", sheet, "--series", "--critical", "blue")
    assert "If any image of a series is critical" in drawn.err
    sheet.write_text(re.sub(r"(?m)^(case-[^,]*),", r"\1,red", sheet.read_text("utf-8")), "utf-8")
    audited = demur("audit", log, "--labels", sheet, "--series").out
    assert "Critical called clear" in audited
    assert "this audit each image" not in audited
