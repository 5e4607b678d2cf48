"""Bounded load from wrk."""

import json
import secrets
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.serving import content_type


def wrk(
    url: str, bodies: Sequence[Path], *, connections: int, seconds: int, distinct: bool = False
) -> dict[str, float]:
    """With `distinct`, each body ends in bytes of its own, which decoders ignore."""
    script = Path(__file__).with_name("post.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url, "--"]
    kind = content_type(bodies[0].read_bytes())
    tag = secrets.token_hex(8) if distinct else "-"
    done = subprocess.run(
        [*command, kind, tag, *bodies], capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])
