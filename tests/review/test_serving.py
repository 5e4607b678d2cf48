"""Review through a real server: what is stored, who may see it, and what a failure does."""

import asyncio
import base64
import io
import json
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

from demur import Client
from demur.schema.errors import UsageError
from demur.server import ray_serve
from demur.server.app import create_app
from demur.server.core.case_queue import _next_lull
from demur.server.http.tensors import INPUT
from demur.server.settings import Settings, parse_settings
from support import tiny, tracks
from support.review import fresh, label_all
from support.server import serve, wait_until

CALLER, REVIEWER = {"X-API-Key": "caller"}, {"X-API-Key": "reviewer"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("review")


@pytest.fixture(scope="module")
def server(tiny_bundle, folder):
    """With keys, and half of all files in the audit sample. `http` sends the caller's key."""
    flags = ["--review", folder / "cases.db", "--decision-log", folder / "log"]
    keys = {"DEMUR_API_KEYS": "caller", "DEMUR_REVIEW_KEYS": "reviewer"}
    with serve(tiny_bundle, *flags, "--audit-share", 0.5, "--access-log", env=keys) as running:
        running.http.headers.update(CALLER)
        yield running


def all_cases(server):
    cases, query = [], {"limit": 40}
    while query.get("cursor", True):
        page = server.http.get("/v1/review/cases", params=query, headers=REVIEWER).json()
        cases, query["cursor"] = cases + page["cases"], page["next"]
    return cases


def test_whatever_needs_a_person_is_stored_and_the_draw_ignores_the_decision(server):
    files = [fresh(each) for each in (tiny.RED, tiny.DARK, tiny.AMBIGUOUS) for _ in range(60)]
    for attempt in ("first", "again"):
        for part, action in enumerate(("accept", "retake", "refer")):
            named = {"X-Request-ID": f"{attempt} {action}"}
            reply = server.predict_batch(files[60 * part :][:60], headers=named)
            answers = reply.json()["results"]
            assert {answer["decision"]["action"] for answer in answers} == {action}
            cases = [c for c in all_cases(server) if c["request_id"].startswith(f"first {action}")]
            assert 10 < sum(case["audit"] for case in cases) < 50
            if action != "accept":  # Triage is unsure of a picture that is too dark.
                assert {a["review_case"] for a in answers} == {case["id"] for case in cases}
            else:
                assert {a["review_case"] for a in answers} == {None}
                assert all(case["audit"] for case in cases)
    assert not [case for case in all_cases(server) if case["request_id"].startswith("again")]
    assert server.metric("demur_review_open_cases") == len(all_cases(server))
    assert server.metric("demur_review_oldest_seconds", priority="referred") > 0


def test_the_monitor_and_its_metrics_follow_the_labels(server):
    def monitor(**query):
        return server.http.get("/v1/models/tiny/monitor", params=query, headers=REVIEWER).json()

    server.predict_batch([fresh(tiny.GREEN) for _ in range(40)], risk=0.1)
    assert monitor(risk=0.1)["risk"]["verdict"] == "watching"
    label_all(server.http, lambda _: "blue", headers=REVIEWER)
    found = monitor(risk=0.1)
    assert (found["risk"]["verdict"], found["critical"]["verdict"]) == ("refuted", "refuted")
    errors = server.metric("demur_monitor_errors", risk="0.1", bound="errors")
    assert 5 < errors == found["risk"]["errors"] < 35
    assert server.metric("demur_monitor_verdict", risk="0.1", verdict="refuted") == 2
    assert server.metric("demur_review_open_cases") == 0
    assert server.http.get("/v1/models/tiny/monitor?risk=0.1").json()["refuted"]
    wait_until(lambda: f"'tiny' {found['version']} is refuted" in server.output())


@pytest.mark.slow
def test_the_critical_bound_counts_what_an_uncertified_site_withheld(sites_bundle, tmp_path):
    with serve(sites_bundle, "--review", tmp_path / "cases.db", "--audit-share", 1) as server:
        answers = [server.predict(fresh(tiny.BLUE), model="sites", source=s) for s in tracks.SITES]
        assert {bool(each.json()["guarantee"]) for each in answers} == {True, False}
        label_all(server.http, lambda _: "blue")
        assert server.http.get("/v1/models/sites/monitor").json()["critical"]["labels"] == 3


def test_a_caller_sees_only_the_state_and_label_of_its_case(server, folder):
    id = server.predict(fresh(tiny.AMBIGUOUS)).json()["review_case"]
    assert json.loads((folder / "log").read_text().splitlines()[-1])["answer"]["review_case"] == id
    path = f"/v1/review/cases/{id}"
    assert server.http.get(path).json() == {"state": "open", "label": None}
    server.http.post(f"{path}/label", json={"label": "red", "reviewer": "Ada"}, headers=REVIEWER)
    assert server.http.get(path).json() == {"state": "labelled", "label": "red"}
    assert server.http.get(f"/v1/review/cases/{'0' * 32}").json()["code"] == "unknown_case"

    routes = server.http.get("/openapi.json").json()["paths"]
    guarded = [
        (method, route.format(id=id, name="tiny"))
        for route, methods in routes.items()
        for method, about in methods.items()
        if about.get("tags") == ["review"]
    ]
    assert len(guarded) == 12
    for method, route in guarded:
        is_open = route in (path, "/v1/models/tiny/monitor")
        assert server.http.request(method, route).status_code == (200 if is_open else 403)
        assert server.http.request(method, route, headers={"X-API-Key": "no"}).status_code == 401
    assert server.predict(fresh(tiny.RED), headers=REVIEWER).status_code == 401


def test_an_image_that_is_also_a_page_is_served_as_neither(server):
    file = tiny.encode(tiny.AMBIGUOUS, "TIFF") + b"<script>alert(1)</script>"
    path = f"/v1/review/cases/{server.predict(file).json()['review_case']}"
    sent = server.http.get(f"{path}/image", headers=REVIEWER)
    assert (sent.content, sent.headers["content-type"]) == (file, "application/octet-stream")
    assert sent.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in sent.headers["content-security-policy"]
    preview = server.http.get(f"{path}/preview", headers=REVIEWER).content
    assert np.array_equal(Image.open(io.BytesIO(preview), formats=["PNG"]), tiny.AMBIGUOUS)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"label": "pink", "reviewer": "Ada"}', 422, "not one of red, green, blue, other"),
        (b'{"label": "red", "reviewer": " "}', 422, "who gives the label"),
        (b'{"label": "red"}', 422, "reviewer"),
        (b"label=red", 422, "JSON"),
        (b" " * 100_000, 413, "bytes at most"),
    ],
    ids=["class", "blank", "nameless", "form", "long"],
)
def test_a_bad_label_is_refused_with_its_cause(server, body, status, cause):
    path = f"/v1/review/cases/{server.predict(fresh(tiny.AMBIGUOUS)).json()['review_case']}"
    reply = server.http.post(f"{path}/label", content=body, headers=REVIEWER)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)
    assert server.http.get(path).json()["state"] == "open"


