"""The decision log: appending from any number of processes."""

import logging
import os
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from demur.inference.task import AnswerDict
from demur.schema.errors import DemurError

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger("demur")
_RECORD_START = b'{"format_version":'
_BLOCK = 1 << 16


class DecisionLogError(DemurError):
    code = "decision_log_failed"


class DecisionLog:
    """Writes `DecisionRecord`s. The file is opened for each batch, so renaming it rotates it."""

    def __init__(self, path: Path) -> None:
        if sys.platform == "win32":
            raise DecisionLogError("A decision log needs Linux or macOS. Use WSL or Docker.")
        self._path = path
        self._unwritten = 0
        try:
            self._append(b"")
        except OSError as error:
            raise DecisionLogError(
                f"Cannot keep the decision log in {path}: {error.strerror}. Choose another file."
            ) from error

    def write(self, entries: Iterable[tuple[AnswerDict, str, str | None, object]]) -> None:
        """Append all the answers or none, each with its image's hash, source and series verdict."""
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
                "answer": answer,
                **({"series": series} if series else {}),
            }
            for answer, digest, source, series in entries
        )
        lines = b"".join(to_json(record) + b"\n" for record in records)
        try:
            self._append(lines)
        except OSError as error:
            self._unwritten = len(lines)
            logger.error("Cannot write to %s: %s", self._path, error.strerror)
            raise DecisionLogError(
                f"The answer is withheld, because it could not be logged: {error.strerror}. "
                "Tell the server's operator."
            ) from error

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
