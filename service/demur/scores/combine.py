"""Picks, from all the methods' scores, the one that each field of the Answer uses."""

from collections.abc import Mapping
from dataclasses import dataclass

from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Scale, Sources, Tuning, Veto
from demur.scores.appearance import APPEARANCE, with_veto
from demur.scores.grades import WITHIN, best_guess, probability_within
from demur.scores.joint import JOINT, joint_ood, joint_selection
from demur.scores.method_scores import Decomposition, MethodScores
from demur.scores.numerics import temper
from demur.scores.quality import FOREIGN, SPOILT
from demur.scores.sync import smp

CRITICAL_PROBABILITY = "critical_probability"


@dataclass(slots=True)
class Evidence:
    """All that a decision reads."""

    guess: Ints
    selection: Floats
    ood: Floats | None = None
    unfamiliar: Floats | None = None
    """The quality head's probability of spoilt or foreign."""
    spoilt: Bools | None = None
    """Whether it finds spoilt the likelier of the two."""
    deferral: Floats | None = None


@dataclass(slots=True)
class Scores:
    evidence: Evidence
    probabilities: Floats
    confidence: Floats
    smp: Floats
    uncertainty: Decomposition | None
    quality: Floats | None
    deferrals: dict[str, Floats]
    """Every score that could drive the critical gate; empty without critical classes."""
    by_method: Mapping[str, MethodScores]


def tuned_scores(by_method: Mapping[str, MethodScores], tuning: Tuning, critical: Bools) -> Scores:
    """As a graph is served."""
    return combine(
        by_method,
        sources=tuning.sources,
        temperature=tuning.temperature,
        veto=tuning.veto,
        critical=critical,
        scale=tuning.scale,
    )


def combine(
    by_method: Mapping[str, MethodScores],
    *,
    sources: Sources,
    temperature: float,
    veto: Veto | None,
    critical: Bools,
    scale: Scale | None,
) -> Scores:
    """`critical` marks the critical classes."""
    raw = by_method[sources.probabilities].probabilities
    assert raw is not None
    probabilities = temper(raw, temperature)
    confidence = probabilities.max(axis=1)
    power = smp(confidence)
    guess = best_guess(probabilities, sources.guess, scale)
    if sources.selection == WITHIN:
        assert scale
        selection: Floats | None = probability_within(probabilities, guess, scale)
    else:
        selection = selection_score(by_method, sources.selection, power)
    assert selection is not None
    uncertainty = by_method[sources.uncertainty].uncertainty if sources.uncertainty else None
    deferrals = _deferrals(probabilities, uncertainty, critical)
    evidence = Evidence(
        guess=guess,
        selection=selection,
        ood=ood_score(by_method, sources.ood) if sources.ood else None,
        deferral=deferrals.get(sources.deferral or ""),
    )
    if veto and evidence.ood is not None:
        evidence.ood = with_veto(evidence.ood, by_method[APPEARANCE].details["distance"], veto)
    quality = by_method["quality"].quality if "quality" in by_method else None
    if quality is not None:
        evidence.unfamiliar = quality[:, SPOILT] + quality[:, FOREIGN]
        evidence.spoilt = quality[:, SPOILT] > quality[:, FOREIGN]
    return Scores(
        evidence, probabilities, confidence, power, uncertainty, quality, deferrals, by_method
    )


def selection_score(
    by_method: Mapping[str, MethodScores], source: str, smp: Floats
) -> Floats | None:
    if source == JOINT:
        return joint_selection(by_method, smp)
    return smp if source == "smp" else by_method[source].selection


def ood_score(by_method: Mapping[str, MethodScores], source: str) -> Floats | None:
    return joint_ood(by_method) if source == JOINT else by_method[source].ood


def critical_probability(probabilities: Floats, critical: Bools) -> Floats:
    """The critical classes' summed probability. It is float64, though a bundle stores float32."""
    total: Floats = probabilities.sum(1, float, where=critical)
    return total


def _deferrals(
    probabilities: Floats, uncertainty: Decomposition | None, critical: Bools
) -> dict[str, Floats]:
    if not 0 < sum(critical.tolist()) < len(critical):
        return {}
    scores = {}
    if uncertainty:
        if uncertainty.per_class:
            scores["cbec"] = uncertainty.per_class.cbec(critical)
            scores["c_max"] = uncertainty.per_class.c_max(critical)
        scores["mi"] = uncertainty.epistemic
        scores["entropy"] = uncertainty.aleatoric + uncertainty.epistemic
    return scores | {CRITICAL_PROBABILITY: critical_probability(probabilities, critical)}
