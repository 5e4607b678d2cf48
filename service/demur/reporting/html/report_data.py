"""The bundle, figures and per-image results that a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from demur.bundle.contents import Bundle
from demur.bundle.seen import Seen
from demur.datasets import Example
from demur.datasets.labelled import LabelledImages
from demur.evaluation.assessment import assess
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Findings
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import score_images
from demur.inference.graph_choice import RuntimeChoice
from demur.reporting.bundle_tables import served_on_cpu


@dataclass(frozen=True, kw_only=True)
class ReportData:
    bundle: Bundle
    findings: Findings
    run: ModelRun
    foreign: Mapping[str, ModelRun] = field(default_factory=dict)
    is_calibration: bool = False
    """The images are the very ones that certified the thresholds."""
    pictured: Sequence[Example] | None = None
    """Where thumbnails come from. None keeps pixels and file names out of the report."""

    @classmethod
    def of_calibration(cls, bundle: Bundle, units: LabelledImages, *, name: str) -> Self:
        """Run the graph that a CPU serves on the images that its certificates counted."""
        classifier = Classifier(
            bundle,
            name=name,
            choice=RuntimeChoice(device="cpu", precision=served_on_cpu(bundle.manifest)),
        )
        scored = score_images(
            classifier.scorer, classifier.graph.tuning, units, critical=classifier.critical
        )
        run = ModelRun.of(
            classifier, classifier.certificate(), units, scored, record=Seen.of(bundle)
        )
        findings = Findings(**dict(assess(run, ood={})), against=None)
        return cls(bundle=bundle, findings=findings, run=run, is_calibration=True)
