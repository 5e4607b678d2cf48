"""What ordinary clients, proxies and health checkers send is served, or told why not."""

import base64
import gzip
import json
import zlib
from urllib.parse import urlencode, urljoin

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from demur.server.app import create_app
from demur.server.settings import Settings
from support import pictures, tiny, wire

RED = tiny.encode(tiny.RED)
JPEG = tiny.encode(tiny.RED, "JPEG")
TEXT = base64.b64encode(RED).decode()
FORM = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n' + RED.replace(b"%", b"%%")
FORM += b"\r\n--b--\r\n"
ZIPPED = gzip.compress(RED)


@pytest.mark.parametrize(
    ("coding", "encode"),
    [
        *((name, gzip.compress) for name in ("gzip", "GZip", "x-gzip", "identity, gzip")),
        ("gzip", lambda body: b"".join(map(gzip.compress, (body[:9], b"", body[9:])))),
        ("deflate", zlib.compress),
        *((name, bytes) for name in ("identity", "UTF-8", "binary")),
    ],
)
def test_a_compressed_body_gets_the_answer_of_a_plain_one(server, coding, encode):
    headers = {"Content-Encoding": coding, "X-Request-ID": "same"}
    plain = server.predict(RED, headers={"X-Request-ID": "same"}).json()
    assert server.predict(encode(RED), headers=headers).json() == plain
    headers["Content-Type"] = "multipart/form-data; boundary=b"
    assert server.predict(encode(FORM % b"file"), headers=headers).json() == plain
    batch = server.http.post(
        f"{wire.PREDICT}/batch", content=encode(FORM % b"files"), headers=headers
    )
    assert batch.json() == {"results": [plain | {"id": "same-0"}]}


@pytest.mark.parametrize(
    ("coding", "body", "status"),
    [
        *((name, RED, 415) for name in ("br", "zstd", "gzip, gzip")),
        *(("gzip", body, 400) for body in (RED, ZIPPED[:-1], ZIPPED + b"?", ZIPPED + ZIPPED[:9])),
        ("gzip", ZIPPED + gzip.compress(b"") * 10_000, 400),
        ("deflate", zlib.compress(RED) * 2, 400),
    ],
    ids=["br", "zstd", "twice", "plain", "cut", "trailer", "cut member", "endless", "two streams"],
)
def test_a_body_that_cannot_be_inflated_is_refused_by_its_encoding(server, coding, body, status):
    problem = server.predict(body, headers={"Content-Encoding": coding}).json()
    assert (problem["status"], coding in problem["detail"]) == (status, True)


def test_the_body_limit_counts_inflated_bytes(strict):
    def status(size):
        body = gzip.compress(RED.ljust(size, b"\0"))
        return strict.predict(body, headers={"Content-Encoding": "gzip"}).status_code

    assert [status(100_000), status(100_001), status(20_000_000)] == [200, 413, 413]
    assert strict.metric("demur_in_flight_bytes") == 0


MISTAKES = {
    "a data URL in JSON": (json.dumps({"image": f"data:image/png;base64,{TEXT}"}), "base64"),
    "a list": (f"\ufeff\n{json.dumps([TEXT])}", "JSON"),
    "a string": (json.dumps(TEXT), "JSON"),
    "bare base64": (TEXT, "base64"),
    "fields": (urlencode({"file": TEXT}), "URL-encoded"),
    "an address": ("https://example.invalid/cell.png", "fetches nothing"),
    "a form under another type": (FORM % b"file", "multipart/form-data"),
    "read as UTF-8": (JPEG.decode(errors="replace"), "as text"),
    "read as Latin-1": (RED.decode("latin-1"), "as text"),
    "curl -d": (RED.replace(b"\r", b"").replace(b"\n", b""), "--data-binary"),
}


@pytest.mark.parametrize(("body", "words"), MISTAKES.values(), ids=MISTAKES)
def test_what_is_sent_in_place_of_an_image_is_named(server, body, words):
    problem = server.predict(body).json()
    assert (problem["code"], words in problem["detail"]) == ("unsupported_image", True), problem


def test_a_dicom_file_may_begin_like_any_of_those(server):
    file = b'{"site": 3}'.ljust(128) + pictures.dicom(tiny.RED, "RGB")[128:]
    assert server.predict(file).json()["label"] == "red"


@pytest.mark.parametrize(
    "path", ["/", "/healthz", "/readyz", "/v1/models", "/v2/health/ready", "/docs", "/nowhere"]
)
def test_head_is_get_without_the_body(server, path):
    head, get = server.http.head(path), server.http.get(path)  # On one connection.
    assert (head.status_code, head.content) == (get.status_code, b"")
    assert int(head.headers["Content-Length"]) == len(get.content)


@pytest.mark.parametrize("form", ["{}/", "/{}"])
def test_a_spare_slash_changes_nothing(server, form):
    for path in ("/healthz", "/readyz", "/metrics", "/v1/models", "/v2", "/v2/models/tiny"):
        assert server.http.get(server.url + form.format(path)).status_code == 200
    assert server.http.post(server.url + form.format(wire.PREDICT), content=RED).json()["label"]


@pytest.mark.parametrize("line", ["GET /readyz HTTP/1.0", "GET http://test/readyz?_=1 HTTP/1.1"])
def test_a_balancer_s_bare_check_passes(server, line):
    with server.connect() as connection:
        connection.sendall(f"{line}\r\n\r\n".encode())
        assert wire.reply(connection) == (200, {"status": "ok"})


def test_under_a_mount_the_same_routes_need_a_key(tiny_bundle):
    (site := FastAPI()).mount("/lab", create_app(Settings(models=[tiny_bundle], api_keys=["k"])))
    with TestClient(site) as client:
        for path in ("/lab/", "/lab/readyz", "/lab/readyz/"):
            assert client.head(path).status_code == 200
        for path in ("/lab/metrics/", "/lab//v1/models", "/lab/readyz/x", "/lab/lab/v1/models"):
            assert client.head(path).status_code == 401
        client.headers["X-API-Key"] = "k"
        assert client.post(f"/lab{wire.PREDICT}", content=RED).json()["label"] == "red"
        style = urljoin("/lab/docs", "static-offline-docs/swagger-ui.css")
        assert client.get(style).status_code == 200


def test_no_other_origin_is_allowed_unless_asked_for(server):
    origin = {"Origin": "https://lab.example", "Access-Control-Request-Method": "POST"}
    replies = [
        server.predict(RED, headers=origin),
        server.http.options(wire.PREDICT, headers=origin),
    ]
    assert not any("Access-Control-Allow-Origin" in reply.headers for reply in replies)
