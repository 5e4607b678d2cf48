"""The steps of wrapping, and what is said along the way. ONNX and torch models share them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from demur.bundle.store import check_destination
from demur.cli.data import load_labelled
from demur.cli.options import resolve_policy
from demur.cli.output import say, warn
from demur.cli.summary import finish, show_outlook
from demur.datasets import Example, class_names
from demur.datasets.examples import composed
from demur.datasets.labelled import LabelledImages
from demur.reporting.bundle_tables import NEW_DATA, null_fields
from demur.schema.arrays import Ints
from demur.schema.errors import UsageError
from demur.schema.manifest import Manifest, Preprocessing
from demur.wrapping import pipeline
from demur.wrapping.conventions import InputForm, OutputKind
from demur.wrapping.diagnosis import check_accuracy
from demur.wrapping.source import Declared, Source


@dataclass(frozen=True, kw_only=True)
class Job:
    """Labelled images, and how the model reads them."""

    examples: Sequence[Example]
    classes: Sequence[str] | None
    size: int
    fit: Literal["resize", "crop"]
    form: InputForm
    output: OutputKind
    seed: int

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(size=self.size, fit=self.fit)

    def declared(self) -> Declared:
        classes = [composed(name) for name in self.classes or class_names(self.examples)]
        if len(set(classes)) < max(len(classes), 2):
            raise UsageError(
                f"The classes are {', '.join(classes)}. Name at least two, each once, in --classes."
            )
        return Declared(classes=classes, size=self.size, form=self.form, output=self.output)

    def read(self, source: Source) -> tuple[LabelledImages, dict[str, Ints]]:
        """The images and their splits, once the model has shown that it can classify them."""
        data = load_labelled(self.examples, self.declared().classes, self.preprocessing)
        parts = pipeline.deal(data, seed=self.seed)
        if doubt := check_accuracy(source, self.form, data.subset(parts["plugin"])):
            warn(doubt)
        return data, parts


def wrap_model(
    open_source: Callable[[Declared], Source],
    job: Job,
    *,
    out: Path,
    overwrite: bool,
    risk: float | None,
    critical: str | None,
    critical_risk: float | None,
) -> None:
    check_destination(out, overwrite=overwrite)
    declared, seed = job.declared(), job.seed
    policy = resolve_policy(
        declared.classes, risk=risk, critical=critical, critical_risk=critical_risk
    )
    source = open_source(declared)
    warn(NEW_DATA)
    data, parts = job.read(source)
    splits = pipeline.Splits(**{name: data.subset(rows) for name, rows in parts.items()})
    show_outlook(policy, splits.calibration)

    say(f"Fitting on {len(splits.plugin):,} images")
    base = source.base(splits.plugin, seed=seed)
    for note in base.notes:
        say(note)
    draft = pipeline.draft_of(base, declared, job.preprocessing, splits, seed=seed)
    say(f"Tuning on {len(splits.tune):,} and calibrating on {len(splits.calibration):,}")
    bundle = pipeline.certify(draft, splits, policy=policy, seed=seed)
    _say_what_is_missing(bundle.manifest)
    finish(bundle, out, data=data, parts=parts, seed=seed, overwrite=overwrite)


def _say_what_is_missing(manifest: Manifest) -> None:
    tuning = manifest.graphs["float32"].tuning
    say(f"These fields of the Answer will be null: {', '.join(null_fields(manifest, tuning))}.")
    if tuning.gates.ood is None:
        warn(
            "THERE IS NO OUT-OF-DISTRIBUTION GATE. The model has no layer with weights before its "
            "output, so a foreign image is accepted whenever the model is sure of it. Name a "
            "feature tensor with --features."
        )
    if tuning.gates.quality is None:
        warn("There is no quality gate, as the model has no early layers. It never says retake.")
