"""The decision log: appending from any number of processes."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from demur.inference.task import AnswerDict
from demur.schema.errors import DemurError

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger("demur")
_RECORD_START = b'{"format_version":'
_BLOCK = 1 << 16
KEY_FILE = ".demur-group-key"
_KEY_BYTES = 32


class Entry(NamedTuple):
    answer: AnswerDict
    image_sha256: str
    source: str | None
    series: object = None
    """The verdict after this frame."""
    group: str | None = None
    """As `hashed` gives it."""
    grades: Sequence[str] = ()
    """An audit needs their order to tell an error."""


class DecisionLogError(DemurError):
    code = "decision_log_failed"


class DecisionLog:
    """Writes `DecisionRecord`s. The file is opened for each batch, so renaming it rotates it."""

    def __init__(self, path: Path) -> None:
        if sys.platform == "win32":
            raise DecisionLogError("A decision log needs Linux or macOS. Use WSL or Docker.")
        self._path = path
        self._unwritten = 0
        self._key = b""
        try:
            self._append(b"")
        except OSError as error:
            raise DecisionLogError(
                f"Cannot keep the decision log in {path}: {error.strerror}. Choose another file."
            ) from error

    def write(self, entries: Iterable[Entry]) -> None:
        """Append all the answers or none."""
        time = datetime.now(UTC)
        records = (
            {
                "format_version": 1,
                "id": answer["id"],
                "time": time,
                "image_sha256": digest,
                "model": answer["model"],
                "version": answer["version"],
                "source": source,
                **({"group": group} if group else {}),
                **({"grades": grades} if grades else {}),
                "answer": answer,
                **({"series": series} if series else {}),
            }
            for answer, digest, source, series, group, grades in entries
        )
        lines = b"".join(to_json(record) + b"\n" for record in records)
        try:
            self._append(lines)
        except OSError as error:
            self._unwritten = len(lines)
            logger.error("Cannot write to %s: %s", self._path, error.strerror)
            raise _withheld(error) from error

    def hashed(self, group: str) -> str:
        """The logs in one folder share a key, without which no guess at a group can be checked."""
        try:
            self._key = self._key or _read_key(self._path.with_name(KEY_FILE))
        except OSError as error:
            logger.error("Cannot keep %s beside %s: %s", KEY_FILE, self._path, error.strerror)
            raise _withheld(error) from error
        return blake2b(group.encode(), key=self._key, digest_size=16).hexdigest()

    def check(self) -> None:
        """Raise an OSError if the file cannot be opened, or take what it last failed to take."""
        self._append(_RECORD_START.ljust(self._unwritten) if self._unwritten else b"")
        self._append(b"")  # Drops that trial, as it has no line end.
        self._unwritten = 0

    def _append(self, lines: bytes) -> None:
        file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            end = _drop_torn_line(file)
            try:
                while lines:
                    lines = lines[os.write(file, lines) :]
            except OSError:
                os.ftruncate(file, end)
                raise
        finally:
            os.close(file)


def _withheld(error: OSError) -> DecisionLogError:
    return DecisionLogError(
        f"The answer is withheld, because it could not be logged: {error.strerror}. "
        "Tell the server's operator."
    )


def _read_key(path: Path) -> bytes:
    """The first process to need it makes it. One that is there already may be read-only."""
    with suppress(FileNotFoundError):
        if len(key := path.read_bytes()) == _KEY_BYTES:
            return key
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if len(key := file.read()) != _KEY_BYTES:
            os.pwrite(file.fileno(), key := os.urandom(_KEY_BYTES), 0)
            file.truncate(_KEY_BYTES)
            os.fsync(file)
    return key


def _drop_torn_line(file: int) -> int:
    """Remove a last line that a kill cut short, whose answer was never sent. Return the length."""
    if not _RECORD_START.startswith(os.pread(file, len(_RECORD_START), 0)):
        raise OSError(0, "the file holds something else")
    size = end = os.fstat(file).st_size
    while end and os.pread(file, 1, end - 1) != b"\n":
        start = max(0, end - _BLOCK)
        end = start + os.pread(file, end - start, start).rfind(b"\n") + 1
    if end < size:
        os.ftruncate(file, end)
    return end
