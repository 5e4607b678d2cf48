import hashlib
import json
from datetime import UTC, datetime

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.monitoring.decision_log import DecisionLog, DecisionLogError, Entry
from demur.schema.decision_log import DecisionRecord
from support import tiny

RED = tiny.encode(tiny.RED)


def entry(id):
    return Entry({"id": id, "model": "m", "version": "v", "padding": "x" * 70_000}, "0", None)


def test_a_record_has_the_whole_answer_and_the_images_hash(server, log_path):
    began = datetime.now(UTC)
    answer = server.predict(RED, headers={"X-Request-ID": "a"}).json()
    server.predict(RED, headers={"X-Request-ID": "a"}, fields="label")
    line = log_path.read_text().splitlines()[-1]
    record = DecisionRecord.model_validate_json(line)
    assert json.loads(line).keys() == DecisionRecord.model_fields.keys() - {
        "series",
        "group",
        "grades",
    }
    assert (record.id, record.model, record.version) == ("a", "tiny", answer["version"])
    assert record.image_sha256 == hashlib.sha256(RED).hexdigest()
    assert record.answer.model_dump() == answer
    assert began <= record.time <= datetime.now(UTC)


def test_a_large_upload_is_hashed_whole(server, log_path):
    server.predict(image := RED + bytes(1 << 20))
    record = json.loads(log_path.read_text().splitlines()[-1])
    assert record["image_sha256"] == hashlib.sha256(image).hexdigest()


def test_renaming_the_log_rotates_it(server, log_path):
    log_path.rename(log_path.with_suffix(".1"))
    server.predict(RED)
    assert len(log_path.read_text().splitlines()) == 1


def test_an_answer_that_cannot_be_logged_is_withheld(server, log_path):
    server.predict(RED)
    whole, answered = log_path.read_bytes(), server.metric("demur_decisions_total")
    worker = server.workers()[0]
    usual = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (len(whole) + 100, usual[1]))  # as on a full disk
    try:
        assert server.predict(RED).json()["code"] == "decision_log_failed"
    finally:
        worker.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert log_path.read_bytes() == whole
    assert server.metric("demur_decisions_total") == answered
    assert server.predict(RED).status_code == 200


@given(cut=st.integers(0, 150_000))
def test_a_line_torn_by_a_kill_is_dropped_at_the_next_write(tmp_path_factory, cut):
    path = tmp_path_factory.mktemp("torn") / "log"
    log = DecisionLog(path)
    log.write([entry("a"), entry("b")])
    path.write_bytes(left := path.read_bytes()[:cut])
    log.write([entry("c")])
    ids = [json.loads(line)["id"] for line in path.read_text().splitlines()]
    assert ids == [*"ab"[: left.count(b"\n")], "c"]


def test_a_file_that_is_not_a_decision_log_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("no newline")
    with pytest.raises(DecisionLogError, match="holds something else"):
        DecisionLog(path)
    assert path.read_text() == "no newline"
