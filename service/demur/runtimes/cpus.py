"""How many CPUs this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the CPUs, honouring affinity and a container's quota, which `os.cpu_count` ignores."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(int, b" ".join((cgroup / n).read_bytes() for n in names).split())
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus
