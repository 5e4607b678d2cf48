"""Reads decision logs back. Skipping what an audit does not need is many times faster."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from demur.schema.answer import Action, Unit
from demur.schema.errors import DatasetError

_BUFFER_BYTES = 1 << 20


class LoggedDecision(msgspec.Struct):
    action: Action
    reasons: list[str]


class LoggedGuarantee(msgspec.Struct):
    risk: float
    critical_risk: float | None
    unit: Unit


class LoggedTriage(msgspec.Struct):
    score: float


class LoggedAnswer(msgspec.Struct):
    label: str | None
    decision: LoggedDecision
    best_guess: str
    probabilities: dict[str, float]
    guarantee: LoggedGuarantee | None
    triage: LoggedTriage | None = None


class LoggedRecord(msgspec.Struct):
    """Part of a `DecisionRecord`."""

    format_version: Literal[1]
    id: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    image_sha256: str
    model: str
    version: str
    source: str | None
    answer: LoggedAnswer
    series: dict[str, Any] | None = None


def read_logs(files: Iterable[Path], *, warn: Callable[[str], None]) -> Iterator[LoggedRecord]:
    decode = msgspec.json.Decoder(LoggedRecord).decode
    for file in files:
        with file.open("rb", buffering=_BUFFER_BYTES) as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                try:
                    yield decode(line)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    if record := _look_closer(line, f"Line {number} of {file}"):
                        yield record
                    else:
                        warn(f"The last line of {file} is cut short. That answer was never sent.")


def _look_closer(line: bytes, place: str) -> LoggedRecord | None:
    """Read a line that has an infinite score, which strict JSON lacks. None if it is cut short."""
    document = None
    try:
        return msgspec.convert(document := json.loads(line), LoggedRecord)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        if document is None and re.fullmatch(rb"{[^\r\n]*", line):
            return None
        format = isinstance(document, dict) and document.get("format_version")
        if isinstance(format, int) and format > 1:
            raise DatasetError(
                f"{place} is in log format {format}, and this demur reads format 1. Upgrade it."
            ) from error
        raise DatasetError(
            f"{place} is not a decision record. Name uncompressed files that demur serve "
            "--decision-log wrote, or remove that line."
        ) from error
