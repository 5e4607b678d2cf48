"""What a model's decisions come to: by risk, rule, stratum, class and subgroup."""

from dataclasses import replace

from demur.evaluation.cases import Cases
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import ClassFigures, Figures, RuleFigures, Served
from demur.evaluation.subgroups import divisions
from demur.evaluation.triage import screening
from demur.policy.labels import frames_read
from demur.policy.strata import cuts_under
from demur.schema.arrays import Floats


def served(run: ModelRun, mix: Floats | None = None) -> Served:
    """With `mix`, each class counts as much as its share there."""
    *series, images = (_served(run, replace(each, mix=mix)) for each in run.served)
    return images.model_copy(update={"series": series[0] if series else None})


def _served(run: ModelRun, cases: Cases) -> Served:
    certified = run.classifier.graph.calibration.certified("label", series=cases.kind == "series")
    triage = replace(cases, labels={})
    return Served(
        **dict(cases.figures(verdict=cases.verdict())),
        kind=cases.kind,
        risk=cases.labels[None].risk if cases.labels else None,
        certificates=[
            _rule(replace(cases, labels=each, triage={}))
            for each in certified
            if not cases.units.labels_differ
        ],
        triage=screening(triage, _rule(triage)) if cases.triage else None,
        classes=[_class(run, cases, index) for index in run.order],
        subgroups=_subgroups(run, cases) if cases.mix is None else {},
    )


def _rule(cases: Cases) -> RuleFigures:
    made, claims, frames = cases.outcomes, cases.labels or cases.triage, None
    if cases.labels and cases.kind == "series":
        frames = frames_read(cases.units, cuts_under(claims, made.strata)("accept_from")).mean()
    has_strata = len(claims) > 1 and cases.mix is None
    strata = dict.fromkeys([*cases.policy.stratum_names, *made.strata] if has_strata else ())
    return RuleFigures(
        **dict(cases.figures(verdict=cases.verdict())),
        risk=claims[None].risk,
        mean_frames=frames,
        strata={name: cases.figures(made.within(name), cases.verdict(name)) for name in strata},
    )


def _class(run: ModelRun, cases: Cases, index: int) -> ClassFigures:
    made = cases.outcomes
    return ClassFigures(
        **dict(cases.figures(made.labels == index)),
        name=run.classes[index],
        critical=bool(run.critical[index]),
        false_labels=cases.rate(made.wrong, made.accepted & (made.guesses == index)),
    )


def _subgroups(run: ModelRun, cases: Cases) -> dict[str, dict[str, Figures]]:
    """A series belongs where its first frame does."""
    return {
        title: {value: cases.figures(members) for value, members in parts.items()}
        for column, cells in run.values.items()
        for title, parts in divisions(
            column, [cells[row] for row in cases.rows], are_names=column == run.policy.strata
        ).items()
    }
