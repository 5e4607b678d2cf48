"""Serves a bundle on Ray, kills a replica under load, and writes down what happened.

Ray listens on every interface and looks for cloud metadata, so this runs only in a network
namespace that has loopback alone. tests/operations/test_ray.py makes one.
"""

import json
import logging
import os
import signal
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

import demur
from demur.server.ray_serve import application
from support import tiny
from support.server import wait_until

PORT = 8000
URL = f"http://127.0.0.1:{PORT}"
IMAGE = tiny.encode(tiny.RED)


def start(home, bundle):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a namespace of its own"
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # With it, Ray asks for no metadata.
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=f"{URL}/usage",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Makes the node's address 127.0.0.1.
    )
    import ray
    from ray import serve
    from ray.dashboard.utils import DashboardAgentModule, get_all_modules

    # Ray gives its agent 15 s to start, which is too little to compile these modules as well.
    get_all_modules(DashboardAgentModule)
    ray.init(address="local", include_dashboard=False, num_cpus=2, object_store_memory=100 << 20)
    serve.start(http_options={"host": "127.0.0.1", "port": PORT})
    serve.run(application({"models": bundle, "decision_log": str(home / "decisions.jsonl")}))


def replicas():
    from ray.serve.context import _get_global_client

    (app,) = _get_global_client().get_serve_details()["applications"].values()
    return {r["pid"] for r in app["deployments"]["demur"]["replicas"] if r["state"] == "RUNNING"}


def scrape(http):
    totals = Counter()
    for family in text_string_to_metric_families(http.get("/metrics").raise_for_status().text):
        for sample in family.samples:
            totals[sample.name] += sample.value
    return totals


def settled_count(http):
    """A scrape is at most one report, which is a second, behind each other replica."""
    counts = []

    def is_still():
        counts.append(scrape(http)["demur_decisions_total"])
        return len(counts) >= 60 and len(set(counts[-60:])) == 1

    wait_until(is_still)
    assert counts == sorted(counts), "a counter fell"
    return counts[-1]


def observe(client, http, pool):
    retries = BufferingHandler(capacity=10**6)
    logging.getLogger("demur").addHandler(retries)
    logging.getLogger("demur").setLevel(logging.INFO)

    first = replicas()
    victim = min(first)

    def predict(id):
        if id == "storm-100":
            os.kill(victim, signal.SIGKILL)
        answer = client.predict("tiny", IMAGE, id=id)
        return [answer.id, answer.label]

    def send(phase, count):
        return [*pool.map(predict, (f"{phase}-{n}" for n in range(count)))]

    seen = {"calm": len(send("calm", 200))}
    seen |= {"counted_calm": settled_count(http), "workers": scrape(http)["demur_workers"]}

    seen["answered"] = send("storm", 400)
    wait_until(lambda: len(replicas() - {victim}) == 2, timeout=120)
    seen |= {"counted_storm": settled_count(http), "retries": len(retries.buffer)}

    seen["after"] = len(send("after", 200))
    seen["counted_after"] = settled_count(http)
    return seen | {"starts": scrape(http)["demur_worker_starts_total"], "replicas": len(first)}


if __name__ == "__main__":
    home = Path(sys.argv[1])
    start(home, sys.argv[2])
    with (
        demur.Client(URL) as client,
        httpx.Client(base_url=URL, timeout=60) as http,
        ThreadPoolExecutor(16) as pool,
    ):
        (home / "seen.json").write_text(json.dumps(observe(client, http, pool)))
    os._exit(0)  # The end of the process namespace stops Ray, and sooner than Ray would.
