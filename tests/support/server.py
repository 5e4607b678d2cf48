"""A real `demur serve` process on a free loopback port.

with serve(tiny_bundle, "--workers", "2") as server:
    server.predict(image_bytes, risk=0.1).json()
    server.metric("demur_decisions_total", action="accept")
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

COMMAND = (sys.executable, "-m", "demur.cli", "serve")


def wait_until(condition, *, timeout=60):
    """Poll, and return the first true value."""
    end = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < end, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


def status_bytes(worker, name):
    text = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+)", text)[1]) << 10


def environment(extra=None):
    # Without cached bytecode, each start takes three times as long.
    dropped = ("DEMUR_", "PYTHONDONTWRITEBYTECODE")
    return {k: v for k, v in os.environ.items() if not k.startswith(dropped)} | (extra or {})


def run_serve(*arguments, env=None):
    """Run a `demur serve` that is expected to fail."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment({"DEMUR_PORT": "0"} | (env or {})),
        capture_output=True,
        text=True,
        timeout=120,
    )


class Server:
    """`http` is an httpx client whose base URL is `url`."""

    def __init__(self, process, log):
        self.process = process
        self._log = log
        started = wait_until(lambda: self._address() or process.poll() is not None)
        assert started is not True, f"demur serve ended with {process.returncode}:\n{self.output()}"
        self.url, self.port = started[1], int(started[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def _address(self):
        return re.search(r"Serving on (https?://\S+:(\d+)) ", self.output())

    def output(self):
        """Standard output and standard error so far."""
        return self._log.read_text()

    def predict(self, image, *, model="tiny", headers=None, **query):
        path = f"/v1/models/{model}/predict"
        return self.http.post(path, content=image, params=query, headers=headers)

    def predict_batch(self, images, *, model="tiny", headers=None, **query):
        path = f"/v1/models/{model}/predict/batch"
        files = [("files", image) for image in images]
        return self.http.post(path, files=files, params=query, headers=headers)

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels. There must be one."""
        found = [s for s in self.samples() if s.name == name and labels.items() <= s.labels.items()]
        assert found, f"no series {name} with {labels}"
        return sum(sample.value for sample in found)

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def kill(self):
        """As a power cut would, workers included."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


@contextmanager
def serve(
    *arguments, env=None, cwd=None, while_starting=lambda process: None, ulimit=None, under=()
):
    """Start `demur serve ARGUMENTS`, wait until it is ready, and kill it afterwards."""
    limited = ("sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh") if ulimit else ()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "output"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*under, *limited, *COMMAND, *map(str, arguments)],
                env=environment({"DEMUR_PORT": "0"} | (env or {})),
                stdout=output,
                stderr=output,
                cwd=cwd,
                start_new_session=True,
            )
        try:
            while_starting(process)
            server = Server(process, log)
            try:
                yield server
            finally:
                server.http.close()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
