"""Builds Answers from scores and verdicts.

They are plain dictionaries, because validating each would cost more than the graph.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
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
            queries,
            verdicts.explained(),
            guesses,
            scores.probabilities.tolist(),
            self._uncertainty(scores),
            self._ood(scores, verdicts),
            self._quality(scores, verdicts),
            self._selection(scores, thresholds),
            self._methods(scores),
            strict=False,
        )
        answers = []
        for query, (action, reasons), guess, row, doubt, ood, quality, selection, methods in rows:
            probabilities = dict(zip(classes, row, strict=True))
            # The best guess is always in the set, which can only raise its coverage.
            floor = min(calibration.set_threshold, row[guess])
            plausible = [name for name, p in probabilities.items() if p >= floor]
            plausible.sort(key=probabilities.__getitem__, reverse=True)
            answers.append(
                {
                    "id": query.id,
                    "model": self.model,
                    "version": self.version,
                    "label": None if reasons else classes[guess],
                    "decision": {"action": action, "abstain": bool(reasons), "reasons": [*reasons]},
                    "best_guess": classes[guess],
                    "confidence": row[guess],
                    "probabilities": probabilities,
                    "probabilities_source": tuning.sources.probabilities,
                    "prediction_set": {"labels": plausible, "level": calibration.set_level},
                    "uncertainty": doubt,
                    "ood": ood,
                    "quality": quality,
                    "selection": selection,
                    "guarantee": None,
                    "methods": methods,
                    "why": [],
                    "triage": None,
                    "grade": None,
                    "review_case": None,
                }
            )
        for at, (answer, (threshold, guarantee)) in enumerate(zip(answers, in_force, strict=True)):
            answer["guarantee"] = guarantee
            for reason in answer["decision"]["reasons"]:
                answer["why"].append(sentence(reason, scores.evidence, at, tuning.gates, threshold))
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
        flags = repeat(repeat(None)) if reliable is None else reliable.tolist()
        return [
            {
                name: {"c": c, "rho": rho, "reliable": flag}
                for name, c, rho, flag in zip(self.classes, *row, strict=False)
            }
            for row in zip(moments.c.tolist(), moments.rho.tolist(), flags, strict=False)
        ]

    def _critical(self, scores: Scores) -> _Field:
        if "cbec" not in scores.deferrals:
            return repeat(None)
        return _records({name: scores.deferrals[name] for name in ("c_max", "cbec")})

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

    def _methods(self, scores: Scores) -> Iterator[dict[str, Any]]:
        records = {name: _records(o.details) for name, o in scores.by_method.items() if o.details}
        for row in range(len(scores.confidence)):
            yield {name: rows[row] for name, rows in records.items()}


def _records(columns: dict[str, Floats]) -> list[dict[str, Any]]:
    rows = np.array(list(columns.values())).T.tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]
