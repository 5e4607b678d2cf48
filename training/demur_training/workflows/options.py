"""The options of `train` that only a classifier takes."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from demur.schema.manifest import Fit
from demur.workflows.arguments import Names, Option, StrPath
from demur.workflows.options import BackboneOptions, CertifyOptions
from demur_training.recipe import Augmentation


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
