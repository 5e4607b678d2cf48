"""Write Debian's `dataset-fashion-mnist` as an .npz that demur reads: `fashion.py OUT.npz`."""

import gzip
import sys
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "t_shirt trouser pullover dress coat sandal shirt sneaker bag ankle_boot"


def read(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(
        gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes
    )


def write(out: Path) -> None:
    arrays = {"class_names": np.array(CLASSES.split())}
    for part, prefix in (("train", "train"), ("test", "t10k")):
        arrays[f"{part}_images"] = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        arrays[f"{part}_labels"] = read(f"{prefix}-labels-idx1-ubyte.gz", 8)[:, None]
    out.parent.mkdir(parents=True, exist_ok=True)
    np.savez(out, **arrays)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
