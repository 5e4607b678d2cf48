"""Seeded fuzzing of what the server parses itself.

However a valid input arrives, it reads the same. A damaged one is the sender's fault, never a 500.
"""

import asyncio
import base64
import gzip
import json
import math
import re
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import array

from demur.monitoring.log_reader import read_logs
from demur.schema.errors import DatasetError, ImageError, UsageError
from demur.server.core.limits import Limits
from demur.server.errors import UnauthorizedError
from demur.server.http.api_keys import ApiKeys
from demur.server.http.forms import read_files, read_image
from demur.server.http.predict import parse_options
from demur.server.http.request import IncomingRequest
from demur.server.http.tensors import read_request
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings
from support import tiny, wire

RED = tiny.encode(tiny.RED)
LIMITS = Limits(Settings(max_body_bytes=10_000), MetricStore())
FORM_TYPE = b"multipart/form-data; boundary=edge"
TOKENS = [
    *(b"\r\n", b"\n", b"\r\n\r\n", b"--", b"\r\n--edg", b"\0", b"\xff", b"%", b"%ff", b" ", b"\\"),
    *(b'"', b";", b":", b",", b"=", b"&", b"*", b"[", b"{", b"}", b"null", b"[[]]", b"\\ud800"),
    *(b"-1", b"0", b"1e999", b"nan", b"9" * 5000, b"*=utf-7''+", b"*0*=x''%", b"[" * 2000),
]
pieces = st.sampled_from(TOKENS) | st.binary(max_size=4)
files = st.lists(
    st.lists(pieces, max_size=3).map(lambda p: b"".join(p)[:99]), min_size=1, max_size=3
)
cuts = st.lists(st.integers(0, 400), max_size=5).map(sorted)
many = settings(max_examples=100)


