"""Chooses how deep a frozen backbone runs, and how it is pooled, from the train split alone."""

from dataclasses import replace
from typing import get_args

import numpy as np

from demur.heads.job import fitting_sample, one_blas_thread
from demur.schema.arrays import Floats
from demur_training.loop.run import Run
from demur_training.model.cross_validation import CrossValidation
from demur_training.model.stages import PretrainedBackbone
from demur_training.model.summaries import collect
from demur_training.recipe import MIN_DEPTH, Pooling

# A few easy images are told apart at any depth, which says nothing of the hard ones to come.
_MIN_UNITS = 200
# The comparison's time grows with the cube of this.
_MAX_IMAGES = 3000


@one_blas_thread()
def choose_depth_and_pooling(run: Run, backbone: PretrainedBackbone) -> tuple[int, Pooling]:
    """Whichever the recipe leaves open. It says what it chose.

    `backbone` is as it was loaded for that recipe.
    """
    recipe, progress = run.recipe, run.progress
    depth, pooling = backbone.depths[-1], backbone.poolings[0]
    if not recipe.freeze or (recipe.depth and recipe.pooling):
        return depth, pooling
    data = fitting_sample(run.splits.train, most=_MAX_IMAGES)
    if (units := len(set(data.units))) < _MIN_UNITS:
        usual = [f"--depth {depth}"] * (not recipe.depth)
        usual += [f"--pooling {pooling}"] * (not recipe.pooling)
        progress.note(
            f"Using {' '.join(usual)}, since {units} training {data.unit}s are too few to "
            "choose by."
        )
        return depth, pooling
    depths = [depth] if recipe.depth else [each for each in backbone.depths if each >= MIN_DEPTH]
    poolings: tuple[Pooling, ...] = (recipe.pooling,) if recipe.pooling else get_args(Pooling)
    read_at = sorted({each for depth in depths for each in backbone.depths_up_to(depth)})
    survey = backbone.reading(read_at, *poolings)
    exported = replace(run, pretrained=survey).exported_backbone
    assert exported
    read = exported.quickest
    title = "Reading images, to choose the depth and pooling"
    found = collect(map(read, data.batches()), title=title, total=len(data), progress=progress)
    layers = dict(zip(read_at, np.hsplit(found.numpy(), np.cumsum(survey.widths)), strict=False))
    folds = CrossValidation(data.labels, data.units)

    def losses(depth: int, pooling: Pooling) -> Floats:
        stages = (np.hsplit(layers[each], len(poolings)) for each in backbone.depths_up_to(depth))
        return folds.losses([stage[poolings.index(pooling)] for stage in stages])

    deepest = {pooling: losses(depths[-1], pooling) for pooling in poolings}
    pooling = min(deepest, key=lambda each: deepest[each].mean())
    by_depth = {each: losses(each, pooling) for each in depths[:-1]} | {
        depths[-1]: deepest[pooling]
    }
    depth = folds.shallowest(by_depth)
    listed = ", ".join(f"{each.mean():.3f} at {at}" for at, each in by_depth.items())
    progress.note(
        f"Using --depth {depth} --pooling {pooling}. Cross-validated on {len(data):,} training "
        f"images, the log loss by depth is {listed}."
    )
    return depth, pooling
