"""What users stored opens for ever: a bundle with the same version and answers, a log whole.

Never rebuild a fixture to make this pass: users cannot rebuild theirs. A new format gets a
fixture of its own.
"""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import demur
from demur.bundle.store import read_bundle
from demur.certify.recalibration import recalibrate
from demur.monitoring.log_reader import read_logs
from demur.reporting.card import model_card
from demur.review import lookups
from demur.schema.decision_log import DecisionRecord
from support import tiny
from support.review import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"


def cases(name):
    return [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_text().splitlines()]


RECORDED = cases("bundle-v1")


def assert_holds(found, recorded):
    """Answers may gain fields, and the last digits depend on the CPU."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-3, abs=1e-5)
    else:
        assert found == recorded


def test_a_classifier_gives_the_recorded_answers_under_the_same_version():
    model = demur.load(FIXTURES / "bundle-v1")
    for case in RECORDED:
        image = np.full((16, 16, 3), case["colour"], dtype=np.uint8)
        answer = model.predict(image, channels="rgb", risk=case["risk"])
        assert_holds(answer.model_dump(), case["answer"] | {"triage": None})
    actions = {case["answer"]["decision"]["action"] for case in RECORDED}
    assert actions == {"accept", "retake", "refer"}


def test_a_classifier_can_be_described_and_calibrated_again():
    bundle = read_bundle(FIXTURES / "bundle-v1")
    assert f"version {RECORDED[0]['answer']['version']}" in model_card(bundle)
    renewed = recalibrate(bundle, tiny.labelled(600, seed=7), policy=tiny.POLICY, seed=0)
    assert renewed.manifest.graphs["float32"].calibration.in_force("label")[None].units == 600


def test_strata_and_triage_give_the_recorded_answers():
    model, recorded = demur.load(FIXTURES / "bundle-v2-strata"), cases("bundle-v2-strata")
    for case in recorded:
        answer = model.predict(tiny.flat(case["colour"]), channels="rgb", source=case["source"])
        assert_holds(answer.model_dump(), case["answer"])
    assert {case["answer"]["triage"]["call"] for case in recorded} == {"clear", "unsure", "urgent"}
    assert model.info.class_counts["other"] == 6


def test_a_series_gives_the_recorded_verdicts():
    model, actions = demur.load(FIXTURES / "bundle-v2-series"), set()
    for case in cases("bundle-v2-series"):
        series = model.series()
        for colour, recorded in zip(case["colours"], case["verdicts"], strict=True):
            verdict = series.add(tiny.flat(colour), channels="rgb")
            assert_holds(verdict.model_dump(), recorded)
            assert verdict.answers[-1].version == case["version"]
            actions.add(verdict.decision.action)
    assert actions == {"accept", "more", "refer"}


@pytest.mark.parametrize(
    ("name", "heading"), [("strata", "Strata by site"), ("series", "Series of")]
)
def test_format_2_can_be_described_from_its_stored_scores(name, heading):
    assert f"### {heading}" in model_card(read_bundle(FIXTURES / f"bundle-v2-{name}"))


def test_an_upscaler_gives_the_recorded_answer_under_the_same_version():
    answer = demur.load(FIXTURES / "upscaler-v1").upscale(tiny.RED, channels="rgb")
    assert (answer.version, answer.ood.flag) == ("ed75fd09", False)
    assert (answer.aleatoric_mean, answer.ood.p_value) == pytest.approx((113.3333, 4 / 15))
    assert np.array_equal(answer.pixels(), tiny.flat(tiny.CENTRES[0], size=64))


def test_a_decision_log_is_read_whole():
    log = FIXTURES / "decision_log_v1.jsonl"
    written = [json.loads(line) for line in log.read_text().splitlines()[:-1]]  # the last is torn
    records = list(read_logs([log], warn=(warnings := []).append))
    assert (len(records), len(warnings)) == (len(written), 1)
    for record, line in zip(records, written, strict=True):
        whole = DecisionRecord.model_validate(line)
        assert_holds(whole.model_dump(mode="json"), line)
        assert (record.id, record.answer.label) == (whole.id, whole.answer.label)
        assert record.answer.guarantee.levels["errors"] == whole.answer.guarantee.risk


def test_a_review_store_opens_whole_and_goes_on(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "cases.db")) as connection:
        connection.executescript((FIXTURES / "review_store_v1.sql").read_text())
    with Store(file, FIXTURES / "bundle-v1") as store:
        database = store.database
        page = lookups.list_cases(database, state=None, after=0, limit=9)
        expired, audit, waiting = (lookups.read_case(database, case.id) for case in page.cases)
        assert (expired.state, waiting.state, audit.source) == ("expired", "open", "lab")
        assert [(each.label, each.reviewer) for each in audit.labels] == [
            ("red", "Ada"),
            ("blue", "Zoë"),
        ]
        assert demur.Answer(**audit.answer).label == "red"
        image = lookups.read_image(database, waiting.id).data
        assert np.array_equal(Image.open(io.BytesIO(image)), tiny.AMBIGUOUS)
        assert store.add(image) == [store.labelling.lease().id] == [waiting.id]
        monitor = store.monitor(store.sample())
        assert (monitor.risk.errors, monitor.critical.errors) == (1, 1)
