"""Tables of images for the tiny model, in which each row says what the model will make of it."""

import csv

import numpy as np

from support import tiny

LOOKS = {"red": tiny.RED, "green": tiny.GREEN, "blue": tiny.BLUE, "unclear": tiny.AMBIGUOUS}


def rows(count, label, *, looks=None, **cells):
    """`count` images that are truly `label`. The model withholds those that look `unclear`."""
    return [{"label": label, "looks": looks or label, **cells} for _ in range(count)]


def healthy(count, **cells):
    return [row for label in tiny.CLASSES for row in rows(count, label, **cells)]


def write_table(folder, listed, *, seed=0):
    """Write the images, no two alike, and return their table."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, columns = np.random.default_rng(seed), dict.fromkeys(k for row in listed for k in row)
    with (folder / "site.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, ["path", *columns])
        table.writeheader()
        for place, row in enumerate(listed):
            noise = rng.integers(0, 3, tiny.RED.shape) + row.get("shade", 0)
            (folder / f"{place}.png").write_bytes(
                tiny.encode(LOOKS[row["looks"]] + noise.astype(np.uint8))
            )
            table.writerow({"path": f"{place}.png", **row})
    return folder / "site.csv"
