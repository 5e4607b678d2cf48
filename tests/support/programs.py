"""System programs, which `.ci/install-tools` installs."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(name):
    return shutil.which(name) or pytest.skip(f"needs {name}: run .ci/install-tools")


def run(name, *arguments, cwd=ROOT, **options):
    """Return the output of a command that must succeed."""
    command = [require(name), *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def with_small_disk(folder, size):
    """What to put before a command, so that it alone finds `folder` on a disk of this size."""
    if subprocess.run([require("unshare"), "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    mount = f'mkdir -p "$0" && mount -t tmpfs -o size={size} small "$0"'
    as_a_user = 'exec unshare --map-user=1 --map-group=1 "$@"'
    return ["unshare", "-rm", "sh", "-c", f"{mount} && {as_a_user}", str(folder)]
