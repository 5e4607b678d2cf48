"""Clients that idle, half-close, read slowly, or send on after a refusal."""

import asyncio
import json
import select
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, closing

import httpx
import numpy as np
import psutil
import pytest
import uvicorn
from uvicorn.server import ServerState

from demur.bundle.store import write_bundle
from demur.server.http.connection import Connection
from demur.server.http.replies import Reply
from support import enlarger, pictures, tiny, wire
from support.server import serve, wait_until

RED = tiny.encode(tiny.RED)


def is_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


@pytest.fixture(scope="module")
def cramped(tiny_bundle, tmp_path_factory):
    """It may open 256 files, and waits one second for a stalled client."""
    folder = tmp_path_factory.mktemp("cramped")
    write_bundle(enlarger.make_bundle(), folder / "x4")
    flags = "--decision-log", folder / "log", "--read-timeout", 1
    with serve(tiny_bundle, folder / "x4", *flags, ulimit="-n 256") as server:
        yield server


def test_idle_sockets_past_the_file_limit_shut_nobody_out(tiny_bundle, tmp_path):
    with (
        serve(tiny_bundle, "--decision-log", tmp_path / "log", ulimit="-n 256") as server,
        ExitStack() as stack,
    ):
        assert "allows only 128 connections" in server.output()
        established = stack.enter_context(server.connect())
        established.sendall(wire.post(RED))
        assert wire.reply(established)[0] == 200
        idle = [stack.enter_context(server.connect()) for _ in range(300)]
        assert server.http.get("/readyz", timeout=20).status_code == 200  # Idlers have 30 s.
        established.sendall(wire.post(tiny.encode(tiny.RED, "WEBP")))  # Its codec loads now.
        assert wire.reply(established)[1]["label"] == "red"
        assert 128 - 20 < sum(not is_closed(each) for each in idle) < 128


@pytest.mark.slow
def test_the_soft_limit_is_raised_and_silent_tls_clients_make_room(tiny_bundle, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key -out cert"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    flags = "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key", "--max-connections", 50
    with serve(tiny_bundle, *flags, ulimit="-S -n 64") as server, ExitStack() as stack:
        assert server.workers()[0].rlimit(psutil.RLIMIT_NOFILE)[0] == 50 + 128
        for _ in range(200):
            stack.enter_context(server.connect())
        assert httpx.get(f"{server.url}/readyz", verify=False, timeout=20).status_code == 200
        assert server.workers()[0].num_fds() < 100
        assert "Traceback" not in server.output()


@pytest.fixture(scope="module")
def upscale():
    """A request whose reply is several megabytes."""
    noise = np.random.default_rng(0).integers(0, 256, (384, 384, 3), np.uint8)
    return wire.post(pictures.encode(noise), path="/v1/models/x4/upscale")


def narrow(server):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", server.port))
    return connection


@pytest.mark.slow
def test_a_long_reply_goes_to_a_steady_reader_but_not_to_a_stalled_one(cramped, upscale):
    with narrow(cramped) as steady, narrow(cramped) as stalled:
        steady.sendall(upscale)
        steady.shutdown(socket.SHUT_WR)
        received = steady.recv(100)
        size = wait_until(lambda: cramped.metric("demur_in_flight_bytes") > 1e6 and 1e6)
        stalled.sendall(upscale)
        began = time.monotonic()
        while piece := steady.recv(32768):
            received += piece
            if time.monotonic() - began < 2:
                time.sleep(0.06)
        assert time.monotonic() - began > 2  # Twice the time that a stalled client gets.
        assert len(json.loads(received.partition(b"\r\n\r\n")[2])["image"]) > size / 2
        stalled.recv(1)
        wait_until(lambda: cramped.metric("demur_in_flight_bytes") == 0, timeout=20)


@pytest.mark.parametrize("count", [1, 3])
def test_a_client_that_has_finished_sending_gets_its_replies(strict, count):
    slow = b'--b\r\nContent-Disposition: form-data; name="files"\r\n\r\n%b\r\n' % RED * 6
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    request = wire.post(slow + b"--b--", path=f"{wire.PREDICT}/batch", headers=form)
    with strict.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(request * count)
        connection.shutdown(socket.SHUT_WR)
        received = replies.read()
    assert received.startswith(b"HTTP/1.1 200 OK\r\n")
    assert received.count(b"HTTP/1.1 ") == received.count(b"HTTP/1.1 200 OK") == count
    assert received.count(b'"label":"red"') == 6 * count


@pytest.mark.parametrize(("query", "status"), [("", 413), ("?version=old", 409), ("?a=1", 422)])
def test_urllib_reads_a_refusal_that_came_before_its_body_was_sent(strict, query, status):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        opener.open(f"{strict.url}{wire.PREDICT}{query}", bytes(20 << 20))
    with refusal.value as reply:
        assert json.load(reply)["status"] == status


@pytest.mark.parametrize(("then", "limit"), [(b"", 75), (b"GET /half", 30)])
def test_an_idle_connection_is_kept_longer_than_a_stalled_one(then, limit):
    config = uvicorn.Config(Reply(200, b"", []), log_config=None, timeout_keep_alive=75)

    async def is_closed_after(seconds):
        ours, theirs = socket.socketpair()
        with theirs:
            loop, connection = asyncio.get_running_loop(), Connection(config, ServerState(), {})
            theirs.setblocking(False)
            transport, _ = await loop.connect_accepted_socket(lambda: connection, ours)
            theirs.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert (await loop.sock_recv(theirs, 1000)).startswith(b"HTTP/1.1 200")
            if then:
                connection.data_received(then)
            for now in (connection.quiet_since, connection.quiet_since + seconds):
                connection.close_if_stalled(now=now, timeout=30)
            with closing(transport):
                return transport.is_closing()

    assert not asyncio.run(is_closed_after(limit - 1))
    assert asyncio.run(is_closed_after(limit + 1))


def test_a_refused_body_is_not_discarded_for_ever(cramped):
    with cramped.connect() as connection:
        connection.sendall(wire.head(1 << 40, headers="Connection: close\r\n"))
        assert wire.reply(connection)[0] == 413
        with pytest.raises(ConnectionError):
            wait_until(lambda: connection.sendall(bytes(1000)), timeout=20)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (wire.post(RED, headers=f"Cookie: {'a' * 60_000}\r\n"), 200),
        (wire.post(RED, headers=f"Cookie: {'a' * 100_000}\r\n"), 400),
        (wire.post(RED, headers="a: b\r\n" * 15_000), 400),
        (wire.post(RED, headers=f"Cookie: {'a' * 5_000_000}\r\n"), 400),
        (wire.head(None) + wire.chunk(RED) + b"0\r\n" + b"a: b\r\n" * 200_000, 400),
    ],
    ids=["within", "one", "many", "huge", "trailers"],
)
def test_headers_are_limited_however_they_arrive(server, request_, status):
    with server.connect() as connection:
        connection.sendall(request_)
        found, document = wire.reply(connection)
    assert found == status
    assert status == 200 or "headers are over 65,536 bytes" in document["detail"]


def test_stray_bytes_after_a_request_do_not_cost_it_its_reply(server):
    with server.connect() as connection:
        connection.sendall(wire.post(RED) + b"\0 stray")
        assert wire.reply(connection)[1]["label"] == "red"
        assert connection.recv(1) == b""
