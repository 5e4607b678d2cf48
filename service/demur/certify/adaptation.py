"""Gives a stored model new heads and gates, from one site's labels alone, and certifies it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import JsonValue

from demur.bundle.contents import Bundle, backbone_of
from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft, without_weak_int8
from demur.certify.draft import Draft
from demur.certify.needs import needs
from demur.certify.split_choice import possible_splits, shortfall
from demur.datasets.exports import is_selected
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.encoders.encoder import Encoder
from demur.heads.folds import FOLDS, cross_fit
from demur.progress import Progress, WarningRecorder
from demur.runtimes import Runtime
from demur.schema.errors import DatasetError
from demur.schema.manifest import Policy, Precision
from demur.text import some_of

_CHOICES = [{"fit": share, "calibration": 100 - share} for share in (50, 45, 40, 35, 30)]
_LEAST_UNITS = 2 * FOLDS
# The distance has no rival here, so outliers only give the card a figure. Each costs a reading.
_OUTLIERS = 16
_OF_THE_ENCODER = ("wrapped", "weights")


def split(
    data: LabelledImages,
    classes: Sequence[str],
    policy: Policy,
    *,
    fit_share: float | None,
    seed: int,
) -> Splits:
    """By default half is fitted on, or the most that leaves enough to certify all of `policy`."""
    fix = f"Fitting needs {_LEAST_UNITS} {data.unit}s, and a certificate hundreds. Add data."
    draw = partial(Splits.draw, data, seed=seed, least={"fit": _LEAST_UNITS}, fix=fix)
    choices = [{"fit": fit_share, "calibration": 1 - fit_share}] if fit_share else _CHOICES
    drawn = [each for _, each in possible_splits(choices, draw)]
    splits = next((e for e in drawn if shortfall(needs(policy, e.calibration)) <= 1), drawn[0])
    fit = splits.fitted_on.without_other(classes)
    if (units := len(set(fit.units))) < _LEAST_UNITS:
        raise DatasetError(f"Only {units} {data.unit}s of the classes are left to fit on. {fix}")
    if absent := [name for label, name in enumerate(classes) if label not in fit.labels]:
        raise DatasetError(
            f"No image of {some_of(absent)} is left to fit on. Add some, or label them other."
        )
    return splits


def adapt(
    old: Bundle,
    encoder: Encoder,
    splits: Splits,
    *,
    classes: Sequence[str],
    policy: Policy,
    seed: int,
    progress: Progress,
) -> tuple[Bundle, Mapping[Precision, Runtime]]:
    """Return the bundle, and quick runtimes for its graphs. `encoder` is that of `old`."""
    read = splits.fitted_on
    fit = read.without_other(classes)
    # Referred cases are the hard and the strange ones, so they would skew every choice.
    tune = read.subset(np.flatnonzero([not is_selected(n) for n in read.names]))
    finished, held_out, ridge = cross_fit(encoder, fit, seed=seed, progress=progress)
    draft = Draft(
        classes=classes,
        preprocessing=old.manifest.preprocessing,
        methods=["softmax", *finished.fitted],
        graphs=finished.graphs,
        seen=Seen.of(old).including(read),
        contenders={"probabilities": ["softmax"], "ood": finished.fitted},
        cached=held_out,
    )
    outliers = synthetic_outliers(fit, seed=seed, count=_OUTLIERS)
    progress = WarningRecorder(progress)
    tuned = tune_draft(draft, tune, outliers=outliers, policy=policy, progress=progress)
    tuned = without_weak_int8(tuned, progress)
    origin = (
        f"Adapted from version {old.version('float32')} of another model, whose encoder it keeps. "
        f"The rest was fitted on this site's images, and tuned on them in {FOLDS} folds."
    )
    earlier = old.manifest.provenance
    of_the_ridge = {name: float(f"{value:.3g}") for name, value in ridge._asdict().items()}
    provenance: dict[str, JsonValue] = {
        **{name: earlier[name] for name in _OF_THE_ENCODER if name in earlier},
        "training": {**backbone_of(old.manifest), **of_the_ridge, "seed": seed},
        "splits": {**splits.sizes},
        "class_counts": np.bincount(fit.labels).tolist(),
        "outliers": "synthetic",
        "adapted": True,
        "notes": [origin, *progress.warnings],
    }
    draft = replace(draft, cached=finished.runtimes, provenance=provenance)
    data = splits.calibration
    bundle = certify_draft(draft, tuned, data, policy=policy, seed=seed, progress=progress)
    return bundle, finished.runtimes
