"""Start a server on a free loopback port, and stop it afterwards."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

DEMUR = (sys.executable, "-m", "demur.cli")
_PATIENCE = 120


@dataclass(frozen=True)
class Started:
    url: str
    pid: int
    seconds_to_ready: float

    def signal_all(self, number: int) -> None:
        import psutil  # Only the `dev` extra has it, and `make check-gpu` does without.

        leader = psutil.Process(self.pid)
        for process in (leader, *leader.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


@contextmanager
def started(
    command: Sequence[str | Path],
    *,
    probe: str,
    body: bytes | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Iterator[Started]:
    """`{port}` in the command is filled in. Ready means a 200 from `probe`, sent `body` if any."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    headers = {"Content-Type": content_type(body)} if body else {}
    with (
        httpx.Client(base_url=url, headers=headers, trust_env=False) as client,
        tempfile.TemporaryFile("a+") as log,
    ):
        begun = time.monotonic()
        process = subprocess.Popen(
            [str(part).replace("{port}", str(port)) for part in command],
            env=os.environ | dict(env or {}),
            cwd=cwd,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
        try:
            while not _answers(client, probe, body):
                if process.poll() is not None or time.monotonic() - begun > _PATIENCE:
                    log.seek(0)
                    raise RuntimeError(f"{process.args} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.02)
            yield Started(url, process.pid, time.monotonic() - begun)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def serve_demur(model: str, *flags: str) -> list[str]:
    return [*DEMUR, "serve", model, "--port", "{port}", "--drain-time", "0", *flags]


def content_type(body: bytes) -> str:
    return "application/json" if body.startswith(b"{") else "image/jpeg"


def _answers(client: httpx.Client, path: str, body: bytes | None) -> bool:
    try:
        return client.request("POST" if body else "GET", path, content=body).status_code == 200
    except httpx.TransportError:
        return False
