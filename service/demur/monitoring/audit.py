"""The live risk, from labels on a random sample of the answers in a decision log."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from demur.claims.binomial import DELTA, upper_bound
from demur.claims.outcomes import Outcome, critical_outcome, error_outcome
from demur.monitoring.log_reader import LoggedGuarantee, LoggedRecord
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


class Sample(NamedTuple):
    """A sheet, read back."""

    truths: list[tuple[Case, str | None]]
    size: int
    """How many cases were drawn. Rows may have been deleted since."""
    critical: Sequence[str]
    """With these, it was drawn from withheld answers too."""


class Mistake(BaseModel):
    id: str
    answered: str
    truth: str


class BoundAudit(BaseModel):
    verdict: Literal["confirmed", "inconclusive", "refuted"]
    certified_risk: float
    sampled: int = Field(description="Cases that the bound counts, or may once they have labels.")
    labelled: int
    errors: int
    risk: float = Field(description="Errors among the labelled cases.")
    lower_bound: float = Field(description="One-sided. Unlabelled cases count as right.")
    upper_bound: float = Field(description="One-sided. Unlabelled cases count as wrong.")


class AuditReport(BoundAudit):
    """Its own figures are of wrong labels, among accepted images."""

    model: str
    version: str
    unit: Unit
    confidence_level: float = 1 - DELTA
    mistakes: list[Mistake]
    critical: BoundAudit | None = Field(
        default=None, description="Misses among truly critical images, if it was drawn for that."
    )


def certified(records: Iterable[LoggedRecord]) -> Iterator[Case]:
    """The answers that were given under a certificate, withheld ones too."""
    return (Case(record, record.answer.guarantee) for record in records if record.answer.guarantee)


def accepted(records: Iterable[LoggedRecord]) -> Iterator[Case]:
    return (case for case in certified(records) if case.record.answer.decision.action == "accept")


def check_critical(cases: Sequence[Case], critical: Collection[str]) -> None:
    """A log does not name the critical classes, but triage's score is their summed probability."""
    if cases[0].guarantee.critical_risk is None:
        raise UsageError("These answers have no critical bound. Leave out --critical.")
    for answer in (case.record.answer for case in cases):
        summed = sum(answer.probabilities[name] for name in critical)
        if answer.triage and abs(summed - answer.triage.score) > 1e-3:
            raise UsageError(
                f"The model's critical classes are not {', '.join(critical)}. Give --critical the "
                "ones that demur inspect lists."
            )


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
        choices = "".join(f"\n  {claim}  ({n:,} answers)" for claim, n in claims.most_common())
        raise UsageError(f"The logs hold answers under several certificates. Choose one:{choices}")
    return [kept[rank] for rank in sorted(kept)[:size]]


def assess(sample: Sample) -> AuditReport:
    given = [(case.record.answer.label, truth) for case, truth in sample.truths]
    deleted = [Outcome.PASSED_OR_FAILED] * (sample.size - len(given))
    first, critical = sample.truths[0][0], None
    if sample.critical and (level := first.guarantee.critical_risk):
        misses = [critical_outcome(*each, sample.critical) for each in given]
        critical = _test_bound(misses + deleted, level=level)
    errors = [error_outcome(*each) for each in given]
    return AuditReport(
        **dict(_test_bound(errors + deleted, level=first.claim.risk)),
        model=first.claim.model,
        version=first.claim.version,
        unit=first.guarantee.unit,
        mistakes=[
            Mistake(id=case.record.id, answered=case.record.answer.best_guess, truth=truth)
            for (case, truth), outcome in zip(sample.truths, errors, strict=True)
            if truth and outcome == Outcome.FAILED
        ],
        critical=critical,
    )


def _test_bound(outcomes: Sequence[Outcome], *, level: float) -> BoundAudit:
    """People skip hard images, so an unlabelled case helps neither verdict."""
    count = Counter(outcomes)
    errors, labelled = count[Outcome.FAILED], count[Outcome.FAILED] + count[Outcome.PASSED]
    may_fail = count[Outcome.PASSED_OR_FAILED] + count[Outcome.FAILED_OR_OUTSIDE]
    at_best = labelled + count[Outcome.PASSED_OR_FAILED] + count[Outcome.PASSED_OR_OUTSIDE]
    high = upper_bound(errors=errors + may_fail, units=labelled + may_fail)
    low = 1 - upper_bound(errors=at_best - errors, units=at_best)
    return BoundAudit(
        verdict="confirmed" if high <= level else "refuted" if low > level else "inconclusive",
        certified_risk=level,
        sampled=len(outcomes) - count[Outcome.OUTSIDE],
        labelled=labelled,
        errors=errors,
        risk=errors / labelled if labelled else 0,
        lower_bound=low,
        upper_bound=high,
    )
