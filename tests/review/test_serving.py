"""Review through a real server: what is stored, who may see it, and what a failure does."""

import asyncio
import io
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from demur.schema.errors import UsageError
from demur.server import ray_serve
from demur.server.app import create_app
from demur.server.core.review import _next_lull
from demur.server.settings import Settings, parse_settings
from support import tiny, tracks
from support.postgres import PASSWORD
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
    with serve(tiny_bundle, *flags, "--audit-share", 0.5, env=keys) as running:
        running.http.headers.update(CALLER)
        yield running


def all_cases(server):
    cases, query = [], {"limit": 40}
    while query.get("cursor", True):
        page = server.http.get("/v1/review/cases", params=query, headers=REVIEWER).json()
        cases, query["cursor"] = cases + page["cases"], page["next"]
    return cases


def test_every_referral_is_stored_and_the_draw_ignores_the_decision(server):
    files = [fresh(each) for each in (tiny.RED, tiny.DARK, tiny.AMBIGUOUS) for _ in range(60)]
    for attempt in ("first", "again"):
        for part, action in enumerate(("accept", "retake", "refer")):
            named = {"X-Request-ID": f"{attempt} {action}"}
            reply = server.predict_batch(files[60 * part :][:60], headers=named)
            answers = reply.json()["results"]
            assert {answer["decision"]["action"] for answer in answers} == {action}
            cases = [c for c in all_cases(server) if c["request_id"].startswith(f"first {action}")]
            assert 10 < sum(case["audit"] for case in cases) < 50
            if action == "refer":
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
    assert len(guarded) == 10
    for method, route in guarded:
        assert server.http.request(method, route).status_code == (200 if route == path else 403)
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


def test_with_no_keys_other_sites_are_kept_out_and_a_full_store_says_so(tiny_bundle, tmp_path):
    room = len(fresh(tiny.AMBIGUOUS))
    flags = ["--review", tmp_path / "cases.db", "--max-review-bytes", room, "--audit-share", 1]
    with serve(tiny_bundle, *flags) as server:
        assert server.predict(fresh(tiny.AMBIGUOUS)).json()["review_case"]
        for headers in ({"Origin": "http://site.example"}, {"Host": "site.example"}):
            assert server.http.post("/v1/review/next", headers=headers).status_code in (401, 403)
        assert server.http.post("/v1/review/next").status_code == 200

        refused = server.predict(fresh(tiny.AMBIGUOUS))
        assert (refused.status_code, refused.json()["code"]) == (507, "review_store_full")
        assert server.predict(fresh(tiny.RED)).json()["label"] == "red"
        assert server.metric("demur_review_missed_total") == 2
        ready = server.http.get("/readyz")
        assert (ready.status_code, "review store" in ready.text) == (503, True)
        assert "--max-review-bytes" in server.output()


@pytest.mark.slow
def test_referrals_fail_while_the_database_is_away_and_none_is_lost(tiny_bundle, postgres):
    with serve(tiny_bundle, "--review", postgres.new_database()) as server:
        before = server.predict(fresh(tiny.AMBIGUOUS)).json()["review_case"]
        postgres.crash()
        try:
            refused = server.predict(fresh(tiny.AMBIGUOUS))
            assert (refused.status_code, refused.json()["code"]) == (503, "review_store_failed")
            assert "review store" in server.http.get("/readyz").text
            assert server.metric("demur_review_store_up") == 0
            assert server.predict(fresh(tiny.RED)).json()["label"] == "red"
        finally:
            postgres.start()
        wait_until(lambda: server.http.get("/readyz").is_success)
        assert server.http.get(f"/v1/review/cases/{before}").json()["state"] == "open"
        assert server.predict(fresh(tiny.AMBIGUOUS)).json()["review_case"]
        assert "Cannot use the review store" in server.output()
        assert PASSWORD not in server.output() + refused.text


def test_a_commit_waits_while_the_worker_is_busy_but_not_for_ever():
    async def cpu_until_a_lull(*, is_busy):
        began, lull = time.thread_time(), asyncio.create_task(_next_lull())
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
