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
from demur.evaluation.model_run import ModelRun
from demur.evaluation.prevalence import complete_mix, reweight
from demur.evaluation.results import Findings
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import score_images
from demur.inference.graph_choice import RuntimeChoice
from demur.reporting.html.report_data import ReportData
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName


@dataclass(frozen=True)
class Contender:
    bundle: Bundle
    classifier: Classifier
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
        classifier = Classifier(bundle, name=name, choice=RuntimeChoice(runtime, device, precision))
        return cls(bundle, classifier, Seen.of(bundle))


def judge(
    model: Contender,
    examples: Sequence[Example],
    *,
    ood: Mapping[str, Sequence[Example]],
    against: Contender | None,
    risk: float | None,
    allow_seen: bool,
    prevalence: Mapping[str, float] | None,
) -> ReportData:
    for each in filter(None, (model, against)):  # Refuse what can be refused before the long wait.
        each.classifier.certificate(risk)
        label_indices(examples, each.classifier.info.classes)
    if prevalence:
        known = model.classifier.info.classes
        complete_mix(prevalence, classes=known, labels=label_indices(examples, known))

    def score(contender: Contender, images: Sequence[Example], classes: Sequence[str]) -> ModelRun:
        classifier = contender.classifier
        data = load_labelled(images, classes, classifier.info.preprocessing)
        if not allow_seen:
            fix = "Use other images, or pass --allow-seen for figures that flatter it."
            refuse_seen(contender.seen, data, model=classifier.info.name, fix=fix)
        with progress("Scoring images", len(data)) as advance:
            scored = score_images(
                classifier.scorer,
                classifier.graph.tuning,
                data,
                critical=classifier.critical,
                on_progress=advance,
            )
        return ModelRun.of(
            classifier, classifier.certificate(risk), data, scored, record=contender.seen
        )

    def measure(contender: Contender) -> tuple[ModelRun, dict[str, ModelRun]]:
        run = score(contender, examples, contender.classifier.info.classes)
        foreign = {name: score(contender, images, [UNLABELLED]) for name, images in ood.items()}
        return run, foreign

    run, foreign = measure(model)
    comparison = None
    if against:
        old_run, old_foreign = measure(against)
        comparison = compare(run, old_run, old_figures=assess(old_run, ood=old_foreign))
    findings = Findings(
        **dict(assess(run, ood=foreign)),
        against=comparison,
        prevalence=reweight(run, prevalence) if prevalence else None,
    )
    return ReportData(bundle=model.bundle, findings=findings, run=run, foreign=foreign)
