"""Remembers what a frozen backbone or a stored graph gave for each picture."""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from demur.datasets.decoding import digest_of
from demur.runtimes import Runtime
from demur.schema.arrays import Outputs, Pixels, Vectors
from demur.schema.errors import ModelError

Reader: TypeAlias = Callable[[Pixels], Vectors]
_LOCK_SECONDS = 60
# Enough for all the images that heads are fitted on.
_BATCHES_IN_MEMORY = 256
# A larger batch is no faster on a CPU, and ONNX Runtime keeps all the memory that it takes.
_BATCH = 8


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "demur"


def in_memory(compute: Reader) -> Reader:
    """For a backbone that no other run will have. It remembers the first batches, each whole."""
    known: dict[bytes, Vectors] = {}

    def read(pixels: Pixels) -> Vectors:
        if (found := known.get(key := digest_of(np.ascontiguousarray(pixels)))) is None:
            found = compute(pixels)
            if len(known) < _BATCHES_IN_MEMORY:
                known[key] = found
        return found

    return read


class Remembered:
    """Runs each picture through `runtime` once, in whichever batches it comes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.device = runtime, runtime.device
        self._known: dict[bytes, Outputs] = {}

    def run(self, pixels: Pixels) -> Outputs:
        keys = [*map(digest_of, np.ascontiguousarray(pixels))]
        new = [row for row, key in enumerate(keys) if key not in self._known]
        for start in range(0, len(new), _BATCH):
            batch = pixels[new[start : start + _BATCH]]
            self.keep(batch, self._runtime.run(batch))
        rows = [self._known[key] for key in keys]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def keep(self, pixels: Pixels, outputs: Outputs) -> None:
        """From now on, give these outputs for these pictures."""
        for row, image in enumerate(np.ascontiguousarray(pixels)):
            self._known[digest_of(image)] = {n: each[row].copy() for n, each in outputs.items()}


@dataclass(frozen=True)
class FeatureCache:
    """One SQLite file a graph, keyed by the pixels.

    No setting is in the key, so none can make an entry stale: other pixels or another graph miss.
    """

    file: Path
    compute: Reader

    @classmethod
    def of(cls, graph: bytes, compute: Reader, folder: Path) -> "FeatureCache":
        return cls(folder / f"features-{hashlib.sha256(graph).hexdigest()[:24]}.db", compute)

    def __call__(self, pixels: Pixels) -> Vectors:
        try:
            # Features say much about an image, so only their owner may read them.
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.file, _LOCK_SECONDS)) as database:
                return self._read(database, np.ascontiguousarray(pixels))
        except (OSError, sqlite3.Error) as error:
            raise ModelError(
                f"Cannot use the feature cache {self.file}: {error}. Make room, delete the file, "
                "or name another folder with --cache."
            ) from error

    def _read(self, database: sqlite3.Connection, pixels: Pixels) -> Vectors:
        database.execute("CREATE TABLE IF NOT EXISTS features (pixels PRIMARY KEY, vector)")
        keys = [digest_of(image) for image in pixels]
        query = f"SELECT * FROM features WHERE pixels IN ({','.join('?' * len(keys))})"
        found = dict(database.execute(query, keys))
        if rows := [row for row, key in enumerate(keys) if key not in found]:
            vectors = self.compute(pixels[rows])
            new = {keys[row]: each.tobytes() for row, each in zip(rows, vectors, strict=True)}
            with database:
                database.executemany("REPLACE INTO features VALUES (?, ?)", new.items())
            found |= new
        return np.stack([np.frombuffer(found[key], np.float32) for key in keys])
