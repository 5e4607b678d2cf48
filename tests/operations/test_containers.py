"""What can be checked of the images and of Compose with no container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from support import tiny
from support.programs import ROOT, run
from support.server import environment, wait_until

PRODUCTION = ("-f", "docker-compose.yml", "-f", "docker/compose.production.yml")


def stages():
    """Each stage's (instruction, argument) pairs, beginning with those that it inherits."""
    found, current = {}, []
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
    for word, argument in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if word == "FROM":
            base, _, name = argument.split()
            current = found[name] = list(found.get(base, []))
        else:
            current.append((word, argument))
    return found


def arguments(stage, instruction):
    return [argument for word, argument in stages()[stage] if word == instruction]


def services(*files, **variables):
    command = [*files, "--profile", "*", "config", "--format", "json"]
    return json.loads(run("docker-compose", *command, env=os.environ | variables))["services"]


def test_compose_binds_to_loopback_and_names_only_what_exists():
    for service in services().values():
        assert service["read_only"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
        if build := service.get("build"):
            assert Path(build["context"], build["dockerfile"]) == ROOT / "docker/Dockerfile"
            assert build["target"] in stages()
        else:
            assert re.search(r":v?\d+\.\d+\.\d+$|^postgres:\d+\.\d+$", service["image"])


def test_the_review_profile_has_no_default_secret_and_keeps_its_database_inside(demur, monkeypatch):
    configured = services(REVIEW_KEYS="", POSTGRES_PASSWORD="")
    server, database = configured["demur-review"], configured["postgres"]
    assert (database["environment"]["POSTGRES_PASSWORD"], database.get("ports")) == ("", None)
    assert {*database["networks"]} == {*server["networks"]} - {"default"}
    for name, value in server["environment"].items():
        monkeypatch.setenv(name, value)
    refused = demur("serve")
    assert (refused.code, "DEMUR_REVIEW_KEYS) is set but empty" in refused.err) == (2, True)


def test_production_compose_needs_its_own_models(tmp_path):
    configured = services(*PRODUCTION, MODELS_DIR=str(tmp_path))
    for name in ("demur", "demur-gpu", "demur-review"):
        (volume,) = configured[name]["volumes"]
        assert volume["source"] == str(tmp_path)
        assert configured[name]["environment"]["DEMUR_MODELS"] == volume["target"]
    with pytest.raises(AssertionError, match="Set MODELS_DIR"):
        services(*PRODUCTION, MODELS_DIR="")


@pytest.mark.parametrize("target", ["cpu", "gpu", "train"])
def test_each_image_is_not_root_and_copies_from_a_stage_that_exists(target):
    assert arguments(target, "USER") == ["10001:10001"]
    (copy,) = arguments(target, "COPY")
    assert re.match(r"--from=(\S+)", copy)[1] in stages()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The build stage's own commands, run in an empty folder. Returns the image's environment."""
    root = tmp_path_factory.mktemp("image")
    (source := root / "src").mkdir()
    let_in = (ROOT / ".dockerignore").read_text().split()
    for copy in arguments("build", "COPY"):
        *paths, destination = copy.split()
        for path in paths:
            assert f"!{path}" in let_in
            place = shutil.copytree if (ROOT / path).is_dir() else shutil.copy
            place(ROOT / path, source / destination)
    subprocess.run([sys.executable, "-m", "venv", root / "base"], check=True)
    # The machine's settings for its package index stay, and so does uv's cache.
    building = environment({"PATH": f"{root}/base/bin:{os.defpath}", "VIRTUAL_ENV": ""})
    for command in arguments("build", "RUN"):
        run("sh", "-c", command.replace("/opt", f"{root}/opt"), cwd=source, env=building)
    shutil.rmtree(source)
    text = " ".join(arguments("cpu", "ENV")).replace("/opt", f"{root}/opt")
    variables = dict(pair.split("=", 1) for pair in text.replace("$PATH", os.defpath).split())
    return variables | {"DEMUR_HOST": "127.0.0.1", "DEMUR_PORT": "0"}


def start_command():
    return [
        *json.loads(arguments("cpu", "ENTRYPOINT")[-1]),
        *json.loads(arguments("cpu", "CMD")[-1]),
    ]


@pytest.mark.slow
def test_the_cpu_image_installs_only_pinned_packages_and_no_torch(image):
    installed = Path(image["PATH"].split(":")[0]).parent.glob("lib/*/site-packages/*.dist-info")
    pins = {folder.stem.replace("-", "==").replace("_", "-").lower() for folder in installed}
    unpinned = pins - set((ROOT / "docker/constraints.txt").read_text().split())
    names = [pin.partition("==")[0] for pin in unpinned]
    assert names == ["demur"], "run the command at the top of docker/constraints.txt"
    assert not any(pin.startswith("torch") for pin in pins)


@pytest.mark.slow
def test_all_that_the_gpu_image_adds_is_pinned():
    options = "-c docker/constraints.txt --no-annotate --no-header --python-platform linux"
    added = run(sys.executable, "-m", "uv", "pip", "compile", "docker/gpu.txt", *options.split())
    assert "nvidia-" in added
    assert set(added.split()) <= set((ROOT / "docker/constraints.txt").read_text().split())


@pytest.mark.slow
def test_the_cpu_image_will_not_start_without_named_models(image):
    done = subprocess.run(start_command(), env=image, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "No model is named" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_cpu_image_serves_and_stops_and_writes_no_file(image, tiny_bundle, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    variables = image | {"DEMUR_MODELS": str(tiny_bundle), "HOME": str(empty), "TMPDIR": str(empty)}
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen(start_command(), env=variables, cwd=empty, stdout=output) as process,
    ):
        try:
            url, port = wait_until(
                lambda: re.search(r"(http:\S+:(\d+)) ", log.read_text())
            ).groups()
            check = json.loads(arguments("cpu", "HEALTHCHECK")[-1].partition(" CMD ")[2])
            variables["DEMUR_PORT"] = port
            assert subprocess.run(check, env=variables).returncode == 0
            route = f"{url}/v1/models/tiny/predict"
            answer = httpx.post(route, content=tiny.encode(tiny.RED), timeout=60, trust_env=False)
            assert answer.json()["label"] == "red"
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert subprocess.run(check, env=variables, capture_output=True).returncode == 1
    assert not list(empty.iterdir())
