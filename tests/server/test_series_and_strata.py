"""Series, strata and triage over HTTP, in the log and in the metrics."""

import asyncio
import base64

import jsonschema_rs
import pytest

import demur
from demur.monitoring.log_reader import read_logs
from demur.schema.errors import UnsupportedImageError
from support import tiny, tracks
from support.server import serve

RED, BLUE, UNCLEAR, FOREIGN = map(tiny.encode, (tiny.RED, tiny.BLUE, tiny.AMBIGUOUS, tiny.FOREIGN))
NORTH, SOUTH, SMALL = tracks.SITES


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "decisions.jsonl"


@pytest.fixture(scope="module")
def served(series_bundle, sites_bundle, log):
    limits = "--max-risk", "0.05", "--max-batch-images", "6"
    with serve(series_bundle, sites_bundle, "--decision-log", log, *limits) as running:
        yield running


def post(served, frames, *, model="series", headers=None, **query):
    files = [("files", each) for each in frames]
    route = f"/v1/models/{model}/predict/series"
    return served.http.post(route, files=files, params=query, headers=headers)


def test_a_series_gets_the_verdict_that_it_gets_in_process(served, series_bundle):
    model, listed, actions = demur.load(series_bundle), tracks.examples(40, seed=9), set()
    frames = [tiny.encode(each.image) for each in listed] + [UNCLEAR] * tracks.FRAMES
    with demur.Client(served.url) as client:
        for first in range(0, len(frames), tracks.FRAMES):
            track, series = frames[first : first + tracks.FRAMES], model.series()
            *_, expected = map(series.add, track)
            found = client.predict_series("series", track)
            same = {"label", "decision", "frames", "guarantee"}
            assert found.model_dump(include=same) == expected.model_dump(include=same)
            assert found.margin == pytest.approx(expected.margin)
            assert len(found.answers) == found.frames
            actions.add((found.decision.action, found.frames > 1))
    assert actions == {("accept", False), ("accept", True), ("refer", True)}


def test_it_keeps_no_state_and_reads_no_frame_after_the_verdict(served):
    for _ in range(tracks.FRAMES + 1):
        first = post(served, [UNCLEAR]).json()
        assert (first["label"], first["decision"]["action"], first["frames"]) == (None, "more", 1)
    done = post(served, [FOREIGN, BLUE, b"not an image"], fields="best_guess").json()
    assert (done["label"], done["triage"]["call"], done["frames"]) == ("blue", "urgent", 2)
    assert done["answers"][1] == {"best_guess": "blue"}


def test_a_short_series_is_cleared_only_when_declared_complete(served):
    waiting, whole = (post(served, [RED, RED], **q).json() for q in ({}, {"complete": "true"}))
    assert (waiting["label"], waiting["triage"]["call"]) == ("red", "unsure")
    assert (waiting["triage"]["final"], whole["triage"]["final"]) == (False, True)
    assert whole["triage"]["call"] == "clear"


@pytest.mark.parametrize(("extra", "call"), [(RED, "clear"), (BLUE, "unsure"), (FOREIGN, "unsure")])
def test_an_image_past_the_last_is_read_before_a_series_is_cleared(
    served, series_bundle, extra, call
):
    safe = [tiny.encode(tiny.flat(tiny.CENTRES[0] + 4 * step)) for step in range(tracks.FRAMES)]
    series = demur.load(series_bundle).series()
    *_, at_the_last, _, verdict = map(series.add, [*safe, extra, RED])
    assert (at_the_last.triage.call, verdict.triage.call) == ("clear", call)
    found = post(served, [*safe, extra, RED]).json()
    assert (found["label"], found["triage"]["call"], found["triage"]["final"]) == (
        "red",
        call,
        True,
    )


def test_a_bad_frame_is_named(served):
    async def ask():
        async with demur.AsyncClient(served.url) as client:
            await client.predict_series("series", [UNCLEAR, b"text", RED])

    with pytest.raises(UnsupportedImageError, match=r"^File 2 of 3: "):
        asyncio.run(ask())
    assert served.metric("demur_queue_images") == 0


