"""Names the step that will help: serve, calibrate, retune, adapt, train again, or label more.

`drift` and every job that certifies end with it. It rests on how many of the images the gates
stop, whether the model has lost accuracy on them, and how many labels the claims would take.
"""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from demur.bundle.contents import Bundle
from demur.certify.needs import Need, needs
from demur.certify.split_choice import ROOM, about, further_units, growth, shortfall
from demur.claims.binomial import BinomialTest, lower_bound
from demur.datasets.splits import Splits
from demur.evaluation import intervals
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Estimate
from demur.evaluation.verdicts import FAILURES_OF_A_LARGE_SAMPLE
from demur.policy.bounds import levels
from demur.policy.decision import gated
from demur.policy.labels import tallies
from demur.policy.rules import calls_never_made, is_certified
from demur.policy.scored import ScoreTable
from demur.policy.units import Setting, Units
from demur.schema.manifest import Calibration, Gates, Graph, Manifest, Policy, Precision, Tuning
from demur.text import percent

Step: TypeAlias = Literal["serve", "calibrate", "retune", "adapt", "train", "label"]

# The gates stop about 2% of ordinary images. Up to this share, new ones are not worth their labels.
_MOST_STOPPED = 0.1
# A smaller loss of accuracy is less than heads on a few hundred labels would give away.
_LEAST_LOSS = 0.03
# A threshold that answers fewer is not worth more labels. Nor is one whose rate nearly fails.
_LEAST_ANSWERED, _MOST_OF_THE_RISK = 0.2, 0.8
_LEAST_GROWTH = 1.5
# On fewer labels than this, an adapted model says little about what its encoder can do.
_ENOUGH_TO_FIT = 200
_LABEL = "Label {}, at random, and run this again."


class Advice(NamedTuple):
    step: Step
    words: str
    """Why, and the command."""


def on_drift(model: str, *, stopped: float, unfamiliar: float) -> Advice:
    """Without labels. `unfamiliar` is the share of the images with a low OOD p-value."""
    if max(stopped, unfamiliar) > 0.5:
        why = "Most of them are unlike what the model learnt from, so its guesses are in doubt."
        return _new_heads(model, why)
    return _same_heads(model, stopped)


def after_calibrating(
    model: str, old: Bundle, new: Bundle, served: Precision, splits: Splits
) -> Advice | None:
    """What would do better than `new`, which is `old` certified again. None if nothing would."""
    now, classes = new.scores(served, "calibration"), len(new.manifest.classes)
    graph, policy = new.manifest.graphs[served], new.manifest.policy
    if loss := _loss(now, old.scores(served, "calibration"), classes):
        return _new_heads(model, f"On these images, its {loss} when it was last certified.")
    stopped = _stopped(now, graph.tuning.gates, classes)
    was_enough = old.manifest.graphs[served].calibration.in_force("label", policy.risk)
    has_lapsed = was_enough and not is_certified(policy, graph.calibration)
    is_hopeless = math.isinf(_growth(new.manifest, graph.tuning, now, splits))
    if is_hopeless and (stopped > _MOST_STOPPED or has_lapsed):
        why = f"Even with no gates, it errs too often on these images for {percent(policy.risk)}."
        return _new_heads(model, why)
    return _same_heads(model, stopped) if stopped > _MOST_STOPPED else None


def after_adapting(model: str, old: ModelRun, new: ModelRun, splits: Splits) -> Advice | None:
    """Whether the old heads, on the same images, were the better ones."""
    classes, tuning = new.classifier.info.classes, old.classifier.graph.tuning
    if old.classifier.info.classes != classes:
        return None
    if loss := _loss(new.table, old.table, len(classes)):
        why = f"The new heads' {loss} for the old ones."
    elif is_certified(new.policy, new.classifier.graph.calibration):
        return None
    elif old.wrong.sum() <= new.wrong.sum():
        why = "The old heads do no worse here, and need no labels to be fitted."
    else:
        return None
    drawn = old.table.as_units(np.flatnonzero(old.independent))
    if math.isinf(times := _growth(new.classifier.bundle.manifest, tuning, drawn, splits)):
        return None
    step, words = _same_heads(model, _stopped(drawn, tuning.gates, len(classes)))
    sample = f"{about(len(drawn.labels) * times)} {splits.data.unit}s"
    return Advice(step, f"{why} {words} Use a new random sample of about {sample}.")


