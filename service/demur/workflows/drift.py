"""The job behind `demur drift`."""

from collections.abc import Iterator

from demur.datasets import find_images
from demur.inference.classifier import Classifier
from demur.inference.files import answer_files
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.task import AnswerDict
from demur.loading.opening import open_model
from demur.monitoring.drift import DriftReport, measure_drift
from demur.progress import SILENT, Progress
from demur.schema.errors import DemurError
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName
from demur.workflows.arguments import Paths, StrPath, checked


@checked
def drift(
    model: StrPath,
    images: Paths,
    *,
    source: str | None = None,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
) -> DriftReport:
    classifier = open_model(model, RuntimeChoice(runtime, device, precision)).require(Classifier)
    terms = classifier.terms(site=source)
    files = list(dict.fromkeys(find_images(images)))

    def answers(progress: Progress) -> Iterator[AnswerDict]:
        with progress.steps("Scoring", len(files)) as advance:
            for file, result in answer_files(classifier, files, terms=terms):
                advance(1)
                if isinstance(result, DemurError):
                    progress.warn(f"{file} is left out: {result}")
                else:
                    yield result

    return measure_drift(classifier, answers(progress or SILENT), model=str(model), site=source)
