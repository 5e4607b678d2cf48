"""Every choice that is made on the tune split: sources, temperature, gates and candidates."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from demur.claims.outcomes import is_wrong
from demur.policy.gates import familiar_gate, tuned_critical_gate
from demur.policy.labels import candidate_thresholds
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Gates, Scale, Sources, Tuning, Veto
from demur.scores.appearance import APPEARANCE, fit_veto
from demur.scores.combine import CRITICAL_PROBABILITY, Scores, combine, ood_score, selection_score
from demur.scores.grades import LIKELIEST, MEDIAN, WITHIN, best_guess
from demur.scores.joint import JOINT
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import best_temperature
from demur.scores.ranking import auroc

ByMethod = Mapping[str, MethodScores]
Contenders = Mapping[str, Collection[str]]
"""The only methods that may supply "probabilities", "guess" or "ood". Other fields are open."""
_READ_THE_FEATURES = ("mahalanobis", "gem", "marvel", JOINT)


@dataclass(frozen=True)
class Criterion:
    """How a field's source is chosen. A tune split is small, so the usual source keeps its
    place unless a rival is better by more than `margin`."""

    measure: str
    usual: str
    margin: float
    lower_is_better: bool = False

    def winner(self, results: Mapping[str, float]) -> str | None:
        sign = -1 if self.lower_is_better else 1
        return max(
            results,
            key=lambda name: sign * results[name] + self.margin * (name == self.usual),
            default=None,
        )


CRITERIA = {
    "probabilities": Criterion(
        "log loss at the best temperature", "dropout", 0.01, lower_is_better=True
    ),
    "guess": Criterion("share of guesses that are errors", LIKELIEST, 0.002, lower_is_better=True),
    "selection": Criterion("AUROC for finding errors", "smp", 0.01),
    "uncertainty": Criterion("AUROC of total uncertainty for finding errors", "dropout", 0.01),
    "ood": Criterion("mean AUROC over the outlier sets", "mahalanobis", 0.02),
    "deferral": Criterion("AUROC for finding critical misses", CRITICAL_PROBABILITY, 0.05),
}


def tune(
    known: ByMethod,
    labels: Ints,
    *,
    outliers: Mapping[str, ByMethod],
    critical: Bools,
    critical_risk: float | None,
    contenders: Contenders | None = None,
    scale: Scale | None = None,
) -> Tuning:
    """`known` scores the tune images, and `outliers` each set of real or synthetic outliers."""

    def standing_for(field: str) -> Collection[str]:
        return (contenders or {}).get(field, [*known, JOINT])

    fits = {
        name: best_temperature(method.probabilities, labels)
        for name, method in known.items()
        if method.probabilities is not None and name in standing_for("probabilities")
    }
    contest = {"probabilities": {name: loss for name, (loss, _) in fits.items()}}
    classifier = CRITERIA["probabilities"].winner(contest["probabilities"])
    assert classifier is not None
    temperature = fits[classifier][1]

    def scored(sources: Sources, veto: Veto | None = None) -> Scores:
        return combine(
            known,
            sources=sources,
            temperature=temperature,
            veto=veto,
            critical=critical,
            scale=scale,
        )

    def with_winners(sources: Sources) -> Sources:
        winners = {field: CRITERIA[field].winner(results) for field, results in contest.items()}
        return sources.model_copy(update=winners)

    sources = Sources(
        probabilities=classifier, selection="smp", uncertainty=None, ood=None, deferral=None
    )
    if scale and scale.within:
        contest["guess"] = guess_contest(scored(sources).probabilities, labels, scale, contenders)
        sources = with_winners(sources).model_copy(update={"selection": WITHIN})
    plain = scored(sources)
    guess = plain.evidence.guess
    wrong = is_wrong(guess, labels, scale)
    if sources.selection != WITHIN:
        contest["selection"] = _selection_contest(known, plain.smp, wrong)
    contest["uncertainty"] = _uncertainty_contest(known, wrong)
    contest["ood"] = _ood_contest(known, outliers, standing_for("ood"))
    safe_guess = ~critical[guess]
    missed = critical[labels] & safe_guess
    contest["deferral"] = {
        name: _detects(score[safe_guess], missed[safe_guess])
        for name, score in scored(with_winners(sources)).deferrals.items()
    }

    sources = with_winners(sources)
    veto = _veto(known, sources.ood)
    evidence = scored(sources, veto).evidence
    return Tuning(
        sources=sources,
        temperature=temperature,
        gates=Gates(
            ood=None if evidence.ood is None else familiar_gate(evidence.ood),
            quality=None if evidence.unfamiliar is None else familiar_gate(evidence.unfamiliar),
            critical=tuned_critical_gate(evidence, labels, critical, critical_risk),
        ),
        candidates=candidate_thresholds(evidence.selection),
        contest={field: results for field, results in contest.items() if results},
        veto=veto,
        scale=scale,
    )


def guess_contest(
    probabilities: Floats, labels: Ints, scale: Scale, contenders: Contenders | None
) -> dict[str, float]:
    return {
        name: float(scale.too_far(best_guess(probabilities, name, scale), labels).mean())
        for name in (contenders or {}).get("guess", (LIKELIEST, MEDIAN))
    }


def _detects(score: Floats, events: Bools) -> float:
    if events.all() or not events.any():
        return 0.5
    return auroc(negatives=score[~events], positives=score[events])


def _selection_contest(known: ByMethod, smp: Floats, wrong: Bools) -> dict[str, float]:
    scores = {name: selection_score(known, name, smp) for name in ("smp", *known, JOINT)}
    return {name: _detects(-score, wrong) for name, score in scores.items() if score is not None}


def _uncertainty_contest(known: ByMethod, wrong: Bools) -> dict[str, float]:
    parts = {name: method.uncertainty for name, method in known.items() if method.uncertainty}
    # Only sampled predictions give C_k, so other sources enter only where there are none.
    sampled = {name: part for name, part in parts.items() if part.per_class}
    return {n: _detects(p.aleatoric + p.epistemic, wrong) for n, p in (sampled or parts).items()}


def _ood_contest(
    known: ByMethod, outliers: Mapping[str, ByMethod], names: Collection[str]
) -> dict[str, float]:
    if "mahalanobis" in names:
        # A score made from the logits can win on distorted images, which are ambiguous, and yet
        # pass any foreign image that the classifier is sure of.
        names = [name for name in names if name in _READ_THE_FEATURES]
    results = {}
    for name in names:
        if (familiar := ood_score(known, name)) is not None:
            sets = [s for each in outliers.values() if (s := ood_score(each, name)) is not None]
            results[name] = float(np.mean([auroc(negatives=familiar, positives=s) for s in sets]))
    # The pixels alone know nothing of the classes. Beside another score they only have a veto.
    return {name: each for name, each in results.items() if name != APPEARANCE} or results


def _veto(known: ByMethod, source: str | None) -> Veto | None:
    ood = ood_score(known, source) if source and source != APPEARANCE else None
    if ood is None or APPEARANCE not in known:
        return None
    return fit_veto(ood, known[APPEARANCE].details["distance"])