def on_result(out: str, bundle: Bundle, served: Precision, splits: Splits) -> Advice:
    """For a bundle that was just written to `out`, if no other model would do better."""
    manifest, model, units = bundle.manifest, shlex.quote(out), f"{splits.data.unit}s"
    policy, graph = manifest.policy, manifest.graphs[served]
    if is_certified(policy, graph.calibration):
        return _for_triage(policy, graph.calibration, splits) or _serve(model, policy, graph)
    table = bundle.scores(served, "calibration")
    times, doubt = _growth(manifest, graph.tuning, table, splits), ""
    too_few = shortfall(_on_labels(policy, splits))
    asked = needs(policy, splits.calibration)
    was_tested = shortfall(each for each in asked if each.bound.rule == "label") <= 1
    if math.isinf(times) and splits.sizes.get("fit", _ENOUGH_TO_FIT) < _ENOUGH_TO_FIT:
        times = max(_ENOUGH_TO_FIT / splits.sizes["fit"], too_few, _LEAST_GROWTH)
        return Advice("label", _LABEL.format(further_units(policy, splits, at_least=times)))
    if math.isinf(times):
        again = "again, on more images of this kind or with a stronger --backbone."
        if (to_tell := _growth_to_tell(manifest, graph.tuning, table, splits)) <= 1:
            return Advice(
                "train",
                f"Every threshold that accepts over {_LEAST_ANSWERED:.0%} of the {units} errs too "
                f"often to prove {percent(policy.risk)}, so it needs a better model. Train {again}",
            )
        times = max(to_tell, too_few, _LEAST_GROWTH)
        doubt = (
            f" It erred often, but this sample is too small to tell whether it can "
            f"reach {percent(policy.risk)}. It may also help to train {again}"
        )
    if was_tested and not graph.calibration.may_grow:  # This sample has had its one try.
        sample = about(len(set(splits.calibration.units)) * times)
        return Advice(
            "label",
            f"Label a new random sample of about {sample} {units}, and run demur calibrate {model} "
            f"DATA --out NEW. Do not try seeds until one passes: that voids the claim.{doubt}",
        )
    return Advice("label", _LABEL.format(further_units(policy, splits, at_least=times)) + doubt)


def before_any_test(old: Manifest, policy: Policy, splits: Splits, *, new_gates: bool) -> Advice:
    """For a sample too small to be scored. `old` tells how rare the critical classes may be."""
    mix = old.graphs["float32"].calibration.class_mix(old.classes)
    share = sum(mix.get(name, 0) for name in policy.critical) / max(sum(mix.values()), 1)
    asked = needs(policy, splits.calibration, new_gates=new_gates)
    for_errors = ROOM * shortfall(e for e in asked if e.bound.name == "errors" and e.units)
    more = further_units(
        policy, splits, at_least=for_errors, new_gates=new_gates, critical_share=share
    )
    return Advice("label", _LABEL.format(more))


def _for_triage(policy: Policy, calibration: Calibration, splits: Splits) -> Advice | None:
    """What would give triage a call that it never makes."""
    if not (never := calls_never_made(policy, calibration)):
        return None
    effect = "every image would wait for a person" if "clear" in never else "none would go first"
    why = f"Do not serve it yet: its triage calls nothing {' or '.join(never)}, so {effect}."
    whole = calibration.in_force("triage", series=bool(policy.series))[None]
    if whole.bounds.keys() != levels(policy, "triage").keys():
        more = further_units(policy, splits)
        return Advice("label", f"{why} {_LABEL.format(more)}")
    return Advice(
        "train",
        f"{why} Some critical images score as low as any other. Train again, on more critical "
        "images or with a stronger --backbone.",
    )


def _serve(model: str, policy: Policy, graph: Graph) -> Advice:
    failed = graph.calibration.shortfalls
    asked = (None, policy.risk)  # Triage has no risk to choose.
    check = "Check"
    if any(e.stratum and e.risk in asked and e.series == bool(policy.series) for e in failed):
        check = "Some strata are not fully certified. If a person can take their images, check"
    return Advice(
        "serve",
        f"{check} it on images that it has not met, with demur evaluate {model} DATA --report "
        f"report.html. Then run demur serve {model}.",
    )


def _new_heads(model: str, why: str) -> Advice:
    command = f"demur adapt {shlex.quote(model)} DATA --out NEW"
    return Advice("adapt", f"{why} Calibrating cannot mend that. Fit new heads with {command}.")


