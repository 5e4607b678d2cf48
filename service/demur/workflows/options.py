"""The options that several jobs share, each with its type, check, default and help.

A job takes a group as `**options: Unpack[Group]`. `checked` turns each entry into a keyword of the
job and fills in its default, and the command turns it into a flag.
"""

from typing import Annotated, TypedDict

from demur.datasets import Part
from demur.schema.manifest import Fit, Interpolation
from demur.workflows.arguments import (
    Frames,
    Names,
    Numbers,
    Option,
    OrderedNames,
    Share,
    SideOrShape,
    Steps,
    StrPath,
)
from demur.wrapping.conventions import ChannelOrder, Layout, OutputKind


class DataOptions(TypedDict, total=False):
    """How to read a labelled data set."""

    part: Annotated[Part | None, Option("The part of a MedMNIST .npz. Default: val.")]
    images: Annotated[
        StrPath | None, Option("The folder with the table's files or ids, at any depth.")
    ]
    path_column: Annotated[str | None, Option("The CSV column with the image paths or ids.")]
    label_column: Annotated[
        str | None, Option("The CSV column with the labels, or A,B,C for a 0/1 column a class.")
    ]
    group_column: Annotated[str | None, Option("The CSV column with the patient, slide or track.")]
    independent: Annotated[
        bool,
        Option("The images are independent, though names or a column suggest groups.", False),
    ]


class PolicyOptions(TypedDict, total=False):
    """What to certify. None leaves a model's own choice as it is, so it is always the default."""

    risk: Annotated[
        Share | None,
        Option("Highest error rate among accepted images. Default: the model's own, or 0.01."),
    ]
    critical: Annotated[Names | None, Option("Classes that must not be missed.")]
    critical_risk: Annotated[
        Share | None,
        Option(
            "Highest share of critical images accepted under a safe label, and of those that "
            "triage calls clear. Default: 0.05."
        ),
    ]
    false_alarm_risk: Annotated[
        Share | None, Option("Highest share of non-critical images called urgent. Default: 0.05.")
    ]
    strata: Annotated[
        str | None,
        Option("label, or a CSV column such as the site: each value gets its own threshold."),
    ]
    series: Annotated[
        Frames | None, Option("Also certify one decision for each group, within this many frames.")
    ]
    ordered: Annotated[
        bool | None, Option("The classes are grades, in the order of the numbers in their names.")
    ]
    grades: Annotated[
        OrderedNames | None, Option("The classes are grades in this order, from the lowest up.")
    ]
    within: Annotated[
        Steps | None, Option("A label at most this many grades off is no error. Default: 0.")
    ]


class CertifyOptions(DataOptions, PolicyOptions):
    """What every job that certifies a classifier takes."""


class ForeignModelOptions(TypedDict, total=False):
    """The classes and the input of a model that was made elsewhere."""

    classes: Annotated[
        OrderedNames | None,
        Option(
            "In the order of its outputs. Default: the model's own list, or the data's, sorted."
        ),
    ]
    mean: Annotated[
        Numbers | None, Option("On the 0 to 1 scale. Default: what its files state, or 0.")
    ]
    std: Annotated[Numbers | None, Option("Likewise, or 1. For input from 0 to 255, pass 1/255.")]
    channels: Annotated[ChannelOrder | None, Option("Of its input. Default: as stated, or rgb.")]
    fit: Annotated[
        Fit | None, Option("Stretch each image, or crop its centre. Default: as stated, or resize.")
    ]
    resize: Annotated[
        SideOrShape | None,
        Option("Scale to this shorter side, or to HEIGHTxWIDTH, then cut --size from the centre."),
    ]
    interpolation: Annotated[
        Interpolation | None, Option("Default: as stated, or bilinear with --resize.")
    ]


class WrapOptions(ForeignModelOptions, CertifyOptions, total=False):
    layout: Annotated[Layout, Option("Of its input.", "nchw")]
    output: Annotated[OutputKind, Option("What the model returns.", "logits")]
