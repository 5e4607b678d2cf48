"""The live monitors of the models in service. Every reading waits for the review store."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from demur.inference.classifier import Classifier
from demur.inference.task import Task
from demur.monitoring.monitor import Readings
from demur.policy.rules import RULES
from demur.review.audit_sample import AuditSample
from demur.review.database import Database
from demur.schema.manifest import Certified
from demur.schema.model_info import ModelInfo
from demur.text import percent

logger = logging.getLogger("demur")


class _Followed(NamedTuple):
    """This outlives a reload for a while, so it holds no graph."""

    model: ModelInfo
    sample: AuditSample
    certified: list[Certified]


class Monitors:
    """Thread-safe."""

    def __init__(self, database: Database) -> None:
        self._sample_of = lru_cache(maxsize=64)(partial(AuditSample, database))
        self._followed: list[_Followed] = []
        self._logged: set[object] = set()

    def follow(self, tasks: Iterable[Task]) -> None:
        self._followed = [
            _Followed(
                task.info,
                self._sample(task),
                [each for rule in RULES for each in task.graph.calibration.certified(rule)],
            )
            for task in tasks
            if isinstance(task, Classifier)
        ]

    def read(self, task: Classifier, certified: Sequence[Certified]) -> list[Readings]:
        return self._sample(task).read(certified)

    def read_all(self) -> Iterator[tuple[ModelInfo, float | None, Readings]]:
        """For each model and certified risk. Triage has no risk."""
        for model, sample, certified in self._followed:
            for claims, found in zip(certified, sample.read(certified), strict=True):
                yield model, claims[None].risk, found

    def log_news(self) -> None:
        """Log each bound once when it is refuted, or its alarm goes off."""
        standing: set[object] = set()
        for model, risk, found in self.read_all():
            for (stratum, bound), reading in found.items():
                if not ((is_refuted := reading.verdict == "refuted") or reading.alarm):
                    continue
                standing.add(news := (model.name, model.version, risk, stratum, bound, is_refuted))
                if news not in self._logged:
                    logger.error(
                        "The certificate of %r %s is %s%s: %d of %d audit labels count as %s, "
                        "where %s is certified. See the runbook's entry %s.",
                        model.name,
                        model.version,
                        "refuted" if is_refuted else "failing on the latest labels",
                        f" for {stratum!r}" if stratum else "",
                        reading.errors,
                        reading.labels,
                        bound.replace("_", " "),
                        percent(reading.level),
                        "DemurRefuted" if is_refuted else "DemurRecentFailures",
                    )
        self._logged = standing

    def _sample(self, task: Classifier) -> AuditSample:
        info = task.info
        return self._sample_of(info.name, info.version, (*info.classes,), task.policy)