@pytest.mark.parametrize(
    "start",
    [
        lambda given: Settings(**given, host="0.0.0.0"),
        lambda given: Settings(**given, api_keys=("caller",)),
        lambda given: Settings(**given, api_keys=("same",), review_keys=("same",)),
        lambda given: parse_settings(given | {"review_keys": ","}),
        lambda given: create_app(Settings(**given)),
        ray_serve.application,
    ],
    ids=["off loopback", "api keys", "one key for both", "empty", "another server", "ray"],
)
def test_review_refuses_to_start_without_keys_of_its_own(start, tiny_bundle, tmp_path):
    with pytest.raises(UsageError, match="--review-keys"):
        start({"models": (str(tiny_bundle),), "review": str(tmp_path / "cases.db")})
    assert not [*tmp_path.iterdir()]


def test_with_no_keys_other_sites_pages_are_kept_out(tiny_bundle, tmp_path):
    with serve(tiny_bundle, "--review", tmp_path / "cases.db", "--audit-share", 1) as server:
        rebound = {"Origin": "http://site.example", "Host": "site.example"}
        for headers in ({"Origin": "http://site.example"}, {"Origin": "null"}, rebound):
            refused = server.predict(fresh(tiny.RED), headers=headers)
            assert (refused.status_code, refused.json()["code"]) == (403, "foreign_origin")
            assert server.http.post("/v1/review/next", headers=headers).status_code == 403
        assert server.http.get("/v1/review/cases", headers={"Host": "site.example"}).is_client_error
        assert server.http.post("/v1/review/next").status_code == 204
        assert server.predict(fresh(tiny.RED), headers={"Origin": server.url}).is_success
        assert server.http.post("/v1/review/next").status_code == 200
        assert server.http.get("/review/", follow_redirects=True).url.path == "/review"


def test_another_server_takes_its_keys_from_the_environment(tiny_bundle, monkeypatch):
    monkeypatch.setenv("DEMUR_API_KEYS", "caller")
    with TestClient(create_app(Settings(models=(str(tiny_bundle),)))) as http:
        assert http.get("/v1/models").status_code == 401
        assert http.get("/v1/models", headers=CALLER).status_code == 200


