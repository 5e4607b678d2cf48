"""What a model did with each of a set of labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.seen import Seen
from demur.certify.calibration import score_table, with_repeats
from demur.datasets.labelled import LabelledImages
from demur.evaluation.cases import Cases
from demur.evaluation.results import DataIdentity
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages, score_images
from demur.policy.decision import Verdicts, decide
from demur.policy.scored import ScoreTable
from demur.policy.series import as_series, rows_of_series
from demur.policy.strata import cuts_under
from demur.policy.units import Setting, Units, one_per_group
from demur.progress import SILENT, Progress
from demur.schema.answer import OTHER, Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Policy
from demur.scores.combine import critical_probability


@dataclass(frozen=True)
class ModelRun:
    classifier: Classifier
    risk: float | None
    """What a request would name, if not the model's own."""
    scored: ScoredImages
    table: ScoreTable
    names: Sequence[str]
    values: Mapping[str, Sequence[str]]
    """Each image's cell in the columns that divide it into subgroups."""
    unit: Unit
    has_series: bool
    independent: Bools
    """Marks one random image of each group. Only these count towards a bound or a test."""
    seen: int
    calibration_images: int | None
    data: DataIdentity

    @classmethod
    def of(
        cls,
        model: Classifier,
        data: LabelledImages,
        risk: float | None = None,
        progress: Progress = SILENT,
        *,
        by: Sequence[str] = (),
        name: str = "",
        seed: int = 0,
    ) -> Self:
        """Run the model. No pixels are kept, so that one set of images is in memory at a time."""
        tuning, seen = model.graph.tuning, Seen.of(model.bundle)
        reused = seen.matches_calibration(data)
        scored = score_images(model.scorer, tuning, data, model.critical, progress)
        table = score_table(scored.evidence, scored.probabilities, data, model.policy)
        has_series = bool(model.policy.series) and data.has_named_groups
        return cls(
            classifier=model,
            risk=risk,
            scored=scored,
            table=with_repeats(table, data, model.policy) if has_series else table,
            names=data.names,
            values={each: data.values[each] for each in by if each in data.values},
            unit=data.unit,
            has_series=has_series,
            independent=one_per_group(data.units, seed=seed).astype(bool),
            seen=int(seen.matches(data).sum()),
            calibration_images=None if reused is None else int(reused.sum()),
            data=DataIdentity(name=name, fingerprint=_fingerprint(data)),
        )

    @property
    def labels(self) -> Ints:
        return self.table.labels

    @property
    def groups(self) -> Ints:
        assert self.table.groups is not None
        return self.table.groups

    @property
    def guesses(self) -> Ints:
        return self.scored.evidence.guess

    @cached_property
    def confidence(self) -> Floats:
        return self.scored.probabilities[np.arange(len(self.guesses)), self.guesses]

    @cached_property
    def wrong(self) -> Bools:
        """Not exactly right. With `within`, fewer are errors: see `Outcomes.wrong`."""
        return np.asarray(self.guesses != self.labels)

    @cached_property
    def verdicts(self) -> Verdicts:
        cut = cuts_under(self.images.labels, self.images.outcomes.strata)("accept_from")
        gates, critical = self._setting.gates, self.classifier.critical
        return decide(self.scored.evidence, gates=gates, threshold=cut, critical=critical)

    @property
    def policy(self) -> Policy:
        return self.classifier.policy

    @cached_property
    def classes(self) -> list[str]:
        """The model's, and then `other` if this data or the calibration split has any."""
        own = self.classifier.info.classes
        has_other = self.classifier.graph.calibration.other_count or len(own) in self.labels
        return [*own, OTHER] if has_other else own

    @cached_property
    def order(self) -> list[int]:
        """The numbers of `classes` as they are listed: grades from the lowest up."""
        grades = [*map(self.classes.index, self.policy.grades)]
        return [*grades, *range(len(grades), len(self.classes))]

    @cached_property
    def critical(self) -> Bools:
        """Marks the critical ones among `classes`."""
        return self.policy.critical_mask(self.classes)

    @cached_property
    def known(self) -> Bools:
        """The images that accuracy counts: those not labelled `other`, unless all are."""
        known = self.labels < len(self.classifier.info.classes)
        return known if known.any() else ~known

    @cached_property
    def images(self) -> Cases:
        terms = self.classifier.terms(usual_risk=self.risk)
        return Cases(
            "images",
            self.policy,
            Units.of_images(self.table, self._setting, self.unit),
            rows=np.arange(len(self.labels)),
            groups=self.groups,
            independent=self.independent,
            critical_scores=critical_probability(
                self.scored.probabilities, self.classifier.critical
            ),
            flatters=bool(self.seen or self.calibration_images),
            labels=terms.labels,
            triage=terms.triage,
        )

    @cached_property
    def served(self) -> list[Cases]:
        """Each group as one series, if the model and the data have them, and then the images."""
        if not self.has_series:
            return [self.images]
        units, rows = as_series(self.table, self._setting), rows_of_series(self.groups)
        terms = self.classifier.terms(usual_risk=self.risk, series=True)
        scores, first = self.images.critical_scores, np.array([each[0] for each in rows])
        series = Cases(
            "series",
            self.policy,
            units,
            rows=first,
            groups=self.groups[first],
            independent=np.ones(len(rows), bool),
            critical_scores=np.array([scores[each[: self.policy.series]].max() for each in rows]),
            flatters=self.images.flatters,
            labels={} if units.labels_differ else terms.labels,
            triage=terms.triage,
        )
        return [series, self.images]

    def at_site(self, site: str) -> Self:
        sites = np.full(len(self.labels), site, dtype=object)
        return replace(self, table=replace(self.table, sites=sites))

    @property
    def _setting(self) -> Setting:
        return Setting(
            self.classifier.info.classes, self.policy, self.classifier.graph.tuning.gates, ()
        )


def _fingerprint(data: LabelledImages) -> str:
    names = [name.encode(errors="surrogatepass") for name in data.classes]
    rows = (digest + names[label] for digest, label in zip(data.digests, data.labels, strict=True))
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()[:12]
