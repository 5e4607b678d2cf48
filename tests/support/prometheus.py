"""A real Prometheus on loopback, with the shipped configuration and rules."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from support.programs import ROOT, require
from support.server import wait_until

PROMETHEUS = ROOT / "docker/prometheus"


def _write_config(folder, server):
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    shutil.copy(PROMETHEUS / "rules.yml", folder)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))


@contextmanager
def scraping(server):
    """Yield a function that gives the rows of a query, once the first scrape is in."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [require("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def ask(expression):
        with suppress(httpx.ConnectError):
            reply = http.post("/api/v1/query", data={"query": expression})
            if reply.status_code != 503:  # Still starting.
                assert reply.is_success, reply.text
                return reply.json()["data"]["result"]
        return []

    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):
        _write_config(Path(folder), server)
        with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
            try:
                wait_until(lambda: ask("up == 1"))
                yield ask
            finally:
                process.kill()
