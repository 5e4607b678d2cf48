"""What is learnt from each data set, and which images a network then meets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.comparison.features import DataSet, Images
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur_training.splits import USUAL_SPLIT, draw_splits, named_shares

NEW_CLASSES = "new classes"


class Task(NamedTuple):
    data_set: str
    epochs: int = 20
    critical: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    long_tail: float = 1


TASKS = {
    "skin": Task("skin", epochs=10, critical=("mel", "bcc", "akiec")),
    "skin-5": Task("skin", epochs=10, held_out=("df", "vasc"), long_tail=50),
    "solar": Task("solar", critical=("2", "3")),
    "signs": Task("signs"),
    "blood-6": Task("blood", held_out=("basophil", "erythroblast")),
    "blood-tail": Task("blood", long_tail=50),
}


@dataclass(frozen=True)
class Experiment:
    task: Task
    widths: list[int]
    splits: Splits
    """They hold features where `demur train` has pixels."""
    outliers: np.ndarray
    judged: dict[str, Images]
    """`test`, whose labels are the classes' numbers, then the foreign sets."""

    @property
    def critical(self) -> np.ndarray:
        return np.isin(self.splits.data.classes, self.task.critical)

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.splits.train.labels)


def set_up(task: Task, data: DataSet) -> Experiment:
    """Every seed gets the same splits."""
    sets = dict(data.sets)
    train, test, outliers = (sets.pop(part) for part in ("train", "test", "outliers"))
    train = train.where(~np.isin(train.labels, task.held_out))
    if (is_new := np.isin(test.labels, task.held_out)).any():
        sets[NEW_CLASSES], test = test.where(is_new), test.where(~is_new)
    classes, labels = np.unique(train.labels, return_inverse=True)
    rows = np.arange(len(labels))
    images = LabelledImages(
        store=train.features,
        rows=rows,
        labels=labels,
        names=[*map(str, rows)],
        digests=[*map(np.ndarray.tobytes, rows[:, None])],
        groups=[*map(str, train.groups)],
        classes=classes.tolist(),
        group_aliases={},
    )
    splits = draw_splits(images, named_shares(USUAL_SPLIT), seed=0, long_tail=task.long_tail)
    judged = {"test": test._replace(labels=classes.searchsorted(test.labels)), **sets}
    return Experiment(task, list(data.widths), splits, outliers.features, judged)
