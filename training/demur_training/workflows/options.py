"""The options of `train` that only a classifier takes."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from pydantic import Field

from demur.schema.manifest import Fit
from demur.workflows.arguments import Count, Names, Option, Positive, StrPath
from demur.workflows.options import CertifyOptions
from demur_training.recipe import MIN_DEPTH, Augmentation, Pooling


class BackboneOptions(TypedDict, total=False):
    """Which network to start from, and how much of it to train."""

    backbone: Annotated[
        str, Option("small, dinov2-small, dinov2-base, or a timm model's name or folder.", "small")
    ]
    weights: Annotated[StrPath | None, Option("The backbone's weights as a file, for use offline.")]
    freeze: Annotated[
        bool, Option("Train only the heads, on cached features. Best without a GPU.", False)
    ]
    cache: Annotated[
        StrPath | None, Option("Where --freeze keeps features. Default: ~/.cache/demur.")
    ]
    depth: Annotated[
        Annotated[int, Field(ge=MIN_DEPTH)] | None,
        Option("Run only this many blocks. Default: all, or with --freeze as few as lose nothing."),
    ]
    pooling: Annotated[
        Pooling | None,
        Option("centre favours the middle of the image. Default: centre, or --freeze chooses."),
    ]
    last_blocks: Annotated[
        Count | None, Option("Fine-tune only this many of the backbone's last blocks.")
    ]
    learning_rate: Annotated[
        Positive | None, Option("The peak rate; in fine-tuning, the last block's.")
    ]


class ClassifierOptions(BackboneOptions, CertifyOptions, total=False):
    methods: Annotated[Names | None, Option("Default: all five, with Mahalanobis and quality.")]
    set: Annotated[
        Sequence[str] | None,
        Option("METHOD.OPTION=VALUE, such as gem.variant=core. May be repeated."),
    ]
    augment: Annotated[
        Augmentation, Option("flips only if mirrors and turns keep every label.", "upright")
    ]
    fit: Annotated[Fit, Option("Stretch each image to --size, or crop its centre.", "resize")]
    outliers: Annotated[
        StrPath | None, Option("A folder of foreign images. Default: synthetic ones.")
    ]
    exclude: Annotated[Names | None, Option("Classes to leave out.")]
    long_tail: Annotated[
        float,
        Field(ge=1, allow_inf_nan=False),
        Option("Thin the train split to this imbalance, for experiments.", 1),
    ]
    dry_run: Annotated[bool, Option("Only say what the data can certify.", False)]
    tune_only: Annotated[bool, Option("Stop before calibration, to try settings.", False)]
