"""Bounded load from wrk."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.serving import content_type


def wrk(url: str, bodies: Sequence[Path], *, connections: int, seconds: int) -> dict[str, float]:
    script = Path(__file__).with_name("post.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url, "--"]
    kind = content_type(bodies[0].read_bytes())
    done = subprocess.run([*command, kind, *bodies], capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