def _same_heads(model: str, stopped: float) -> Advice:
    command = f"demur calibrate {shlex.quote(model)} DATA --out NEW"
    if stopped <= _MOST_STOPPED:
        return Advice("calibrate", f"Its gates still suit these images, so run {command}.")
    why = f"Its gates stop {stopped:.0%} of these images, and need to be placed again"
    return Advice("retune", f"{why}: run {command} --retune.")


def _stopped(table: ScoreTable, gates: Gates, classes: int) -> float:
    """The share of the known images that the gates stop, or 0 if chance could explain it."""
    stopped = gated(table.evidence, gates)[table.labels < classes]
    least = lower_bound(successes=int(stopped.sum()), units=len(stopped))
    return float(stopped.mean()) if least > _MOST_STOPPED / 2 else 0


def _loss(now: ScoreTable, before: ScoreTable, classes: int) -> str | None:
    """Say how the accuracy has fallen, if beyond chance. Another class mix is no fall."""
    shared = np.intersect1d(now.labels, before.labels)
    if not len(shared := shared[shared < classes]):
        return None
    mix = np.bincount(now.labels, minlength=classes)

    def accuracies(table: ScoreTable) -> list[Estimate]:
        rows = np.flatnonzero(np.isin(table.labels, shared))
        labels, groups = table.labels[rows], rows if table.groups is None else table.groups[rows]
        right = table.evidence.guess[rows] == labels
        as_now = mix[labels] / np.bincount(labels)[labels]
        plain = intervals.share(right, as_now, groups)
        assert plain
        return [plain, intervals.mean_recall(right, labels, groups)]

    names = "accuracy", "balanced accuracy"
    for name, low, high in zip(names, accuracies(now), accuracies(before), strict=True):
        chance = math.hypot(low.high - low.value, high.value - high.low)
        if high.value - low.value > max(chance, _LEAST_LOSS):
            return f"{name} is {low.value:.0%}, against {high.value:.0%}"
    return None


def _on_labels(policy: Policy, splits: Splits) -> list[Need]:
    """A bound with no unit to count is left out, since no sample's size could be told from it."""
    return [e for e in needs(policy, splits.calibration) if e.bound.rule == "label" and e.units]


def _growth(manifest: Manifest, tuning: Tuning, table: ScoreTable, splits: Splits) -> float:
    """How many times larger a calibration sample the claims would take, with no gate in the way.

    It is infinite if the errors are too many at every threshold.
    """
    times = [
        _units_to_pass(errors / accepted, need.level, need.test) / accepted
        for need, errors, accepted in _wide_thresholds(manifest, tuning, table, splits)
        if errors <= _MOST_OF_THE_RISK * need.level * accepted
    ]
    for_every_bound = growth(manifest.policy, splits.calibration)
    return max(min(times, default=math.inf), for_every_bound, _LEAST_GROWTH)


def _growth_to_tell(manifest: Manifest, tuning: Tuning, table: ScoreTable, splits: Splits) -> float:
    """How many times larger a sample would show that its errors are too many, and no bad luck."""
    in_doubt = [
        FAILURES_OF_A_LARGE_SAMPLE / (need.level * need.units)
        for need, errors, accepted in _wide_thresholds(manifest, tuning, table, splits)
        if lower_bound(successes=errors, units=accepted) <= _MOST_OF_THE_RISK * need.level
    ]
    return min(in_doubt, default=0)


def _wide_thresholds(
    manifest: Manifest, tuning: Tuning, table: ScoreTable, splits: Splits
) -> Iterator[tuple[Need, int, int]]:
    """The errors and the accepted units at each threshold that is worth having, without gates.

    `table` has one image of each unit. That also stands for a series, which seldom does worse than
    one of its frames.
    """
    gates = tuning.gates.model_copy(update={"ood": None, "quality": None})
    setting = Setting(manifest.classes, manifest.policy, gates, tuning.candidates)
    table = replace(table, weights=np.ones(len(table.labels)))
    units = Units.of_images(table, setting, splits.data.unit)
    asked = _on_labels(manifest.policy, splits)
    for need in (each for each in asked if each.bound.name == "errors"):
        tally = tallies(units.within(need.stratum), ["errors"])["errors"]
        for errors, accepted in map(tally.at, range(len(units.candidates))):
            if accepted > _LEAST_ANSWERED * tally.units:
                yield need, errors, accepted


def _units_to_pass(rate: float, level: float, test: BinomialTest) -> int:
    """With room for one more error than `rate` would bring."""
    errors = 1
    while (wanted := 1 + math.floor(rate * (units := test.least_units(level, errors)))) > errors:
        errors = wanted
    return units
