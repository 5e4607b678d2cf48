"""The live risk, from labels on a random sample of the answers in a decision log."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from demur.claims.outcomes import Outcomes
from demur.monitoring.log_reader import LoggedRecord, LoggedVerdict
from demur.policy.bounds import BOUNDS
from demur.policy.checks import Check, Limits, checks
from demur.schema.answer import Unit
from demur.schema.certificates import CONFIDENCE
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Policy


class Serving(NamedTuple):
    """One model version at one risk. An audit tests one at a time."""

    model: str
    version: str
    risk: float | None
    """None for an answer that had no certificate for its label."""

    def __str__(self) -> str:
        risk = f" --risk {self.risk:g}" if self.risk else ""
        return f"--model {self.model} --version {self.version}{risk}"


class Case(NamedTuple):
    """One image, or one series with its last record."""

    record: LoggedRecord
    hashes: Sequence[str]
    """Of its images."""

    @property
    def verdict(self) -> LoggedVerdict:
        return self.record.series or self.record.answer

    @property
    def serving(self) -> Serving:
        guarantee = self.verdict.guarantee
        return Serving(
            self.record.model, self.record.version, guarantee.risk if guarantee else None
        )

    @property
    def key(self) -> str:
        """Identifies the case. An image that was sent twice has one key."""
        text = "\n".join(map(str, (*self.serving, *self.hashes, self.verdict.label)))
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
    """Its own figures are those of its first bound: wrong labels, if any are certified."""

    model: str
    version: str
    unit: Unit
    of_series: bool = Field(description="Whether each case is a whole series.")
    confidence_level: float = CONFIDENCE
    within: int = Field(description="A label is a mistake if it is more grades off than this.")
    mistakes: list[Mistake]
    critical: BoundAudit | None = Field(description="Critical misses, if it was drawn for that.")
    bounds: dict[str, BoundAudit] = Field(description="Every bound that the sample can test.")
    strata: dict[str, dict[str, BoundAudit]] = Field(description="Each stratum's own bounds.")

    @property
    def is_refuted(self) -> bool:
        every = (self.bounds, *self.strata.values())
        return any(each.verdict == "refuted" for bounds in every for each in bounds.values())


def single_images(records: Iterable[LoggedRecord]) -> Iterator[Case]:
    """A series' frames are no random sample, and none is acted on."""
    return (Case(each, [each.image_sha256]) for each in records if each.series is None)


def whole_series(records: Iterable[LoggedRecord]) -> Iterator[Case]:
    """A series is sent again with each new frame, so only its last request counts."""
    requests: dict[str, list[str]] = {}
    by_first_frame: dict[object, Case] = {}
    for record in records:
        if record.series:
            request, _, place = record.id.rpartition("-")
            earlier = requests.get(request, [])[: int(place)]
            hashes = requests[request] = [*earlier, record.image_sha256]
            by_first_frame[record.model, record.version, hashes[0]] = Case(record, hashes)
    return (each for each in by_first_frame.values() if each.verdict.decision.action != "more")


def one_of_each_group(cases: Iterable[Case], *, seed: int) -> Iterator[Case]:
    """A group's images fail together, so a random one stands for all, whatever its decision."""
    chosen: dict[object, tuple[bytes, Case]] = {}
    for case in cases:
        if case.record.group is None:
            yield case
            continue
        rank = hashlib.sha256(f"{seed} member {case.hashes}".encode()).digest()
        group = case.record.model, case.record.version, case.record.group
        if group not in chosen or rank < chosen[group][0]:
            chosen[group] = rank, case
    yield from (case for _, case in chosen.values())


def limits_of(cases: Iterable[Case], *, all_decisions: bool) -> Limits:
    """The bounds that these answers promised. A sample of accepted ones can test only some."""
    limits: dict[str | None, dict[str, float]] = {None: {}}
    for each in (each for case in cases for each in case.verdict.guarantees):
        for name, level in each.levels.items():
            if (bound := BOUNDS.get(name)) and (all_decisions or not bound.counts_all):
                limits[None][name] = level
                if each.stratum and (bound.rule == "triage" or not bound.counts_all):
                    limits.setdefault(each.stratum, {})[name] = level
    return limits | {None: {name: limits[None][name] for name in BOUNDS if name in limits[None]}}


