"""Builds the `cpu` image with buildah and runs it in a chroot. It pulls no image, and needs root.

Debian's own Python 3.11 stands in for the base image, with every wheel downloaded beforehand.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from support.programs import ROOT, require, run
from support.server import wait_until

OFFLINE = (
    *("PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels", "PIP_BREAK_SYSTEM_PACKAGES=1"),
    *("UV_OFFLINE=1", "UV_FIND_LINKS=/wheels"),
)
ON_LOOPBACK = ("--env", "DEMUR_HOST=127.0.0.1", "--env", "DEMUR_PORT=0")


@pytest.fixture(scope="module")
def buildah(tmp_path_factory, request):
    """The start of a buildah command whose storage is its own."""
    assert os.geteuid() == 0, "debootstrap and chroot need root"
    folder = tmp_path_factory.mktemp("storage")
    places = "--root", folder / "root", "--runroot", folder / "run"
    yield [require("buildah"), "--storage-driver", "vfs", *places]
    if not request.session.testsfailed:
        shutil.rmtree(folder)  # Several gigabytes.


@pytest.fixture(scope="module")
def base(buildah):
    container = run(*buildah, "from", "scratch").strip()
    root = run(*buildah, "mount", container).strip()
    python = "--include=python3,python-is-python3,python3-pip"
    run("debootstrap", "--variant=minbase", python, "bookworm", root)
    for unused in ("usr/share/doc", "usr/share/locale", "var/cache/apt", "var/lib/apt/lists"):
        shutil.rmtree(f"{root}/{unused}", ignore_errors=True)  # Each stage copies the base.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"] + project["build-system"]["requires"]
    wanted += project["project"]["optional-dependencies"]["postgres"]
    wanted += re.findall(r"uv==\S+", (ROOT / "docker/Dockerfile").read_text())
    options = f"--only-binary=:all: --python-version=3.11 --dest={root}/wheels".split()
    run(sys.executable, "-m", "pip", "download", *options, "-c", "docker/constraints.txt", *wanted)
    variables = (*OFFLINE, "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    run(*buildah, "config", *(f"--env={each}" for each in variables), container)
    run(*buildah, "commit", "--rm", container, "localhost/base")
    return "localhost/base"


@pytest.fixture(scope="module")
def container(buildah, base):
    options = "--format docker --pull-never --isolation chroot -f docker/Dockerfile --target cpu"
    run(*buildah, "bud", *options.split(), f"--build-arg=BASE={base}", "-t", "localhost/demur", ".")
    return run(*buildah, "from", "--pull-never", "localhost/demur").strip()


@pytest.fixture(scope="module")
def config(buildah, container):
    return json.loads(run(*buildah, "inspect", container))["Docker"]["config"]


@pytest.fixture
def inside(buildah, container):
    """The command that runs `arguments` as the image's user, with the image's variables."""
    return lambda arguments, *options: [
        *(*buildah, "run", "--isolation", "chroot", *ON_LOOPBACK, *options),
        *(container, "--", *arguments),
    ]


@contextmanager
def started(command, log):
    with log.open("w") as output:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


def test_it_will_not_start_without_named_models(inside, config):
    command = inside(config["Entrypoint"] + config["Cmd"])
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "No model is named" in done.stderr) == (2, True), done.stderr


def test_it_answers_as_its_own_user_passes_its_health_check_and_stops(inside, config, tmp_path):
    models = "--env", "DEMUR_MODELS=/models", f"--volume={ROOT}/models/fashion:/models/shop:ro"
    command, log = inside(config["Entrypoint"] + config["Cmd"], *models), tmp_path / "log"
    with started(command, log) as process:
        wait_until(lambda: "Serving" in log.read_text() or process.poll() is not None, timeout=300)
        address = re.search(r"(http:\S+:(\d+)) ", log.read_text())
        assert address, log.read_text()
        image = (ROOT / "models/samples/sneaker.png").read_bytes()
        route = f"{address[1]}/v1/models/shop/predict"
        answer = httpx.post(route, content=image, timeout=60, trust_env=False)
        assert answer.json()["label"] == "sneaker"

        below = process.children(recursive=True)
        supervisor, worker = (each for each in below if each.cmdline()[0].startswith("/opt/demur"))
        assert {*worker.uids(), *worker.gids(), *supervisor.uids()} == {10001}
        health_check = inside(config["Healthcheck"]["Test"][1:], f"--env=DEMUR_PORT={address[2]}")
        run(*health_check)
        supervisor.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
