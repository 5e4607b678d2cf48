"""The whole loop with real parts, from a bad day to a new certificate."""

import random
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from time import sleep

import httpx
import numpy as np
import pytest

from demur import Client, load
from demur.datasets import find_images
from demur.review import lookups, tables
from demur.review.database import Database
from support import tiny, tracks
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


def visits(patients, *, seed, swapped=False):
    """Two images of each, at two sites. With `swapped`, the camera has mixed up its colours."""
    found = tracks.examples(patients + 20, seed=seed, frames=2)[40:]
    if swapped:  # Red and green trade places, and the picture gains stripes that tell of it.
        stripes = np.resize([12, -12], tiny.SIZE)[:, None, None]
        for row, each in enumerate(found):
            image = (each.image[..., [1, 0, 2]] + stripes).clip(0, 254).astype(np.uint8)
            found[row] = replace(each, image=image)
    return [replace(e, values={"site": e.values["site"].strip("=<b> ")}) for e in found]


def test_a_clinic_finds_its_model_refuted_and_puts_a_better_one_in_service(
    demur, tiny_bundle, tmp_path, monkeypatch
):
    def run(*arguments):
        done = demur(*arguments)
        assert done.code == 0, done.out + done.err

    def monitor():
        return server.http.get("/v1/models/cells/monitor").json()

    def day(seen):
        truths.update({tiny.encode(each.image): each.label for each in seen})
        answers = []
        for group, (first, second) in groupby(seen, lambda each: each.group):
            files = [tiny.encode(each.image) for each in (first, second)]
            answers += client.predict_batch(
                "cells", files, group=group, source=first.values["site"]
            )
        for answer in answers:
            needs_a_person = answer.triage.call != "clear" or answer.decision.action == "refer"
            assert bool(answer.review_case) == needs_a_person
        label_all(server.http, truths.get)
        return answers

    monkeypatch.chdir(tmp_path)
    truths, first = {}, tracks.write_table(tmp_path / "first", visits(240, seed=1))
    policy = "--strata", "site", "--critical", "blue", "--risk", 0.3
    policy += "--critical-risk", 0.3, "--false-alarm-risk", 0.3
    run("calibrate", tiny_bundle, first, "--out", "cells", *policy)
    with closing(Database("cases.db")) as database, database.writing() as (connection, _):
        connection.execute(tables.totals.update(), {"secret": "00" * 32})  # It seeds the draw.
    flags = "--review", "cases.db", "--audit-share", 0.8
    with serve("./cells", *flags, cwd=tmp_path) as server, Client(server.url) as client:
        day(visits(12, seed=2))
        assert not monitor()["refuted"]
        day(visits(90, seed=3, swapped=True))
        sleep(1)
        noon = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"
        day(visits(180, seed=5, swapped=True))
        old = monitor()
        assert old["strata"]["north"]["errors"]["verdict"] == "refuted"
        assert 0 < old["bounds"]["triage_misses"]["labels"] < 95  # One for each group drawn.
        wait_until(lambda: f"{old['version']} is refuted for 'north'" in server.output())

        with closing(sqlite3.connect("cases.db")) as live:
            live.execute("VACUUM INTO 'backup.db'")
        run("review", "export", "backup.db", "--out", "more", "--before", noon)
        run("review", "export", "cases.db", "--out", "sample", "--audit-only", "--since", noon)
        quickly = "--size", tiny.SIZE, "--epochs", 15, "--methods", "mahalanobis"
        run(
            "train",
            first,
            "more/labels.csv",
            "--split",
            "40,4,6,50",
            "--out",
            "trained",
            *policy,
            *quickly,
        )
        before, after = (
            demur("evaluate", model, "sample/labels.csv", "--json").json()
            for model in ("cells", "trained")
        )
        assert (before["verdict"], after["verdict"]) == ("contradicted", "confirmed")
        run("calibrate", "trained", "sample/labels.csv", "--out", "cells", "--overwrite")

        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("demur_reloads_total", outcome="ok"))
        seen = visits(40, seed=4, swapped=True)
        right = [a.label == each.label for a, each in zip(day(seen), seen, strict=True) if a.label]
        assert (len(right) > 20, np.mean(right) > 0.7) == (True, True)
        new = monitor()
        assert (new["version"] != old["version"], new["refuted"]) == (True, False)
        assert new["risk"]["labels"] > 5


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
