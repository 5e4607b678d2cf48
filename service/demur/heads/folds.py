"""Fits a classifier and all the other heads on few labels, with no tune split.

The images are dealt into folds, group by group. Every head is fitted on them all, and once more
without each fold. So each image can be scored by heads that have met neither it, nor its group,
nor an altered copy of either. Those scores stand in for a tune split's.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import seeded_share
from demur.encoders.cache import Remembered
from demur.encoders.encoder import LOGITS, Encoder
from demur.heads.appearance import add_appearance
from demur.heads.fitting import Finished, finish, served
from demur.heads.job import HeadJob, one_blas_thread
from demur.heads.mahalanobis import DISTANCE, add_distance
from demur.heads.posterior import Readings, add_samples
from demur.heads.quality import add_quality, shared_copies
from demur.heads.ridge import Ridge, add_classifier, choose_ridge
from demur.progress import SILENT, Progress, counted
from demur.runtimes import Runtime
from demur.schema.manifest import Precision
from demur.scores.appearance import APPEARANCE

FOLDS = 5


class CrossFitted(NamedTuple):
    finished: Finished
    held_out: dict[Precision, Runtime]
    """As `finished.runtimes`, except that an image gets the heads that were fitted without it."""
    ridge: Ridge


@one_blas_thread()
def cross_fit(
    encoder: Encoder, data: LabelledImages, *, seed: int, progress: Progress = SILENT
) -> CrossFitted:
    """`encoder` has no logits, and has shortcuts. `data` has at least `FOLDS` units."""
    fold_of = deal(data, seed=seed)
    folds = np.array([fold_of[unit] for unit in data.units])
    held = [data.subset(np.flatnonzero(folds == fold)) for fold in range(FOLDS)]
    rests = [data.subset(np.flatnonzero(folds != fold)) for fold in range(FOLDS)]
    whole = HeadJob.begin(encoder, data, data, seed=seed, progress=progress)
    ridge = choose_ridge(
        [whole.known[name] for name in encoder.features],
        whole.sample.labels,
        np.array([fold_of[unit] for unit in whole.sample.units]),
        classes=len(data.classes),
    )
    copies = shared_copies(whole)

    jobs = [HeadJob.begin(encoder, *each, seed=seed) for each in zip(rests, held, strict=True)]
    whole = replace(whole, progress=SILENT)
    with progress.steps("Fitting the heads, and again without each fold", FOLDS + 1) as advance:
        for job in map(replace, [*jobs, whole]):  # A copy, so that one job's features are held.
            add_classifier(job, ridge)
            add_distance(job)
            add_quality(job, copies=copies)
            add_appearance(job)
            advance(1)
    # The posterior's spread is fitted on held-out images, and one fold has too few.
    tensors = [encoder.layers[-1], LOGITS, DISTANCE]
    found = ([job.tune.labels, *job.reader(tensors)(job.tune.batches())] for job in jobs)
    pooled = Readings(*map(np.concatenate, zip(*found, strict=True)))
    for job in [*jobs, whole]:
        features, logits = job.reader(tensors[:2])(job.sample.batches())
        add_samples(job.build, tensors[0], features, logits, pooled, distance=DISTANCE)

    finished = finish(whole, [DISTANCE, "dropout", APPEARANCE, *["quality"] * bool(copies)])
    held_out = {name: Remembered(each) for name, each in finished.runtimes.items()}
    with progress.steps("Scoring each fold", len(data) * len(held_out)) as advance:
        for job in jobs:
            for precision, memory in held_out.items():
                session = encoder.session(precision, served(job), job.build.graph)
                for pixels in counted(job.tune.batches(), advance):
                    memory.keep(pixels, session.run(pixels))
    return CrossFitted(finished, {**held_out}, ridge)


def deal(data: LabelledImages, *, seed: int) -> dict[str, int]:
    """Each unit's fold. They are dealt class by class, so that a rare one is spread out too."""
    label_of = dict(sorted(zip(data.units, data.labels.tolist(), strict=True)))
    order = sorted(label_of, key=lambda unit: (label_of[unit], seeded_share(seed, f"fold {unit}")))
    return {unit: place % FOLDS for place, unit in enumerate(order)}
