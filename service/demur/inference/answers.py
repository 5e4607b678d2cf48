"""Builds Answers from scores and verdicts.

They are plain dictionaries, because validating each would cost more than the graph.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product, repeat
from typing import Any, TypeAlias

import numpy as np

from demur.inference.grades import grade_field
from demur.inference.task import AnswerDict, Query
from demur.inference.why import sentence
from demur.policy.conformal import p_values
from demur.policy.decision import Verdicts, decide
from demur.schema.arrays import Bools, Floats
from demur.schema.manifest import Graph, Policy
from demur.scores.combine import Scores
from demur.scores.grades import mean_grade

_Field: TypeAlias = Iterable[dict[str, Any] | None]


@dataclass
class AnswerWriter:
    model: str
    version: str
    classes: Sequence[str]
    policy: Policy
    critical: Bools
    graph: Graph
    sorted_ood_reference: Floats | None

    def write(self, scores: Scores, queries: Sequence[Query]) -> list[AnswerDict]:
        classes, tuning, calibration = self.classes, self.graph.tuning, self.graph.calibration
        guesses = scores.evidence.guess.tolist()
        terms = [query.terms for query in queries if query.terms]
        in_force = [each.by_guess[guess] for each, guess in zip(terms, guesses, strict=True)]
        thresholds = [threshold for threshold, _ in in_force]
        verdicts = decide(
            scores.evidence,
            gates=tuning.gates,
            threshold=np.array(thresholds, dtype=float),
            critical=self.critical,
        )
        rows = zip(
            verdicts.explained(),
            _records(len(queries), zip(classes, scores.probabilities.T.tolist(), strict=True)),
            self._uncertainty(scores),
            self._ood(scores, verdicts),
            self._quality(scores, verdicts),
            self._selection(scores, thresholds),
            self._methods(scores),
            strict=False,
        )
        answers: list[AnswerDict] = []
        for at, row in enumerate(rows):
            (action, reasons), by_class, doubt, ood, quality, selection, methods = row
            guess, (threshold, guarantee) = classes[guesses[at]], in_force[at]
            # The best guess is always in the set, which can only raise its coverage.
            floor = min(calibration.set_threshold, by_class[guess])
            plausible = [name for name, p in by_class.items() if p >= floor]
            plausible.sort(key=by_class.__getitem__, reverse=True)
            why = [sentence(each, scores.evidence, at, tuning.gates, threshold) for each in reasons]
            answers.append(
                {
                    "id": queries[at].id,
                    "model": self.model,
                    "version": self.version,
                    "label": None if reasons else guess,
                    "decision": {"action": action, "abstain": bool(reasons), "reasons": [*reasons]},
                    "best_guess": guess,
                    "confidence": by_class[guess],
                    "probabilities": by_class,
                    "probabilities_source": tuning.sources.probabilities,
                    "prediction_set": {"labels": plausible, "level": calibration.set_level},
                    "uncertainty": doubt,
                    "ood": ood,
                    "quality": quality,
                    "selection": selection,
                    "guarantee": guarantee,
                    "methods": methods,
                    "why": why,
                    "triage": None,
                    "grade": None,
                    "review_case": None,
                }
            )
        if (score := scores.deferrals.get("critical_probability")) is not None:
            triaged = zip(answers, terms, score.tolist(), verdicts.gated.tolist(), strict=True)
            for answer, each, value, gated in triaged:
                answer["triage"] = each.triaged(value, usable=not gated, clearable=not gated)
        if tuning.scale:
            means = mean_grade(scores.probabilities, tuning.scale).tolist()
            for answer, mean in zip(answers, means, strict=True):
                answer["grade"] = grade_field(self.policy, mean, answer["label"])
        return answers

    def _uncertainty(self, scores: Scores) -> _Field:
        if (parts := scores.uncertainty) is None:
            return repeat(None)
        source = self.graph.tuning.sources.uncertainty
        return [
            {
                "source": source,
                "total": aleatoric + epistemic,
                "aleatoric": aleatoric,
                "epistemic": epistemic,
                "per_class": per_class,
                "critical": critical,
            }
            for aleatoric, epistemic, per_class, critical in zip(
                parts.aleatoric.tolist(),
                parts.epistemic.tolist(),
                self._per_class(scores),
                self._critical(scores),
                strict=False,
            )
        ]

    def _per_class(self, scores: Scores) -> _Field:
        if scores.uncertainty is None or (moments := scores.uncertainty.per_class) is None:
            return repeat(None)
        reliable = moments.reliable()
        flags = np.full(moments.c.shape, None) if reliable is None else reliable
        rows: list[dict[str, Any]] = [{} for _ in range(len(flags))]
        columns = (each.ravel().tolist() for each in (moments.c, moments.rho, flags))
        for (row, name), c, rho, flag in zip(product(rows, self.classes), *columns, strict=True):
            row[name] = {"c": c, "rho": rho, "reliable": flag}
        return rows

    def _critical(self, scores: Scores) -> _Field:
        if "cbec" not in scores.deferrals:
            return repeat(None)
        columns = ((name, scores.deferrals[name]) for name in ("c_max", "cbec"))
        return _records(len(scores.confidence), columns)

    def _ood(self, scores: Scores, verdicts: Verdicts) -> _Field:
        ood, reference = scores.evidence.ood, self.sorted_ood_reference
        if ood is None or reference is None:
            return repeat(None)
        source, gate = self.graph.tuning.sources.ood, self.graph.tuning.gates.ood
        columns = verdicts.ood_flag, ood, p_values(ood, sorted_reference=reference)
        return [
            {"source": source, "flag": flag, "score": score, "threshold": gate, "p_value": p}
            for flag, score, p in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _quality(self, scores: Scores, verdicts: Verdicts) -> _Field:
        if scores.quality is None:
            return repeat(None)
        return [
            {"flag": flag, "known": known, "spoilt": spoilt, "foreign": foreign}
            for flag, (known, spoilt, foreign) in zip(
                verdicts.quality_flag.tolist(), scores.quality.tolist(), strict=True
            )
        ]

    def _selection(self, scores: Scores, thresholds: Sequence[float | None]) -> _Field:
        head = scores.by_method["sync"].selection if "sync" in scores.by_method else None
        source = self.graph.tuning.sources.selection
        return [
            {"source": source, "score": score, "threshold": threshold, "sync": sync, "smp": smp}
            for score, threshold, sync, smp in zip(
                scores.evidence.selection.tolist(),
                thresholds,
                repeat(None) if head is None else head.tolist(),
                scores.smp.tolist(),
                strict=False,
            )
        ]

    def _methods(self, scores: Scores) -> _Field:
        count = len(scores.confidence)
        details = {name: o.details.items() for name, o in scores.by_method.items() if o.details}
        return _records(count, ((name, _records(count, each)) for name, each in details.items()))


def _records(count: int, columns: Iterable[tuple[str, Floats | list[Any]]]) -> list[dict[str, Any]]:
    """Filling them a column at a time takes half as long as `dict(zip(names, row))`."""
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns:
        for at, value in enumerate(column if isinstance(column, list) else column.tolist()):
            rows[at][name] = value
    return rows
