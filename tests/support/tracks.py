"""Tracks of frames for the tiny model, and copies of it with strata or for series."""

from dataclasses import replace

import numpy as np

from demur.certify.recalibration import recalibrate
from demur.datasets import Example, with_other
from demur.datasets.loading import load_images
from demur.workflows.policy import for_data
from support import tiny

FRAMES = 4
SITES = ("north", "=south <b>", "tiny clinic")
"""The first is sharp and the second noisy. The third has 20 tracks, too few to certify."""


def examples(tracks, *, seed, frames=FRAMES):
    """The frames of a track share part of their noise. Each track is at one of `SITES`."""
    rng, found = np.random.default_rng(seed), []
    for track in range(tracks):
        site = 2 if track < 20 else track % 2
        noise = rng.normal(0, 8, 3) + rng.normal(0, 28 if site else 15, (frames, 1, 1, 3))
        pixels = tiny.CENTRES[track % 3] + noise + rng.normal(0, 4, (frames, 16, 16, 3))
        found += [
            Example(
                name=f"{seed}-{track}-{number}.png",
                image=frame,
                label=tiny.CLASSES[track % 3],
                group=f"{seed}-{track}",
                values={"site": SITES[site]},
            )
            for number, frame in enumerate(pixels.clip(0, 254).astype(np.uint8))
        ]
    return found


def write_table(folder, listed):
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["path,label,group,site"]
    for each in listed:
        (folder / each.name).write_bytes(tiny.encode(each.image))
        lines.append(f"{each.name},{each.label},{each.group},{each.values['site']}")
    (folder / "tracks.csv").write_text("\n".join(lines))
    return folder / "tracks.csv"


def as_other(listed, every):
    """Label every so many images `other`. They still look like a class."""
    return [
        each if row % every else replace(each, label="other") for row, each in enumerate(listed)
    ]


def certified(bundle, listed, **changes):
    """`bundle`, calibrated on `listed` with these changes to its policy."""
    policy = for_data(tiny.POLICY.model_copy(update=changes), listed)
    data = load_images(listed, with_other(tiny.CLASSES), tiny.PREPROCESSING)
    return recalibrate(bundle, data, policy=policy, seed=0)
