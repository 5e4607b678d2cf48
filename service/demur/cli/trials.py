"""Running one or two models over the images of an evaluation, with progress and refusals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from demur.bundle.locate import find_bundle
from demur.bundle.seen import Seen
from demur.bundle.store import read_bundle
from demur.cli.data import UNLABELLED, load_labelled, refuse_seen
from demur.cli.output import progress
from demur.datasets import Example, label_indices
from demur.evaluation.assessment import assess, compare
from demur.evaluation.results import Evaluation, Findings
from demur.evaluation.scoring import score_images
from demur.evaluation.trial import Trial
from demur.predictor import Engine
from demur.schema.manifest import Precision
from demur.schema.model_info import Device, RuntimeName


@dataclass(frozen=True)
class Contender:
    engine: Engine
    seen: Seen

    @classmethod
    def open(
        cls,
        model: str,
        *,
        runtime: RuntimeName,
        device: Device,
        precision: Precision | Literal["auto"],
    ) -> Self:
        name, folder = find_bundle(model)
        bundle = read_bundle(folder)
        engine = Engine(bundle, name=name, runtime=runtime, device=device, precision=precision)
        return cls(engine, Seen.of(bundle))


def judge(
    model: Contender,
    examples: Sequence[Example],
    *,
    ood: Mapping[str, Sequence[Example]],
    against: Contender | None,
    risk: float | None,
    allow_seen: bool,
) -> Findings:
    for each in filter(None, (model, against)):  # Refuse what can be refused before the long wait.
        each.engine.certificate(risk)
        label_indices(examples, each.engine.info.classes)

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
        seen = int(contender.seen.matches(data).sum())
        return Trial.of(engine, engine.certificate(risk), data, scored, seen=seen)

    def measure(contender: Contender) -> tuple[Trial, Evaluation]:
        trial = run(contender, examples, contender.engine.info.classes)
        foreign = {name: run(contender, images, [UNLABELLED]) for name, images in ood.items()}
        return trial, assess(trial, ood=foreign)

    trial, figures = measure(model)
    comparison = None
    if against:
        old_trial, old_figures = measure(against)
        comparison = compare(trial, old_trial, old_figures=old_figures)
    return Findings(**dict(figures), against=comparison)
