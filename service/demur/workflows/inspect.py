"""The job behind `demur inspect`."""

from typing import NamedTuple

from demur.bundle.contents import CARD
from demur.bundle.locate import find_bundle
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.loading.opening import open_model
from demur.reporting import summaries
from demur.reporting.bundle_tables import Section
from demur.schema.model_info import AnyInfo, Device, PrecisionChoice, RuntimeName
from demur.upscale import card
from demur.upscale.upscaler import Upscaler
from demur.workflows.arguments import StrPath, checked


class Inspection(NamedTuple):
    info: AnyInfo
    summary: list[Section]


@checked
def inspect(
    model: StrPath,
    *,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
) -> Inspection:
    task = open_model(model, RuntimeChoice(runtime, device, precision))
    if isinstance(task, Upscaler):
        body = card.description(task.bundle)
    else:
        body = summaries.classifier(task.require(Classifier).bundle, task.info.precision)
    _, folder = find_bundle(model)
    return Inspection(task.info, summaries.model(task.info, body, card=folder / CARD))