def check_critical(cases: Sequence[Case], critical: Collection[str]) -> None:
    """A log does not name the critical classes, but triage's score is their summed probability."""
    if limits_of(cases, all_decisions=True)[None].keys() <= {"errors"}:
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
    claims: Counter[Serving] = Counter()
    kept: dict[bytes, Case] = {}
    cut_off = b"\xff" * 33  # Above every digest.
    for case in cases:
        claims[case.serving] += 1
        if (rank := hashlib.sha256(f"{seed} {case.key}".encode()).digest()) < cut_off:
            kept.setdefault(rank, case)
        if len(kept) > 2 * size:
            kept = {rank: kept[rank] for rank in sorted(kept)[:size]}
            cut_off = max(kept)
    if not claims:
        raise DatasetError(
            "No answer to audit matches. Series are audited only with --series, and triage only "
            "with --critical CLASSES. Otherwise name another log, or narrow it less."
        )
    if not is_one_certificate(claims):
        choices = "".join(f"\n  {claim}  ({n:,} answers)" for claim, n in claims.most_common())
        raise UsageError(f"The logs hold answers under several certificates. Choose one:{choices}")
    return [kept[rank] for rank in sorted(kept)[:size]]


def is_one_certificate(servings: Collection[Serving]) -> bool:
    """Answers with no certificate for their label still count for triage, and as withheld."""
    risks = {each.risk for each in servings} - {None}
    return len({(each.model, each.version) for each in servings}) == 1 and len(risks) <= 1


def assess(sample: Sample) -> AuditReport:
    cases = [case for case, _ in sample.truths]
    record, classes = cases[0].record, [*cases[0].record.answer.probabilities]
    within = max((each.within for case in cases for each in case.verdict.guarantees), default=0)
    policy = Policy(critical=tuple(sample.critical), grades=record.grades, within=within)
    units = (case.verdict.unit(truth) for case, truth in sample.truths)
    outcomes = Outcomes.of_live(units, classes, policy)
    limits = limits_of(cases, all_decisions=bool(sample.critical))
    found: dict[str | None, dict[str, BoundAudit]] = {}
    for check in checks(limits, outcomes):
        audited = _test_bound(check, deleted=sample.size - len(cases))
        found.setdefault(check.stratum, {})[check.bound] = audited
    if not (bounds := found.pop(None, None)):
        raise DatasetError("None of the sheet's cases was answered under a certificate.")
    return AuditReport(
        **dict(next(iter(bounds.values()))),
        model=record.model,
        version=record.version,
        unit=next(each.unit for case in cases for each in case.verdict.guarantees),
        within=within,
        of_series=record.series is not None,
        mistakes=[
            Mistake(id=case.record.id, answered=label, truth=truth)
            for case, truth in compress(sample.truths, outcomes.wrong)
            if truth and (label := case.verdict.label)
        ],
        critical=bounds.get("critical_misses"),
        bounds=bounds,
        strata={str(name): each for name, each in found.items()},
    )


def _test_bound(check: Check, *, deleted: int) -> BoundAudit:
    marks, level, (low, high) = check.marks, check.level, check.interval(missing=deleted)
    labelled, errors = int(np.sum(~marks.outside & ~marks.is_open)), int(marks.at_best[1].sum())
    return BoundAudit(
        verdict="confirmed" if high <= level else "refuted" if low > level else "inconclusive",
        certified_risk=level,
        sampled=int(np.sum(marks.fails | marks.passes)) + deleted,
        labelled=labelled,
        errors=errors,
        risk=errors / labelled if labelled else 0,
        lower_bound=low,
        upper_bound=high,
    )
