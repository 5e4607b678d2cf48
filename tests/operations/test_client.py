import array
import asyncio
import json
import pickle
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image

import demur
from demur.schema.errors import UnknownModelError, UnsupportedImageError
from support import tiny
from support.server import serve

RED = tiny.encode(tiny.RED)


class Awaited:
    """An AsyncClient with a Client's manners, so that each test covers both."""

    def __init__(self, *arguments, **options):
        self._runner = asyncio.Runner()
        self._client = demur.AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        return lambda *a, **k: self._runner.run(getattr(self._client, name)(*a, **k))

    def __enter__(self):
        self._runner.run(self._client.__aenter__())
        return self

    def __exit__(self, *details):
        self._runner.run(self._client.__aexit__(*details))
        self._runner.close()


@pytest.fixture(params=[demur.Client, Awaited])
def connect(request):
    return request.param


@pytest.fixture
def client(connect, server):
    with connect(server.url) as connected:
        yield connected


@contextmanager
def scripted(*replies):
    """A server that gives these (status, body, headers) in turn; None hangs up instead."""
    script, seen = iter(replies), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.append((time.monotonic(), self.headers["x-request-id"], body))
            if reply := next(script):
                self.send_response_only(reply[0])
                for header in reply[2].items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply[1])

        def do_GET(self):
            self.headers["content-length"] = "0"
            self.do_POST()

    with HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{stub.server_port}", seen
        finally:
            stub.shutdown()


def problem(status, code, headers=None):
    document = {"title": "", "status": status, "code": code, "detail": f"because {code}"}
    return status, json.dumps(document).encode(), headers or {}


def test_every_kind_of_image_gets_the_answer_that_the_library_gives(client, tiny_bundle, tmp_path):
    (file := tmp_path / "red.png").write_bytes(RED)
    expected = demur.load(tiny_bundle).predict(RED, risk=0.1).model_copy(update={"id": "é 1"})
    assert expected.label == "red"
    for image in (RED, file, str(file)):
        assert client.predict("tiny", image, risk=0.1, id="é 1", source="bench 1") == expected
    blue_first = tiny.RED[..., ::-1]
    assert client.predict("tiny", blue_first, channels="bgr", risk=0.1, id="é 1") == expected


def test_a_file_in_a_ros_buffer_is_sent_as_that_file(client):
    assert client.predict("tiny", array.array("B", RED)).label == "red"


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_a_request_to_this_machine_skips_the_proxy(connect, server, monkeypatch, variable, host):
    with scripted(problem(502, "proxy")) as (proxy, seen):
        for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, proxy)
        with connect(server.url.replace("127.0.0.1", host), retries=0) as client:
            assert (client.predict("tiny", RED).label, seen) == ("red", [])


def test_a_bad_image_in_a_batch_has_its_error_in_its_place(client):
    red, bad, foreign = client.predict_batch("tiny", [RED, b"text", tiny.encode(tiny.FOREIGN)])
    assert (red.label, foreign.decision.action) == ("red", "refer")
    assert isinstance(bad, UnsupportedImageError)


def test_models_are_listed(client, tiny_bundle):
    assert client.models() == [demur.load(tiny_bundle).info]


@pytest.mark.parametrize(
    ("model", "image", "options", "kind", "code"),
    [
        ("no?such", RED, {}, UnknownModelError, "unknown_model"),
        ("tiny", RED[:60], {}, demur.ImageError, "bad_image"),
        ("tiny", "absent.png", {}, demur.ImageError, "bad_image"),
        ("tiny", Image.fromarray(tiny.RED), {}, demur.ImageError, "bad_image"),
        ("tiny", RED, {"risk": 0.0001}, demur.RiskError, "risk_not_certified"),
        ("tiny", RED, {"version": "old"}, demur.UsageError, "version_mismatch"),
        ("tiny", RED, {"fields": "label"}, demur.UsageError, "invalid_request"),
        ("tiny", RED, {"id": "a\nb"}, demur.UsageError, "invalid_request"),
    ],
    ids=range(8),
)
def test_errors_are_typed_and_keep_their_code(client, model, image, options, kind, code):
    with pytest.raises(kind) as caught:
        client.predict(model, image, **options)
    assert pickle.loads(pickle.dumps(caught.value)).code == code


def test_the_key_is_sent(tiny_bundle):
    with serve(tiny_bundle, "--api-keys", "sesame") as locked:
        with demur.Client(locked.url, api_key="sesame\n") as client:
            assert client.predict("tiny", RED).label == "red"
        with demur.Client(locked.url) as client, pytest.raises(demur.UsageError, match="key"):
            client.predict("tiny", RED)


def test_fields_that_a_newer_server_adds_are_kept(server):
    listing = server.http.get("/v1/models").json()
    listing["models"][0]["preprocessing"]["gamma"] = 2.2
    with scripted((200, json.dumps(listing).encode(), {})) as (url, _), demur.Client(url) as c:
        assert c.models()[0].preprocessing.gamma == 2.2


def test_passing_faults_are_retried_with_one_id_and_after_the_pause_asked_for(connect, server):
    answer = 200, server.predict(RED).content, {}
    busy = problem(503, "overloaded", {"Retry-After": "1"})
    with scripted(busy, None, (502, b"Bad Gateway", {}), answer) as (url, seen), connect(url) as c:
        assert c.predict("tiny", RED).label == "red"
    times, ids, bodies = zip(*seen, strict=True)
    assert (len(times), len(set(ids)), set(bodies)) == (4, 1, {RED})
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("reply", "kind", "attempts"),
    [
        (problem(503, "shutting_down"), demur.OverloadedError, 2),
        ((503, b"full", {}), demur.OverloadedError, 2),
        (None, demur.UnreachableError, 2),
        (problem(500, "inference_failed"), demur.ModelError, 1),
        (problem(418, "from_a_newer_server"), demur.UsageError, 1),
        ((200, b"<html>", {}), demur.UnreachableError, 1),
    ],
)
def test_retries_are_bounded_and_only_for_passing_faults(connect, reply, kind, attempts):
    with (
        scripted(*[reply] * 5) as (url, seen),
        connect(url, retries=1) as client,
        pytest.raises(kind),
    ):
        client.predict("tiny", RED)
    assert len(seen) == attempts


def test_a_closed_port_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with (
            connect(f"http://{address}", retries=0) as client,
            pytest.raises(demur.UnreachableError, match=address),
        ):
            client.models()


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://127.0.0.1:port"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(demur.UsageError, match="URL"):
        demur.Client(url)
