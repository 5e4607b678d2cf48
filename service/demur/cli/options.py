"""Options that several commands share."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from demur.schema.errors import UsageError
from demur.schema.manifest import Policy
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName

EXIT_NOT_CERTIFIED = 3
_DEFAULT_CRITICAL_RISK = 0.05


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"{value:g} is not between 0 and 1. For 5%, pass 0.05.")
    return value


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
Seed = Annotated[int, typer.Option(min=0, help="Fixes the splits and every other random draw.")]
Risk = Annotated[
    float | None,
    typer.Option(callback=_share, help="Highest error rate among accepted images, such as 0.01."),
]
Critical = Annotated[
    str | None, typer.Option(metavar="CLASS,..", help="Classes that must not be missed.")
]
CriticalRisk = Annotated[
    float | None,
    typer.Option(
        callback=_share,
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
        callback=_share,
        help="Use the largest certified risk at or below this. Default: the model's own.",
    ),
]
GraphRuntime = Annotated[RuntimeName, typer.Option(help="What runs the graph.")]
GraphDevice = Annotated[Device, typer.Option(help="auto takes CUDA where it works.")]
GraphPrecision = Annotated[
    PrecisionChoice,
    typer.Option(help="auto takes the int8 graph on a CPU, if the model has one."),
]


def listed(text: str | None) -> list[str]:
    """The items of a comma-separated option, each once."""
    items = (unicodedata.normalize("NFC", item.strip()) for item in (text or "").split(","))
    return list(dict.fromkeys(item for item in items if item))


def named_classes(text: str | None, classes: Sequence[str], *, option: str) -> tuple[str, ...]:
    names = listed(text)
    if unknown := [name for name in names if name not in classes]:
        raise UsageError(
            f"{option} names {', '.join(unknown)}, but the classes are {', '.join(classes)}."
        )
    return tuple(name for name in classes if name in names)


def resolve_policy(
    classes: Sequence[str],
    *,
    risk: float | None,
    critical: str | None,
    critical_risk: float | None,
    previous: Policy | None = None,
) -> Policy:
    """What is not given stays as in `previous`, or takes its default."""
    previous = previous or Policy()
    chosen = previous.critical
    if critical is not None:
        chosen = named_classes(critical, classes, option="--critical")
    if critical_risk is not None and not chosen:
        raise UsageError("--critical-risk needs critical classes. Name them with --critical.")
    if len(chosen) == len(classes):
        raise UsageError("--critical names every class. Leave at least one that is safe.")
    critical_risk = critical_risk or previous.critical_risk or _DEFAULT_CRITICAL_RISK
    return Policy(
        risk=risk or previous.risk, critical=chosen, critical_risk=critical_risk if chosen else None
    )