def test_an_accepted_image_that_triage_calls_urgent_is_the_next_case(server):
    server.predict(fresh(tiny.AMBIGUOUS))
    answer = server.predict(fresh(tiny.BLUE)).json()
    assert (answer["label"], answer["triage"]["call"]) == ("blue", "urgent")
    leased = [server.http.post("/v1/review/next", headers=REVIEWER).json() for _ in range(2)]
    # An audit case's turn may come first.
    assert (answer["review_case"], True) in [(case["id"], case["urgent"]) for case in leased]


def test_a_series_opens_cases_once_its_verdict_needs_a_person(series_bundle, tmp_path):
    flags = "--review", tmp_path / "cases.db", "--decision-log", tmp_path / "log"
    with serve(series_bundle, *flags, "--audit-share", 1) as server, Client(server.url) as client:
        for colour, complete in ((tiny.RED, True), (tiny.DARK, None)):
            verdict = client.predict_series("series", [fresh(colour)], complete=complete)
            assert {each.review_case for each in verdict.answers} == {None}
        verdict = client.predict_series("series", [fresh(tiny.DARK), fresh(tiny.BLUE)])
        cases = server.http.get("/v1/review/cases").json()["cases"]
    assert verdict.triage.call == "urgent"
    named = [each.review_case for each in verdict.answers]
    assert [(c["id"], c["urgent"], c["audit"]) for c in cases] == [(n, True, False) for n in named]
    logged = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [each["answer"]["review_case"] for each in logged[-2:]] == named


def test_a_group_is_drawn_whole_from_any_client_and_its_name_is_kept_nowhere(server, folder):
    before = len(all_cases(server))
    with Client(server.url, api_key="caller") as client:
        for number in range(30):
            group = f"Jan Novák {number}"
            client.predict("tiny", fresh(tiny.RED), group=group, id=f"{number}-one")
            client.predict_batch("tiny", [fresh(tiny.RED)], group=group, id=f"{number}-batch")
            data = [base64.b64encode(fresh(tiny.RED)).decode()]
            inputs = [{"name": INPUT, "datatype": "BYTES", "shape": [1], "data": data}]
            body = {"id": f"{number}-v2", "inputs": inputs, "parameters": {"group": group}}
            server.http.post("/v2/models/tiny/infer", json=body).raise_for_status()
    drawn = Counter(case["request_id"].split("-")[0] for case in all_cases(server)[before:])
    assert (set(drawn.values()), 3 < len(drawn) < 27) == ({3}, True)
    logged = [json.loads(line) for line in (folder / "log").read_text().splitlines()[-90:]]
    assert set(Counter(record["group"] for record in logged).values()) == {3}
    assert ("group=..." in server.output(), "Nov" in server.output()) == (True, False)
    assert not [file for file in folder.iterdir() if b"Jan Nov" in file.read_bytes()]


def test_a_reviewers_name_keeps_its_joiners_and_finds_their_recent_cases(server):
    name, id = "علی\u200cمحمد", server.predict(fresh(tiny.AMBIGUOUS)).json()["review_case"]
    body = {"label": "red", "reviewer": name}
    server.http.post(f"/v1/review/cases/{id}/label", json=body, headers=REVIEWER)
    recent = server.http.get("/v1/review/recent", params={"reviewer": name}, headers=REVIEWER)
    assert [(c["id"], c["labels"][0]["reviewer"]) for c in recent.json()["cases"]] == [(id, name)]


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_shrunk_picture_says_its_whole_size(server, format):
    file = tiny.encode(np.full((40, 5000, 3), tiny.FOREIGN[0, 0]), format)
    path = f"/v1/review/cases/{server.predict(file).json()['review_case']}/preview"
    reply = server.http.get(path, headers=REVIEWER)
    assert reply.headers["x-whole-size"] == "5000x40"
    assert 2048 <= Image.open(io.BytesIO(reply.content)).width <= 4096


def test_a_commit_waits_while_the_worker_is_busy_but_not_for_ever():
    async def cpu_until_a_lull(*, is_busy):
        began, lull = time.thread_time(), asyncio.create_task(_next_lull(lambda: False))
        while is_busy and not lull.done():
            end = time.thread_time() + 0.001
            while time.thread_time() < end:
                pass
            await asyncio.sleep(0)
        await lull
        return time.thread_time() - began

    assert asyncio.run(cpu_until_a_lull(is_busy=False)) < 0.02
    assert 0.05 <= asyncio.run(cpu_until_a_lull(is_busy=True)) < 0.1


def test_a_server_without_review_imports_none_of_it(tiny_bundle):
    script = (
        "import sys, demur.cli.serve, demur.server.process.worker\n"
        "from demur.server.app import Settings, create_app\n"
        f"create_app(Settings(models=({str(tiny_bundle)!r},)))\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    unwanted = ("demur.review", "demur.claims.sequential", "sqlalchemy", "alembic", "psycopg")
    assert [name for name in modules if name.startswith(unwanted)] == []
