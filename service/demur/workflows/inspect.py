"""The job behind `demur inspect`."""

from typing import NamedTuple

from demur.bundle.contents import CARD
from demur.bundle.locate import find_bundle
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.opening import open_model
from demur.reporting import summaries
from demur.reporting.bundle_tables import Section
from demur.schema.model_info import AnyInfo, Device, PrecisionChoice, RuntimeName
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
    return Inspection(task.info, summaries.model(task, card=find_bundle(model)[1] / CARD))
