"""The NVIDIA GPUs that the driver reports, and whether the CUDA 13 wheels can use them."""

import subprocess
from typing import NamedTuple

_OLDEST_DRIVER = 580
_TURING = 7.5
_QUERY = "--query-gpu=name,driver_version,compute_cap"


class Gpu(NamedTuple):
    name: str
    driver: str
    capability: float

    def shortfall(self) -> str | None:
        """Why the GPU wheels of ONNX Runtime and torch cannot run on it, if they cannot."""
        if self.capability < _TURING:
            return (
                f"The {self.name} has compute capability {self.capability}, and CUDA 13 needs "
                f"{_TURING} (Turing) or newer. Use another GPU, or --device cpu."
            )
        if int(self.driver.partition(".")[0]) < _OLDEST_DRIVER:
            return (
                f"The NVIDIA driver is {self.driver}, and CUDA 13 needs {_OLDEST_DRIVER} or newer. "
                "Update it, or use --device cpu."
            )
        return None


def find_gpus() -> list[Gpu]:
    """Empty where no driver answers."""
    command = ["nvidia-smi", _QUERY, "--format=csv,noheader"]
    try:
        reply = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        rows = (line.rsplit(", ", 2) for line in reply.stdout.splitlines())
        return [Gpu(name, driver, float(capability)) for name, driver, capability in rows]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def cuda_advice(otherwise: str) -> str:
    """What to do when CUDA has failed. No other fix helps while the card or driver is too old."""
    return next(filter(None, (gpu.shortfall() for gpu in find_gpus())), otherwise)