@pytest.mark.parametrize(
    ("frames", "query", "code", "words"),
    [
        ([RED], {"model": "sites"}, "invalid_request", "--series"),
        ([RED], {"risk": 0.001}, "risk_not_certified", "for series"),
        ([RED], {"risk": 0.1}, "risk_not_allowed", "0.05"),
        ([RED], {"version": "0"}, "version_mismatch", "version"),
        ([RED], {"source": NORTH}, "invalid_request", "source"),
        ([RED] * 7, {}, "too_many_images", "Send the first 4"),
    ],
)
def test_a_wrong_series_request_is_refused(served, frames, query, code, words):
    problem = post(served, frames, **query).json()
    assert problem["code"] == code
    assert words in problem["detail"]


def test_frames_are_logged_as_such_and_counted_apart(served, log, demur, tmp_path):
    def counts():
        actions = ("accept", "more", "refer")
        verdicts = [served.metric("demur_series_total", action=each) for each in actions]
        frames = served.metric("demur_series_frames_total")
        return [*verdicts, frames, served.metric("demur_decisions_total")]

    before = counts()
    post(served, [FOREIGN, RED], headers={"x-request-id": "sign"})
    post(served, [UNCLEAR])
    post(served, [UNCLEAR] * 6)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 1, 6, 0]
    logged = {each.id: each.series for each in read_logs([log], warn=pytest.fail)}
    assert (logged["sign-0"].decision.action, logged["sign-1"].label) == ("more", "red")
    audit = demur("audit", log, "--model", "series", "--sample", tmp_path / "sheet.csv")
    assert "No answer to audit" in audit.err
    assert served.metric("demur_certified_bound", bound="series_errors") == 0.05
    assert served.metric("demur_series_accept_rate") > 0.8


def test_a_series_fits_the_openapi_document(served):
    document = served.http.get("/openapi.json").json()
    reply = document["paths"]["/v1/models/{name}/predict/series"]["post"]["responses"]["200"]
    schema = reply["content"]["application/json"]["schema"] | {"components": document["components"]}
    jsonschema_rs.validate(schema, post(served, [FOREIGN, RED]).json())


def test_a_request_names_its_stratum(served):
    def ask(**query):
        return served.predict(RED, model="sites", **query).json()

    north, south = ask(source=NORTH), ask(source=SOUTH)
    assert (north["label"], north["guarantee"]["stratum"]) == ("red", NORTH)
    assert south["guarantee"]["stratum"] == SOUTH
    assert (north["triage"]["call"], north["triage"]["guarantee"]["stratum"]) == ("clear", NORTH)
    assert south["selection"]["threshold"] > north["selection"]["threshold"]
    for answer in (ask(), ask(source=SMALL)):
        assert (answer["decision"]["reasons"], answer["guarantee"]) == (["uncertified"], None)
        assert (answer["triage"]["call"], answer["triage"]["guarantee"]["bounds"]) == ("unsure", {})
    assert ask(source="west")["code"] == "invalid_request"
    assert served.metric("demur_stratum_accept_rate", stratum=NORTH) > 0.9
    assert served.metric("demur_stratum_accept_rate", stratum=SMALL) == 0
    assert served.metric("demur_triage_total", source=SMALL, call="unsure") == 1


def test_the_open_inference_protocol_has_triage_and_the_stratum(served):
    files = [base64.b64encode(each).decode() for each in (RED, BLUE, FOREIGN, b"text")]
    request = {
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [4], "data": files}],
        "parameters": {"source": NORTH},
    }
    reply = served.http.post("/v2/models/sites/infer", json=request).json()
    outputs = {each["name"]: each["data"] for each in reply["outputs"]}
    assert outputs["triage"] == ["clear", "urgent", "unsure", ""]
    assert outputs["triage_score"][:2] == pytest.approx([0, 1], abs=0.01)
    assert outputs["stratum"] == [NORTH, NORTH, NORTH, ""]
