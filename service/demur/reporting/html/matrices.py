"""Shaded tables with a column for each class: the confusion matrix and the C_k signatures."""

from collections import Counter
from typing import TypeAlias

import numpy as np

from demur.claims.outcomes import is_wrong
from demur.evaluation.model_run import ModelRun
from demur.reporting.html.charts import short
from demur.schema.arrays import Bools

Matrix: TypeAlias = tuple[list[str], list[tuple[str, list[tuple[str, str, float]]]]]
"""The header, and named rows of cells. A cell is its text, its CSS class and its shade."""

_MOST_CLASSES = 16
_CONFUSIONS = 6


def class_names(run: ModelRun) -> list[str]:
    return [f"◆ {name}" if name in run.policy.critical else name for name in run.classes]


def shown_classes(run: ModelRun) -> dict[int, str]:
    """The classes that fit across a page, by index. Those with the most errors are kept."""
    names = class_names(run)
    involved = np.concatenate([run.labels[run.wrong], run.guesses[run.wrong]])
    order = np.argsort(-np.bincount(involved, minlength=len(names)), kind="stable")
    return {index: names[index] for index in run.order if index in order[:_MOST_CLASSES]}


def confusion(run: ModelRun, shown: dict[int, str]) -> Matrix:
    made, columns, rows = run.served[0].outcomes, _answerable(run, shown), []
    for index, name in shown.items():
        members = made.labels == index
        answers = np.bincount(made.guesses[members & made.accepted], minlength=max(shown) + 1)
        wrong = is_wrong(np.arange(len(answers)), np.array(index), made.scale)
        counts = [(answers[each], "wrong" if wrong[each] else "right") for each in columns]
        counts.append((np.sum(members & ~made.accepted), "held"))
        total = max(members.sum(), 1)
        rows.append((name, [(f"{n:,}" if n else "", k, np.sqrt(n / total)) for n, k in counts]))
    return [*map(short, columns.values()), "Withheld"], rows


def signatures(run: ModelRun, shown: dict[int, str]) -> Matrix:
    """Each class's share of the mean C_k, for each kind of error."""
    assert run.scored.per_class is not None
    shown, rows = _answerable(run, shown), []
    for kind, members in _kinds_of_error(run):
        if members.any():
            mean = run.scored.per_class[members].mean(axis=0)
            shares = mean[list(shown)] / (mean.sum() or 1)
            cells = [(f"{s * 100:.0f}" if s >= 0.005 else "", "right", s) for s in shares]
            totals = [(f"{members.sum():,}", "", 0), (f"{mean.sum():.2g}", "", 0)]
            rows.append((kind, [*cells, *totals]))
    return [*map(short, shown.values()), "Images", "Mean sum of C_k"], rows


def _answerable(run: ModelRun, shown: dict[int, str]) -> dict[int, str]:
    """Without `other`, which is never an answer."""
    return {i: name for i, name in shown.items() if i < len(run.classifier.info.classes)}


def _kinds_of_error(run: ModelRun) -> list[tuple[str, Bools]]:
    classes, labels, guesses = run.classes, run.labels, run.guesses
    truly, guessed = run.critical[labels], run.critical[guesses]
    pairs = Counter(zip(labels[run.wrong].tolist(), guesses[run.wrong].tolist(), strict=True))
    return [
        ("Right", ~run.wrong),
        ("Any error", run.wrong),
        ("Critical, taken for safe", truly & ~guessed),
        ("Safe, taken for critical", guessed & ~truly),
        *(
            (f"{classes[truth]} → {classes[guess]}", (labels == truth) & (guesses == guess))
            for (truth, guess), _ in pairs.most_common(_CONFUSIONS)
        ),
    ]
