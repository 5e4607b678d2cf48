"""The store's trouble is the store's: full, locked, stopped or on a full disk."""

import json
import random
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from time import monotonic

import pytest

from demur.review.database import Database
from support import tiny
from support.postgres import PASSWORD, running_postgres
from support.programs import with_small_disk
from support.review import fresh, label_all
from support.server import run_serve, serve, status_bytes, wait_until

pytestmark = pytest.mark.slow
MIB = 1 << 20
IN_FLIGHT, DECODE = 16 * MIB, 8 * MIB
LIMITS = "--max-bytes-in-flight", IN_FLIGHT, "--max-decode-bytes", DECODE, "--max-queue", 8
every_kind = pytest.mark.parametrize("kind", ["sqlite", "postgresql", "pgbouncer"])


def sized(pixels, size):
    """PostgreSQL would compress any other padding."""
    return fresh(pixels) + random.randbytes(size)


def new_store(kind, stack, postgres, tmp_path):
    """The address for the server, and one that passes no pool."""
    if kind == "sqlite":
        (tmp_path / "disk").mkdir()
        return [str(tmp_path / "disk/cases.db")] * 2
    url = postgres.new_database()
    return stack.enter_context(postgres.pooled(url)) if kind == "pgbouncer" else url, url


def assert_serves_in_spite_of_it(server, status):
    """Every image is drawn for the audit, so each one is offered to the store."""
    (worker,), missed = server.workers(), server.metric("demur_review_missed_total")
    warm = status_bytes(worker, "VmRSS")
    with ThreadPoolExecutor(12) as pool:
        began, waiting = monotonic(), []
        for _ in range(12):  # More than the queue has places for.
            waiting.append(pool.submit(server.predict, sized(tiny.AMBIGUOUS, MIB // 4)))
            assert server.http.get("/readyz").is_success
        assert server.predict(fresh(tiny.RED)).json()["label"] == "red"
        refusals = [each.result() for each in waiting]
    codes = {503: "review_store_failed", 507: "review_store_full"}
    assert {(r.status_code, r.json()["code"]) for r in refusals} == {(status, codes[status])}
    assert monotonic() - began < 15
    waits = []
    for _ in range(24):
        reply = server.predict(sized(tiny.RED, 2 * MIB))
        assert reply.json()["label"] == "red"
        waits.append(reply.elapsed.total_seconds())
        hasty = server.predict(sized(tiny.AMBIGUOUS, 2 * MIB), headers={"X-Deadline-Ms": "30"})
        assert hasty.status_code in (503, 504, 507)
    assert sorted(waits)[12] < 0.4  # A wait for the store would take half a second or more.
    assert status_bytes(worker, "VmHWM") - warm < 2 * IN_FLIGHT + DECODE
    assert server.metric("demur_review_missed_total") - missed >= 20
    assert server.http.get("/readyz").is_success
    assert PASSWORD not in server.output() + refusals[0].text


def referral(server):
    return server.predict(fresh(tiny.AMBIGUOUS)).json().get("review_case")


@every_kind
def test_locked_then_stopped_then_full(kind, postgres, tiny_bundle, tmp_path):
    @contextmanager
    def stopped():
        disk, away = tmp_path / "disk", tmp_path / "away"
        disk.rename(away) if kind == "sqlite" else postgres.crash()
        try:
            yield
        finally:
            away.rename(disk) if kind == "sqlite" else postgres.start()

    with ExitStack() as stack:
        location, direct = new_store(kind, stack, postgres, tmp_path)
        flags = "--review", location, "--audit-share", 1, "--decision-log", tmp_path / "log"
        server = stack.enter_context(serve(tiny_bundle, *flags, *LIMITS))
        with ThreadPoolExecutor(6) as pool:
            kept = [*pool.map(referral, [server] * 80)]
        assert all(kept)

        other = stack.enter_context(closing(Database(direct)))
        with other.writing() as (connection, _):
            if kind != "sqlite":
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            assert_serves_in_spite_of_it(server, 503)
        kept.append(wait_until(lambda: referral(server)))

        with stopped():
            assert_serves_in_spite_of_it(server, 503)
            wait_until(lambda: server.metric("demur_review_store_up") == 0)
            assert server.metric("demur_review_open_cases", priority="referred") >= 80
        kept.append(wait_until(lambda: referral(server)))
        wait_until(lambda: server.metric("demur_review_store_up") == 1)

        other.check(max_bytes=1)
        # The first of these displace the audit cases.
        wait_until(lambda: server.predict(sized(tiny.AMBIGUOUS, MIB // 4)).status_code == 507)
        assert_serves_in_spite_of_it(server, 507)
        assert "--max-review-bytes" in server.output()

        logged = [
            json.loads(line)["answer"] for line in (tmp_path / "log").read_text().splitlines()
        ]
        named = {each["review_case"] for each in logged} - {None}
        assert named >= {*kept}
        assert {server.http.get(f"/v1/review/cases/{id}").json()["state"] for id in named} == {
            "open"
        }
        assert server.metric("demur_decisions_total", action="refer") == len(named)


@every_kind
def test_on_a_full_disk(kind, tiny_bundle, tmp_path):
    with ExitStack() as stack:
        is_file = kind == "sqlite"
        postgres = None if is_file else stack.enter_context(running_postgres(small_disk="4m"))
        location, _ = new_store(kind, stack, postgres, tmp_path)
        under = with_small_disk(tmp_path / "disk", "12m") if is_file else ()
        flags = "--review", location, "--audit-share", 1, "--keep-days", 4 / 86_400
        server = stack.enter_context(serve(tiny_bundle, *flags, *LIMITS, under=under))
        stored = monotonic()
        while monotonic() - stored < 3:  # Emptying SQLite's log gives a little room back.
            if server.predict(sized(tiny.AMBIGUOUS, MIB // 5)).is_success:
                stored = monotonic()
        assert_serves_in_spite_of_it(server, 503)
        if is_file:  # PostgreSQL's disk is for its administrator to free.
            assert server.metric("demur_review_store_up") == 0
            label_all(server.http, lambda _: "red")
            wait_until(lambda: server.metric("demur_review_image_bytes") == 0)
            wait_until(lambda: server.metric("demur_review_deleted_total", cause="age") > 10)
            assert "Deleted the images of" in server.output()
            assert server.predict(sized(tiny.AMBIGUOUS, MIB // 4)).is_success


def test_a_server_starts_during_an_outage_but_not_with_a_wrong_address(tiny_bundle, postgres):
    location = postgres.new_database()
    refused = run_serve(tiny_bundle, "--review", location + "-mistyped")
    assert (refused.returncode, "does not exist" in refused.stderr) == (1, True)
    with ExitStack() as stack:
        postgres.crash()
        try:
            server = stack.enter_context(serve(tiny_bundle, "--review", location))
            assert (server.predict(fresh(tiny.RED)).is_success, referral(server)) == (True, None)
        finally:
            postgres.start()
        wait_until(lambda: referral(server))


def test_a_missing_store_is_not_started_afresh_and_a_stop_leaves_one_file(tiny_bundle, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with serve(tiny_bundle, "--review", disk / "cases.db", "--workers", 2) as server:
        before = referral(server)
        disk.rename(tmp_path / "away")
        disk.mkdir()
        server.workers()[0].kill()
        wait_until(lambda: "Cannot open the review store" in server.output())
        wait_until(lambda: server.metric("demur_workers") == 2)
        assert (server.predict(fresh(tiny.RED)).is_success, referral(server)) == (True, None)
        disk.rmdir()  # It is empty.
        (tmp_path / "away").rename(disk)
        after = wait_until(lambda: referral(server))
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(40) == 0
    assert [file.name for file in disk.iterdir()] == ["cases.db"]
    with closing(sqlite3.connect(disk / "cases.db")) as file:
        assert {id for (id,) in file.execute("SELECT id FROM demur_cases")} >= {before, after}


def test_images_that_reviewers_are_slow_to_read_stay_within_the_memory_rule(tiny_bundle, tmp_path):
    with (
        serve(tiny_bundle, "--review", tmp_path / "cases.db", *LIMITS[:2]) as server,
        ExitStack() as stack,
    ):
        id = server.predict(sized(tiny.AMBIGUOUS, 7 * MIB)).json()["review_case"]
        (worker,), statuses = server.workers(), set()
        warm = status_bytes(worker, "VmRSS")
        for _ in range(20):
            reader = stack.enter_context(server.connect())
            reader.sendall(
                f"GET /v1/review/cases/{id}/image HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            statuses.add(int(reader.recv(12)[-3:]))
        assert statuses == {200, 503}
        assert status_bytes(worker, "VmHWM") - warm < 2 * IN_FLIGHT + DECODE
