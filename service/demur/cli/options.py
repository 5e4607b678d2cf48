"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demur.cli.parsing import names
from demur.schema.manifest import Fit
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName
from demur.wrapping.conventions import ChannelOrder

Model = Annotated[str, typer.Argument(help="A bundle folder, or a shipped model's name.")]
Data = Annotated[
    Path,
    typer.Argument(help="A folder of class folders, a CSV (path,label,group) or a MedMNIST .npz."),
]
Images = Annotated[
    list[Path], typer.Argument(readable=False, help="Image files, or folders to read at any depth.")
]
Out = Annotated[Path, typer.Option(help="The bundle folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a bundle that is at --out.")]
Seed = Annotated[int, typer.Option(help="Fixes the splits and every other random draw.")]
Risk = Annotated[
    float | None,
    typer.Option(help="Highest error rate among accepted images, such as 0.01."),
]
Critical = Annotated[
    str | None, typer.Option(metavar="CLASS,..", help="Classes that must not be missed.")
]
CriticalRisk = Annotated[
    float | None,
    typer.Option(
        help="Highest share of critical images accepted under a safe label. Default: 0.05.",
    ),
]
PathColumn = Annotated[str | None, typer.Option(help="The CSV column with the image paths.")]
LabelColumn = Annotated[str | None, typer.Option(help="The CSV column with the labels.")]
GroupColumn = Annotated[
    str | None, typer.Option(help="The CSV column with the patient, slide or track.")
]
Part = Literal["train", "val", "test"]
HeldOutPart = Annotated[
    Part | None, typer.Option(help="The part of a MedMNIST .npz. Default: val.")
]
ServedRisk = Annotated[
    float | None,
    typer.Option(
        help="Use the largest certified risk at or below this. Default: the model's own.",
    ),
]
GraphRuntime = Annotated[RuntimeName, typer.Option(help="What runs the graph.")]
GraphDevice = Annotated[Device, typer.Option(help="auto takes CUDA where it works.")]
GraphPrecision = Annotated[
    PrecisionChoice,
    typer.Option(help="auto takes the int8 graph on a CPU, if the model has one."),
]


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

# How a model that was made elsewhere reads its images, for `wrap` and `layers`.
Size = Annotated[int, typer.Option(help="The side of its input: 8 to 1024 pixels.")]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,..", help="In the order of its outputs. Default: the data's, sorted."),
]
Mean = Annotated[str, typer.Option(help="On the 0 to 1 scale, in the model's channel order.")]
Std = Annotated[str, typer.Option(help="Likewise. For input from 0 to 255, pass 1/255.")]
InputChannels = Annotated[ChannelOrder, typer.Option(case_sensitive=False, help="Of its input.")]
InputFit = Annotated[Fit, typer.Option(help="Stretch each image, or take its central square.")]


def listed(text: str | None) -> list[str]:
    """The items of a comma-separated option, each once."""
    return list(dict.fromkeys(names(text or "")))
