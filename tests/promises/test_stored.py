"""What users stored opens for ever: a bundle with the same version and answers, a log whole.

Never rebuild a fixture to make this pass: users cannot rebuild theirs. A new format gets a
fixture of its own.
"""

import io
import json
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from PIL import Image
from sqlalchemy import MetaData, NullPool, create_engine

import demur
from demur.bundle.store import read_bundle
from demur.certify.recalibration import recalibrate
from demur.monitoring.log_reader import read_logs
from demur.reporting.card import model_card
from demur.review import lookups
from demur.schema.decision_log import DecisionRecord
from support import tiny, tracks
from support.postgres import running_postgres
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


def test_format_3_gives_the_recorded_verdicts_and_knows_its_groups(tmp_path):
    model, recorded = demur.load(FIXTURES / "bundle-v3"), cases("bundle-v3")
    for case in recorded:
        series = model.series(source=case["source"])
        *_, verdict = (series.add(tiny.flat(each), channels="rgb") for each in case["colours"])
        assert_holds(verdict.model_dump(), case["verdict"])
        assert_holds(verdict.answers[-1].model_dump(), case["answer"])
    assert {case["verdict"]["triage"]["call"] for case in recorded} == {"clear", "unsure", "urgent"}

    listed = tracks.examples(300, seed=5, frames=1)
    other_pictures = [replace(each, image=255 - each.image) for each in listed]
    table = tracks.write_table(tmp_path / "data", other_pictures)
    with pytest.raises(demur.DatasetError, match="others of their groups"):
        demur.calibrate(FIXTURES / "bundle-v3", table, out=tmp_path / "new")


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


def review_store(name, file):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((FIXTURES / f"{name}.sql").read_text())
        connection.execute("PRAGMA journal_mode = WAL")
    return file


def on_postgresql(file, location):
    """The first schema, as its migration makes it there, with the rows of `file`."""
    first = import_module("demur.review.migrations.0001_first_schema")
    urls = location.replace("postgresql", "postgresql+psycopg"), f"sqlite:///{file}"
    target, source = (create_engine(url, poolclass=NullPool) for url in urls)
    with target.begin() as connection, source.connect() as reading:
        with Operations.context(MigrationContext.configure(connection)):
            first.upgrade()
        connection.exec_driver_sql("CREATE TABLE demur_schema (version_num text PRIMARY KEY)")
        connection.exec_driver_sql("DELETE FROM demur_totals")
        (schema := MetaData()).reflect(connection)
        for table in schema.sorted_tables:
            is_serial = table.name in ("demur_answers", "demur_labels")
            for row in reading.execute(table.select()).mappings():
                values = {k: v for k, v in row.items() if k != "number" or not is_serial}
                connection.execute(table.insert(), values)
    return location


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_review_store_of_the_first_schema_opens_whole_and_goes_on(kind, tmp_path):
    with ExitStack() as stack:
        location = review_store("review_store_v1", tmp_path / "cases.db")
        if kind == "postgresql":
            location = on_postgresql(
                location, stack.enter_context(running_postgres()).new_database()
            )
        store = stack.enter_context(Store(location, FIXTURES / "bundle-v1"))
        database = store.database
        expired, audit, waiting = (lookups.read_case(database, id) for id in store.listed())
        assert (expired.state, waiting.state, audit.source) == ("expired", "open", "lab")
        history = [(each.label, each.reviewer) for each in audit.labels]
        assert (audit.label, history) == ("blue", [("red", "Ada"), ("blue", "Zoë")])
        assert demur.Answer(**waiting.answer).best_guess == "green"
        image = lookups.read_image(database, waiting.id).data
        assert np.array_equal(Image.open(io.BytesIO(image)), tiny.AMBIGUOUS)
        assert store.add(image) == [store.labelling.lease().id] == [waiting.id]
        store.label(store.add(tiny.RED, audit=True), "blue")
        monitor = store.monitor(store.follow())  # Zoë's correction came after a look at the Answer.
        assert (monitor.risk.labels, monitor.risk.errors, monitor.critical.errors) == (2, 1, 1)


def test_a_review_store_with_turns_and_groups_opens_whole_and_goes_on(tmp_path):
    file = review_store("review_store_v2", tmp_path / "cases.db")
    with Store(file, FIXTURES / "bundle-v1") as store:
        totals, (labelled, _, waiting) = store.database.totals(), store.listed()
        assert (totals.keep_days, totals.max_bytes, totals.turns) == (36_500, 1 << 20, 1)
        assert store.sample() == {labelled: "blue"}
        assert lookups.read_case(store.database, labelled).source == "lab"
        image = lookups.read_image(store.database, waiting).data
        assert np.array_equal(Image.open(io.BytesIO(image)), tiny.AMBIGUOUS)
        assert store.add(image) == [waiting]
        store.add(tiny.RED, audit=True, group="patient 1")  # That group has had its turn.
        store.label(store.listed("open"), "red")
        reading = store.monitor(store.follow()).risk
        assert (reading.labels, reading.errors) == (2, 1)
