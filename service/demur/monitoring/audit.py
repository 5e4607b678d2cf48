"""The live risk, from labels on a random sample of the accepted answers in a decision log."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from demur.monitoring.log_reader import LoggedGuarantee, LoggedRecord
from demur.policy.binomial import DELTA, upper_bound
from demur.schema.answer import Unit
from demur.schema.errors import DatasetError, UsageError


class Claim(NamedTuple):
    """One certificate in service. An audit tests one at a time."""

    model: str
    version: str
    risk: float

    def __str__(self) -> str:
        return f"--model {self.model} --version {self.version} --risk {self.risk:g}"


class Case(NamedTuple):
    record: LoggedRecord
    guarantee: LoggedGuarantee

    @property
    def claim(self) -> Claim:
        return Claim(self.record.model, self.record.version, self.guarantee.risk)

    @property
    def key(self) -> str:
        """Identifies the case. An image that was sent twice has one key."""
        record = self.record
        claim = f"{record.model}\n{record.version}\n{self.guarantee.risk}"
        text = f"{claim}\n{record.image_sha256}\n{record.answer.label}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class Mistake(BaseModel):
    id: str
    answered: str
    truth: str


class AuditReport(BaseModel):
    model: str
    version: str
    verdict: Literal["confirmed", "inconclusive", "refuted"]
    certified_risk: float
    unit: Unit
    sampled: int
    labelled: int
    errors: int
    risk: float = Field(description="Errors among the labelled cases.")
    lower_bound: float = Field(description="One-sided. Unlabelled cases count as right.")
    upper_bound: float = Field(description="One-sided. Unlabelled cases count as wrong.")
    confidence_level: float = 1 - DELTA
    mistakes: list[Mistake]


def accepted(records: Iterable[LoggedRecord]) -> Iterator[Case]:
    for record in records:
        if record.answer.decision.action == "accept" and record.answer.guarantee:
            yield Case(record, record.answer.guarantee)


def draw(cases: Iterable[Case], *, size: int, seed: int) -> list[Case]:
    """A uniform sample in random order, whatever the order of the logs.

    With the same seed, a larger sample begins with the smaller one.
    """
    claims: Counter[Claim] = Counter()
    kept: dict[bytes, Case] = {}
    cut_off = b"\xff" * 33  # Above every digest.
    for case in cases:
        claims[case.claim] += 1
        if (rank := hashlib.sha256(f"{seed} {case.key}".encode()).digest()) < cut_off:
            kept.setdefault(rank, case)
        if len(kept) > 2 * size:
            kept = {rank: kept[rank] for rank in sorted(kept)[:size]}
            cut_off = max(kept)
    if not claims:
        raise DatasetError("No accepted answer matches. Name another log, or narrow it less.")
    if len(claims) > 1:
        choices = "".join(f"\n  {claim}  ({n:,} accepted)" for claim, n in claims.most_common())
        raise UsageError(f"The logs hold answers under several certificates. Choose one:{choices}")
    return [kept[rank] for rank in sorted(kept)[:size]]


def assess(labelled: list[tuple[Case, str]], *, sampled: int) -> AuditReport:
    """Bound the live risk. People skip hard images, so an unlabelled case helps neither bound."""
    mistakes = [
        Mistake(id=case.record.id, answered=case.record.answer.best_guess, truth=truth)
        for case, truth in labelled
        if truth != case.record.answer.label
    ]
    errors, first = len(mistakes), labelled[0][0]
    model, version, certified = first.claim
    high = upper_bound(errors=errors + sampled - len(labelled), units=sampled)
    low = 1 - upper_bound(errors=sampled - errors, units=sampled)
    return AuditReport(
        model=model,
        version=version,
        verdict="confirmed"
        if high <= certified
        else "refuted"
        if low > certified
        else "inconclusive",
        certified_risk=certified,
        unit=first.guarantee.unit,
        sampled=sampled,
        labelled=len(labelled),
        errors=errors,
        risk=errors / len(labelled),
        lower_bound=low,
        upper_bound=high,
        mistakes=mistakes,
    )
