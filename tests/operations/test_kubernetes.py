import sys

import pytest
import yaml

from demur.server.settings import Settings
from support.programs import run
from support.server import serve


@pytest.fixture(scope="module")
def manifests():
    return run("kustomize", "build", "docker/kubernetes")


def test_the_manifests_pass_strict_validation(manifests, tmp_path):
    (file := tmp_path / "all.yaml").write_text(manifests)
    output = run(sys.executable, "-m", "kubernetes_validate", "--strict", file)
    assert output.count(" passed ") == len([*yaml.safe_load_all(manifests)]) == 5


def test_the_pods_variables_and_probes_are_the_servers_own(manifests, tiny_bundle):
    (deployment,) = (m for m in yaml.safe_load_all(manifests) if m["kind"] == "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]}
    stopping = int(variables["DEMUR_DRAIN_TIME"]) + int(variables["DEMUR_SHUTDOWN_TIMEOUT"])
    assert stopping < pod["terminationGracePeriodSeconds"]
    pixels_and_uploads = int(variables["DEMUR_MAX_DECODE_BYTES"]) + 2 * Settings.max_bytes_in_flight
    assert (
        pixels_and_uploads + (512 << 20)
        <= int(container["resources"]["limits"]["memory"][:-2]) << 30
    )
    with serve(env=variables | {"DEMUR_MODELS": str(tiny_bundle)}) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            server.http.get(container[probe]["httpGet"]["path"]).raise_for_status()
