"""The shipped model, real cells, Prometheus and PostgreSQL, from a bad day to a new certificate."""

import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from demur import load
from demur.datasets import find_images
from demur.review import lookups
from demur.review.database import Database
from support import tiny
from support.programs import ROOT
from support.prometheus import scraping
from support.review import fresh, label_all
from support.server import serve, wait_until

pytestmark = pytest.mark.slow


def test_labels_refute_a_certificate_and_then_earn_a_new_one(demur, real_data, tmp_path):
    files = find_images([real_data / "blood/test"])
    random.Random(0).shuffle(files)
    usual, others = files[:200], files[200:]
    answers = load("blood").predict_many(others)
    hard = [f for f, a in zip(others, answers, strict=True) if a.label not in (None, f.parent.name)]
    truths = {file.read_bytes(): file.parent.name for file in usual + hard}
    bundle, store = (
        shutil.copytree(ROOT / "models/blood", tmp_path / "blood"),
        tmp_path / "cases.db",
    )

    def monitor_after(cells):
        for cell in cells:
            server.predict(cell.read_bytes(), model="blood").raise_for_status()
        label_all(server.http, truths.get)
        return server.http.get("/v1/models/blood/monitor").json()

    with serve(bundle, "--review", store, "--audit-share", 1) as server, scraping(server) as query:
        alert = 'ALERTS{alertname="DemurRefuted", alertstate="firing", bound="errors"}'
        assert monitor_after(usual[:100])["risk"]["verdict"] == "watching"
        wait_until(lambda: query("demur_monitor_labels > 80"))
        assert not query(alert)
        old = monitor_after(hard[:7])
        assert old["risk"]["verdict"] == "refuted"
        assert wait_until(lambda: query(alert))[0]["metric"]["version"] == old["version"]

        monitor_after(usual[100:])
        again = "--out", bundle, "--overwrite", "--risk", 0.1, "--critical-risk", 0.3
        assert demur("review", "export", store, "--out", tmp_path / "all").code == 0
        assert "no random sample" in demur("calibrate", "blood", tmp_path / "all", *again).err
        assert demur("train", tmp_path / "all", "--out", tmp_path / "new", "--dry-run").code == 0
        assert (
            demur("review", "export", store, "--out", tmp_path / "audit", "--audit-only").code == 0
        )
        assert len(find_images([tmp_path / "audit"])) == 207
        run = demur("calibrate", "blood", tmp_path / "audit", *again)
        assert run.code == 0, run.out + run.err

        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("demur_reloads_total", outcome="ok"))
        new = monitor_after([])
        assert new["version"] != old["version"]
        assert (new["risk"]["verdict"], new["risk"]["labels"]) == ("watching", 0)
        wait_until(lambda: not query(alert))


def test_two_servers_killed_under_load_lose_no_case_and_lease_none_twice(tiny_bundle, postgres):
    location, acknowledged, leased, labelled = postgres.new_database(), {}, [], []

    def send(server):
        file = fresh(tiny.AMBIGUOUS)
        acknowledged[server.predict(file).raise_for_status().json()["review_case"]] = file

    def review(server):
        if (reply := server.http.post("/v1/review/next").raise_for_status()).status_code == 200:
            leased.append(id := reply.json()["id"])
            body = {"label": "red", "reviewer": "Ada", "lease": reply.json()["lease"]}
            server.http.post(f"/v1/review/cases/{id}/label", json=body).raise_for_status()
            labelled.append(id)

    def until_killed(work, server):
        with suppress(httpx.TransportError):
            while True:
                work(server)

    with (
        ThreadPoolExecutor(12) as pool,
        serve(tiny_bundle, "--review", location) as first,
        serve(tiny_bundle, "--review", location) as second,
    ):
        jobs = [(work, server) for work in (send, review) for server in (first, second)] * 3
        running = [pool.submit(until_killed, *job) for job in jobs]
        for server, count in ((first, 100), (second, 150)):
            wait_until(lambda count=count: len(labelled) > count, timeout=120)
            server.kill()
        for each in running:
            each.result()

    assert len(leased) == len({*leased})
    with closing(Database(location)) as database:
        assert {id: lookups.read_image(database, id).data for id in acknowledged} == acknowledged
        assert {lookups.read_state(database, id).label for id in labelled} == {"red"}
        waiting = lookups.list_cases(database, state="open", after=0, limit=10**6).cases
        assert sum(database.totals().open.values()) == len(waiting)
