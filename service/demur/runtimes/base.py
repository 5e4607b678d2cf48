"""What every runtime offers."""

from typing import Protocol

from demur.schema.arrays import Outputs, Pixels

INPUT_NAME = "pixels"


class Runtime(Protocol):
    device: str
    """The device really in use: "cpu" or "cuda"."""

    def run(self, pixels: Pixels) -> Outputs:
        """Run one batch. Safe to call from several threads."""
