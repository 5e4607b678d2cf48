import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from demur import UsageError
from demur.server.ray_serve import application
from support.programs import ROOT, require, run

NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The shell stays as process 1, to reap the replica that is killed.
INSIDE = 'ip link set lo up && env -u PYTHONDONTWRITEBYTECODE "$@"; exit $?'


@pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")
@pytest.mark.slow
def test_two_replicas_add_up_and_a_kill_loses_no_request(tiny_bundle):
    require("ip")
    if subprocess.run([require("unshare"), *NAMESPACES, "true"]).returncode:
        pytest.skip("needs the right to make a network namespace")
    with tempfile.TemporaryDirectory() as home:  # Short, for Ray's socket paths.
        script = [sys.executable, "-m", "support.ray_cluster", home, tiny_bundle]
        command = ["unshare", *NAMESPACES, "sh", "-c", INSIDE, "sh", *script]
        try:
            run(*command, cwd=ROOT / "tests", timeout=400)
        finally:
            for log in Path(home).glob("ray/session_latest/logs/raylet.err"):
                print(log.read_text()[:2000])
        seen = json.loads(Path(home, "seen.json").read_text())
        lines = Path(home, "decisions.jsonl").read_text().splitlines()
    answered = seen.pop("answered")
    logged = [id for line in lines if (id := json.loads(line)["id"]).startswith("storm")]
    print(seen, f"logged {len(logged)}")

    assert (seen["replicas"], seen["workers"], seen["starts"]) == (2, 2, 3)
    assert seen["counted_calm"] == seen["calm"] == 200
    assert answered == [[f"storm-{n}", "red"] for n in range(400)]
    assert set(logged) == {id for id, _ in answered}
    # At worst the kill takes the counts of the 100 requests before it, and of the 16 in flight.
    assert 300 - 16 <= seen["counted_storm"] - seen["counted_calm"] <= len(logged)
    assert seen["counted_after"] - seen["counted_storm"] == seen["after"] == 200


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({}, "No model is named"),
        ({"models": "blood", "api_key": "k"}, "no argument api_key"),
        ({"models": "blood", "api_keys": ""}, "leave the server open"),
    ],
)
def test_wrong_arguments_are_refused_before_anything_starts(args, words):
    with pytest.raises(UsageError, match=words):
        application(args)
