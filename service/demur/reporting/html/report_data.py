"""The figures and per-image results that a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

from demur.bundle.contents import Bundle
from demur.certify.calibration import drawn_rows
from demur.datasets import Example
from demur.datasets.labelled import LabelledImages
from demur.evaluation.assessment import findings
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Findings
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.scorer import Scorer
from demur.progress import SILENT, Progress
from demur.reporting.bundle_tables import served_on_cpu
from demur.runtimes import Runtime
from demur.schema.manifest import Precision


def as_on_a_cpu(
    bundle: Bundle, name: str, cached: Mapping[Precision, Runtime] | None
) -> Classifier:
    """A new bundle's classifier. `cached` runtimes give the same outputs with less work."""
    choice = RuntimeChoice(device="cpu", precision=served_on_cpu(bundle.manifest))
    model = Classifier(bundle, name=name, choice=choice)
    if runtime := (cached or {}).get(model.info.precision):
        model.scorer = Scorer(runtime, bundle.manifest.methods)
    return model


@dataclass(frozen=True)
class ReportData:
    findings: Findings
    run: ModelRun
    foreign: Mapping[str, ModelRun]
    is_calibration: bool = False
    """The images are the very ones that certified the thresholds."""
    pictured: Sequence[Example] | None = None
    """Where thumbnails come from. None keeps pixels and file names out of the report."""

    @classmethod
    def of_calibration(
        cls,
        bundle: Bundle,
        split: LabelledImages,
        *,
        name: str,
        seed: int,
        cached: Mapping[Precision, Runtime] | None = None,
        progress: Progress = SILENT,
    ) -> Self:
        """Run the graph that a CPU serves on the images that its certificates counted."""
        model = as_on_a_cpu(bundle, name, cached)
        counted = split if bundle.manifest.policy.series else split.subset(drawn_rows(split, seed))
        run = ModelRun.of(
            model, counted, progress=progress, name="its calibration split", seed=seed
        )
        left_out = cast("dict[str, int]", bundle.manifest.provenance.get("left_out", {}))
        return cls(findings(run, ood={}, left_out=left_out), run, {}, is_calibration=True)
