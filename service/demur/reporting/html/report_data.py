"""The figures and per-image results that a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from demur.bundle.contents import Bundle
from demur.datasets import Example
from demur.datasets.labelled import LabelledImages
from demur.evaluation.assessment import assess
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Findings
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.opening import open_bundle
from demur.reporting.bundle_tables import served_on_cpu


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
    def of_calibration(cls, bundle: Bundle, units: LabelledImages, *, name: str) -> Self:
        """Run the graph that a CPU serves on the images that its certificates counted."""
        choice = RuntimeChoice(device="cpu", precision=served_on_cpu(bundle.manifest))
        model = open_bundle(bundle, name=name, choice=choice).require(Classifier)
        run = ModelRun.of(model, units, name="its calibration split")
        findings = Findings(**dict(assess(run, ood={})), against=None)
        return cls(findings, run, {}, is_calibration=True)
