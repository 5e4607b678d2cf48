"""An adapted model beside the one that it came from, on the same images."""

import numpy as np

from demur.evaluation import intervals
from demur.evaluation.grades import agreement
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Estimate
from demur.reporting.bundle_tables import Section, Table
from demur.reporting.evaluation_tables import number_text
from demur.scores.combine import critical_probability
from demur.text import percent


def side_by_side(old: ModelRun, new: ModelRun) -> Section:
    """The images are the new model's calibration split."""
    classes = new.classifier.info.classes
    knows_them = {*classes} <= {*old.classifier.info.classes}
    before, after = _figures(old, new, knows_them=knows_them), _figures(new, new, knows_them=True)
    rows = [[name, before.get(name, "-"), figure] for name, figure in after.items()]
    note = (
        "The intervals are 95%. These images also set the new model's thresholds, so its last "
        "three figures may be a little kind."
    )
    note += "" if knows_them else " The old model does not know these classes."
    if within := new.policy.within:
        note += f" Accuracy counts exact grades, but an answer is wrong only if over {within} off."
    if knows_them and old.policy.within != within:
        note += f" The old model's answers are wrong if over {old.policy.within} off."
    title = f"On the {len(new.labels):,} images that the new model was not fitted on"
    return Section(title, Table(["", "Old", "New"], rows), note)


def _figures(run: ModelRun, new: ModelRun, *, knows_them: bool) -> dict[str, str]:
    known, groups, made = new.known, run.groups, run.images.outcomes
    right, figures = (run.guesses == run.labels)[known], {}
    if knows_them:
        figures["Accuracy"] = intervals.share(right, np.ones(len(right)), groups[known])
        balanced = intervals.mean_recall(right, run.labels[known], groups[known])
        figures["Balanced accuracy"] = balanced
    if (within := new.policy.within) and run.policy.within == within and knows_them:
        close = intervals.share(~made.wrong[known], np.ones(len(right)), groups[known])
        figures[f"At most {within} off"] = close
    if knows_them and new.policy.critical:
        critical = new.policy.critical_mask(run.classifier.info.classes)
        scores = critical_probability(run.scored.probabilities, critical)[known]
        truly = new.images.outcomes.truly_critical[known]
        figures["AUROC for the critical classes"] = intervals.auroc(scores, truly, groups[known])
    shown = {name: _with_interval(each) for name, each in figures.items()}
    if run.policy.grades == new.policy.grades and (kappa := agreement(run).get("kappa")):
        shown["Quadratic kappa"] = number_text(kappa)
    shown["Stopped by the gates"] = f"{run.verdicts.gated[known].mean():.1%}"
    risk = run.images.labels[None].risk if run.images.labels else None
    at = f" at a risk of {percent(risk)}" if risk else ", with no certificate"
    shown["Answered"] = f"{made.accepted.mean():.1%}{at}"
    shown["Wrong answers"] = f"{np.sum(made.accepted & made.wrong):,} of {made.accepted.sum():,}"
    return shown


def _with_interval(found: Estimate | None) -> str:
    return f"{found.value:.1%} ({found.low:.1%} to {found.high:.1%})" if found else "-"