@st.composite
def damaged(draw, *valid):
    data = draw(st.sampled_from(valid))
    rng = draw(st.randoms(use_true_random=False))
    for piece in draw(st.lists(pieces, min_size=1, max_size=3)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + piece + data[at + rng.choice([0, 0, 1, 4, len(data)]) :]
    return data


def split(data, cuts):
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def read(reader, headers, chunks):
    async def receive():
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    async def run():
        with IncomingRequest(LIMITS, {"headers": [*headers.items()]}, receive) as request:
            return await reader(request)

    return asyncio.run(run())


def three_files(request):
    return read_files(request, field="files", limit=3)


def form(contents):
    headers = {"Content-Type": FORM_TYPE}
    parts = [("files", each) for each in contents]
    return httpx.Request("POST", "http://test", files=parts, headers=headers).read()


@given(files, cuts, st.booleans())
def test_a_form_gives_its_files_however_it_is_cut_up(contents, cuts, is_compressed):
    body, headers = form(contents), {b"content-type": FORM_TYPE}
    if is_compressed:
        body, headers[b"content-encoding"] = gzip.compress(body), b"gzip"
    assert read(three_files, headers, split(body, cuts)) == contents


@many
@given(damaged(form([b"one", b"two"])), st.just(FORM_TYPE) | damaged(FORM_TYPE), cuts)
def test_a_damaged_form_reads_the_same_whole_or_in_pieces(body, kind, cuts):
    def outcome(chunks):
        with suppress(UsageError):
            return read(three_files, {b"content-type": kind}, chunks)

    assert outcome([body]) == outcome(split(body, cuts))


@many
@given(cuts)
def test_the_members_of_a_gzip_body_are_joined_however_it_arrives(cuts):
    body = gzip.compress(RED[:30], mtime=0) + gzip.compress(RED[30:], mtime=0)
    assert read(read_image, {b"content-encoding": b"gzip"}, split(body, cuts)) == RED


@given(damaged(gzip.compress(RED, mtime=0)), cuts)
def test_a_damaged_gzip_body_is_refused_or_whole(body, cuts):
    with suppress(UsageError):
        assert read(read_image, {b"content-encoding": b"gzip"}, split(body, cuts)) == RED


@many
@given(
    st.sampled_from([b"x-request-id", b"x-deadline-ms", b"content-encoding", b"content-type"]),
    damaged(b"50", b"gzip, br", b"image/png", FORM_TYPE),
    damaged(RED, b'{"image": 1}', b"file=a"),
)
def test_any_header_and_body_is_refused_or_read_unchanged(name, value, body):
    with suppress(UsageError, ImageError):
        assert read(read_image, {name: value}, [body]) == body


@many
@given(damaged(b"risk=0.05&fields=label,decision&frame=2", b"channels=bgr&source=a&version=1"))
def test_a_damaged_query_is_refused_or_in_range(query):
    with suppress(UsageError):
        options = parse_options(query)
        assert options.risk is None or 0 < options.risk < 1
        assert options.frame is None or 0 <= options.frame <= 1_000_000


@given(damaged(b"Bearer sesame", b"Basic " + base64.b64encode(b"me:sesame")))
def test_no_damage_turns_one_key_into_another(header):
    with pytest.raises(UnauthorizedError):
        ApiKeys(["another"]).check({"path": "/v2", "headers": [(b"authorization", header)]})


def tensor_body(*, binary):
    image = triton.InferInput("image", [2], "BYTES")
    image.set_data_from_numpy(array([b"b25l", b"dHdv"], object), binary_data=binary)
    outputs = [triton.InferRequestedOutput("label")]
    return triton.InferenceServerClient.generate_request_body(
        [image], outputs, request_id="r", parameters={"risk": 0.1}
    )


BINARY, JSON_LENGTH = tensor_body(binary=True)


@many
@given(
    damaged(BINARY, tensor_body(binary=False)[0]),
    st.none() | st.just(b"%d" % JSON_LENGTH) | damaged(b"%d" % JSON_LENGTH),
)
def test_a_damaged_tensor_is_refused_or_has_the_files_that_it_declares(body, length):
    headers = {b"inference-header-content-length": length} if length else {}
    with suppress(UsageError):
        request, found = read_request(body, headers, limit=4)
        assert len(found) == (request.inputs[0].shape[0] if request.inputs else 1)


ODD = [
    None,
    True,
    0,
    -1,
    1,
    0.1,
    2**70,
    math.nan,
    "",
    "label",
    "\ud800",
    "é\r\n",
    [],
    [1],
    [[""]],
    {},
]
json_values = st.sampled_from(ODD) | st.lists(st.sampled_from(ODD), min_size=1, max_size=2)
PARAMETERS = ["risk", "fields", "frame", "source", "binary_data_output", "binary_data_size"]


@many
@given(
    st.sampled_from(["", "inputs", "outputs"]),
    st.sampled_from(["id", "name", "shape", "data", "parameters"]),
    json_values | st.dictionaries(st.sampled_from(PARAMETERS), json_values, max_size=2),
)
def test_any_json_in_any_field_of_an_inference_request(server, part, field, value):
    data = [base64.b64encode(RED).decode()]
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": data}
    request = {"inputs": [image], "outputs": [{"name": "label"}]}
    (request[part][0] if part else request)[field] = value
    reply = server.http.post("/v2/models/tiny/infer", content=json.dumps(request))
    assert b"red" in reply.content if reply.is_success else reply.is_client_error


UPGRADE = "Connection: Upgrade\r\nUpgrade: h2c\r\n"
REQUESTS = [
    wire.post(RED),
    wire.post(RED, headers=UPGRADE),
    wire.post(RED, headers="Expect: 100-continue\r\nX-Request-ID: a\r\n"),
    wire.head(None, headers=UPGRADE) + wire.chunk(RED) + wire.chunk(b""),
    b"GET /v1/models/tiny HTTP/1.1\r\nHost: test\r\nX-Request-ID: a\r\n\r\n",
]


def statuses(server, chunks):
    with server.connect() as connection, connection.makefile("rb") as replies:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for each in chunks:
            connection.sendall(each)
        connection.shutdown(socket.SHUT_WR)
        found = re.findall(rb"HTTP/1.1 ([2-5]\d\d) ", replies.read())
    return [*map(int, found)]


@given(st.lists(st.sampled_from(REQUESTS), min_size=1, max_size=3), cuts)
def test_requests_in_a_row_are_each_answered_however_they_are_cut_up(server, requests, cuts):
    assert statuses(server, split(b"".join(requests), cuts)) == [200] * len(requests)


@many
@given(damaged(*REQUESTS), cuts)
def test_damaged_http_never_fails_the_server(server, request_bytes, cuts):
    logged = len(server.output())
    with suppress(ConnectionError):
        assert max(statuses(server, split(request_bytes, cuts)), default=0) < 500
    assert "Traceback" not in server.output()[logged:]


@pytest.mark.parametrize("headers", ["", UPGRADE])
def test_connect_is_refused(server, headers):
    assert statuses(server, [f"CONNECT test:443 HTTP/1.1\r\n{headers}\r\n".encode()]) == [400]


LOG = (Path(__file__).parents[1] / "fixtures" / "decision_log_v1.jsonl").read_bytes()


@given(damaged(LOG.splitlines(keepends=True)[0]))
def test_no_line_of_a_damaged_log_is_passed_over_in_silence(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "damaged.jsonl").write_bytes(text)
    with suppress(DatasetError):
        records = [*read_logs([file], warn=(warnings := []).append)]
        assert len(records + warnings) == sum(bool(line.strip()) for line in text.split(b"\n"))
