"""Running one or two models over the images of an evaluation, with progress and refusals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from demur.bundle.contents import Bundle
from demur.bundle.seen import Seen
from demur.cli.data import UNLABELLED, load_labelled, refuse_seen
from demur.cli.output import progress
from demur.datasets import Example, label_indices
from demur.evaluation.assessment import assess, compare
from demur.evaluation.predictions import Trial
from demur.evaluation.prevalence import complete_mix, reweight
from demur.evaluation.results import Findings
from demur.inference.classifier import Engine
from demur.inference.dataset_scores import score_images
from demur.reporting.html.report_data import Subject
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName


@dataclass(frozen=True)
class Contender:
    bundle: Bundle
    engine: Engine
    seen: Seen

    @classmethod
    def open(
        cls,
        bundle: Bundle,
        *,
        name: str,
        runtime: RuntimeName,
        device: Device,
        precision: PrecisionChoice,
    ) -> Self:
        engine = Engine(bundle, name=name, runtime=runtime, device=device, precision=precision)
        return cls(bundle, engine, Seen.of(bundle))


def judge(
    model: Contender,
    examples: Sequence[Example],
    *,
    ood: Mapping[str, Sequence[Example]],
    against: Contender | None,
    risk: float | None,
    allow_seen: bool,
    prevalence: Mapping[str, float] | None,
) -> Subject:
    for each in filter(None, (model, against)):  # Refuse what can be refused before the long wait.
        each.engine.certificate(risk)
        label_indices(examples, each.engine.info.classes)
    if prevalence:
        known = model.engine.info.classes
        complete_mix(prevalence, classes=known, labels=label_indices(examples, known))

    def run(contender: Contender, images: Sequence[Example], classes: Sequence[str]) -> Trial:
        engine = contender.engine
        data = load_labelled(images, classes, engine.info.preprocessing)
        if not allow_seen:
            fix = "Use other images, or pass --allow-seen for figures that flatter it."
            refuse_seen(contender.seen, data, model=engine.info.name, fix=fix)
        with progress("Scoring images", len(data)) as advance:
            scored = score_images(
                engine.scorer,
                engine.graph.tuning,
                data,
                critical=engine.critical,
                on_progress=advance,
            )
        return Trial.of(engine, engine.certificate(risk), data, scored, record=contender.seen)

    def measure(contender: Contender) -> tuple[Trial, dict[str, Trial]]:
        trial = run(contender, examples, contender.engine.info.classes)
        foreign = {name: run(contender, images, [UNLABELLED]) for name, images in ood.items()}
        return trial, foreign

    trial, foreign = measure(model)
    comparison = None
    if against:
        old_trial, old_foreign = measure(against)
        comparison = compare(trial, old_trial, old_figures=assess(old_trial, ood=old_foreign))
    findings = Findings(
        **dict(assess(trial, ood=foreign)),
        against=comparison,
        prevalence=reweight(trial, prevalence) if prevalence else None,
    )
    return Subject(bundle=model.bundle, findings=findings, trial=trial, foreign=foreign)
