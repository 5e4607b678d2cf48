"""Synthetic images with stored outputs, to check that a runtime computes the certified graph."""

import numpy as np

from demur.schema.arrays import Outputs, Pixels

TOLERANCE = 1e-3
UNROUNDED = "unrounded"
"""An output of values that an int8 graph goes on to round. A last bit can change an answer."""


def probe_pixels(height: int, width: int | None = None) -> Pixels:
    """Three block patterns, coarse to fine, which compress to a few kilobytes."""
    rng = np.random.default_rng(0)
    patterns = []
    for blocks in (2, 5, 13):
        rows, columns = (np.arange(side) * blocks // side for side in (height, width or height))
        colours = rng.integers(40, 240, (blocks, blocks, 3), dtype=np.uint8)
        patterns.append(colours[rows][:, columns])
    return np.ascontiguousarray(patterns)


def disagreement(found: Outputs, expected: Outputs) -> str | None:
    """Describe the first output that differs, if any.

    Logits must agree within 1e-3. Distances and evidence can be huge, so they get a part in
    a thousand on top. `UNROUNDED` must agree exactly.
    """
    for name, wanted in expected.items():
        if name not in found or found[name].shape != wanted.shape:
            return f"output {name!r} is missing or has another shape"
        relative = 1e-5 if "logit" in name else TOLERANCE
        limits = (0, 0) if name == UNROUNDED else (relative, TOLERANCE)
        if not np.allclose(found[name], wanted, *limits):
            return f"output {name!r} is off by {np.abs(found[name] - wanted).max():.3g}"
    return None
