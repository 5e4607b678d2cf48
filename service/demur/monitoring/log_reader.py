"""Reads decision logs back. Skipping what an audit does not need is many times faster."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from demur.claims.outcomes import LiveUnit
from demur.schema.answer import Action, Call, SeriesAction, Unit
from demur.schema.errors import DatasetError

_BUFFER_BYTES = 1 << 20


class LoggedDecision(msgspec.Struct):
    action: Literal[Action, SeriesAction]
    reasons: list[str]


class LoggedBound(msgspec.Struct):
    level: float


class LoggedGuarantee(msgspec.Struct):
    """Of a label or of triage."""

    unit: Unit
    stratum: str | None = None
    within: int = 0
    bounds: dict[str, LoggedBound] = {}
    risk: float | None = None
    critical_risk: float | None = None
    miss_risk: float | None = None
    false_alarm_risk: float | None = None

    @property
    def levels(self) -> dict[str, float]:
        """Each bound's. Logs of earlier releases have only the named fields."""
        named = {"errors": self.risk, "critical_misses": self.critical_risk}
        named |= {"triage_misses": self.miss_risk, "false_alarms": self.false_alarm_risk}
        listed = {name: each.level for name, each in self.bounds.items()}
        return listed or {name: level for name, level in named.items() if level}


class LoggedTriage(msgspec.Struct):
    call: Call
    score: float
    guarantee: LoggedGuarantee


class LoggedVerdict(msgspec.Struct, kw_only=True):
    """What was decided of one image, or of a series."""

    label: str | None
    decision: LoggedDecision
    guarantee: LoggedGuarantee | None
    triage: LoggedTriage | None = None

    @property
    def guarantees(self) -> list[LoggedGuarantee]:
        return [each for each in (self.guarantee, self.triage and self.triage.guarantee) if each]

    def unit(self, truth: str | None) -> LiveUnit:
        stratum = next((each.stratum for each in self.guarantees if each.stratum), None)
        return LiveUnit(self.label, self.triage.call if self.triage else None, stratum, truth)


class LoggedAnswer(LoggedVerdict):
    best_guess: str
    probabilities: dict[str, float]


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
    group: str | None = None
    grades: tuple[str, ...] = ()
    series: LoggedVerdict | None = None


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
