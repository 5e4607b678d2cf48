"""The explain route: bounded, and of no effect on anything that watches predictions."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import demur
from demur.server.app import create_app
from demur.server.settings import Settings
from support import tiny
from support.server import serve, wait_until

ROUTE = "/v1/models/tiny/explain"
SPOTTED = tiny.AMBIGUOUS.copy()
SPOTTED[:4, :4, 2] = 255
IMAGE = tiny.encode(SPOTTED)


def test_the_clients_get_what_the_library_gives(server, tiny_bundle):
    options = {"class_name": "blue", "overlays": True, "risk": 0.1}
    own = demur.load(tiny_bundle).explain(IMAGE, **options)

    async def awaited():
        async with demur.AsyncClient(server.url) as client:
            return await client.explain("tiny", IMAGE, id=own.answer.id, **options)

    with demur.Client(server.url) as client:
        assert client.explain("tiny", IMAGE, id=own.answer.id, **options) == own
        assert client.explain("tiny", IMAGE).overlays is None
    assert asyncio.run(awaited()) == own


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("class=pink", "no class named 'pink'"),
        ("klass=red", "Did you mean class?"),
        ("overlays=perhaps", "laid over the picture"),
        ("group=7", "group applies only to a prediction"),
    ],
)
def test_a_wrong_option_is_refused_by_name(server, query, words):
    assert words in server.http.post(f"{ROUTE}?{query}", content=IMAGE).json()["detail"]


def test_it_leaves_no_trace_and_an_audit_case_stays_blind(tiny_bundle, tmp_path):
    log, reviewer = tmp_path / "log.jsonl", {"X-API-Key": "reviewer"}
    flags = "--decision-log", log, "--review", tmp_path / "cases.db", "--audit-share", 0.5
    with serve(tiny_bundle, *flags, "--api-keys", "caller", "--review-keys", "reviewer") as server:
        server.http.headers["X-API-Key"] = "caller"

        def counts():
            return {repr(s[:3]) for s in server.samples() if "model" in s.labels}

        def cases():
            return server.http.get("/v1/review/cases", headers=reviewer).json()["cases"]

        before, image = counts(), tiny.encode(np.maximum(SPOTTED, tiny.FOREIGN))
        found = server.http.post(ROUTE, content=image).json()
        assert found["answer"]["decision"]["action"] == "refer"
        assert (counts(), cases(), log.read_text()) == (before, [], "")
        assert server.http.post(ROUTE, content=IMAGE, headers=reviewer).status_code == 401

        server.predict_batch([image + b"%d" % serial for serial in range(30)], risk=0.1)
        assert counts() != before
        paths = {case["audit"]: f"/v1/review/cases/{case['id']}/explain" for case in cases()}
        assert server.http.post(paths[False]).status_code == 403
        shown = server.http.post(paths[False], headers=reviewer).json()
        assert (shown["maps"], shown["answer"]["guarantee"]["risk"]) == (found["maps"], 0.1)
        blind = server.http.post(paths[True], headers=reviewer)
        assert (blind.status_code, "labelled blind" in blind.text) == (422, True)


def test_predictions_pass_a_crowd_of_explanations(strict):
    """One takes about a second here."""
    with ThreadPoolExecutor(6) as crowd:
        asked = [crowd.submit(strict.http.post, ROUTE, content=IMAGE) for _ in range(6)]
        wait_until(lambda: sum(each.done() for each in asked) >= 2)
        assert 0 < strict.metric("demur_queue_images") <= 4
        assert strict.predict(IMAGE).status_code == 200
        assert not all(each.done() for each in asked)
    assert sorted(each.result().status_code for each in asked) == [200] * 4 + [503] * 2
    assert strict.metric("demur_queue_images") == 0


def test_the_work_stops_at_the_deadline(tiny_bundle, monkeypatch):
    app = create_app(Settings(models=(str(tiny_bundle),)))
    task, batches = app.state.service.registry.get("tiny").task, []
    scores = task.scores
    monkeypatch.setattr(task, "scores", lambda b: batches.append(time.sleep(0.3)) or scores(b))

    async def ask(**headers):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            url = f"http://demur{ROUTE}"
            return (await client.post(url, content=IMAGE, headers=headers)).status_code

    assert asyncio.run(ask()) == 200
    whole = len(batches)
    assert asyncio.run(ask(**{"X-Deadline-Ms": "200"})) == 504
    app.state.service.explainer._thread.shutdown()
    assert len(batches) - whole <= 1 < whole


def test_an_overlay_s_whole_picture_counts_against_the_memory(tiny_bundle):
    large = tiny.encode(np.full((3000, 3000, 3), 120, np.uint8), "JPEG")
    with serve(tiny_bundle, "--max-decode-bytes", 32 << 20) as server:
        assert server.http.post(ROUTE, content=large).status_code == 200
        assert server.http.post(f"{ROUTE}?overlays=true", content=large).status_code == 413
