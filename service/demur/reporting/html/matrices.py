"""Shaded tables with a column for each class: the confusion matrix and the C_k signatures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from demur.reporting.html.blocks import class_name, section
from demur.reporting.html.markup import Markup, tag
from demur.reporting.html.report_data import Subject
from demur.schema.arrays import Bools, Floats, Ints

_MOST_CLASSES = 48
_ROOMY_CLASSES = 14
_CONFUSIONS = 6


def confusion_matrix(subject: Subject) -> Markup:
    trial = subject.trial
    shown, names, left_out = _columns(subject)
    accepted = trial.verdicts.accepted
    rows = []
    for index, name in zip(shown, names, strict=True):
        members = trial.labels == index
        answers = np.bincount(trial.guesses[members & accepted], minlength=shown.max() + 1)
        counts = [*answers[shown].tolist(), int(np.sum(members & ~accepted))]
        kinds = [*("right" if each == index else "wrong" for each in shown), "held"]
        shares = np.array(counts) / max(members.sum(), 1)
        cells = map(_cell, (f"{n:,}" if n else "" for n in counts), kinds, np.sqrt(shares))
        rows.append((name, list(cells)))
    return section(
        "Confusion matrix",
        _matrix([*names, "Withheld"], rows),
        note="Rows are true classes, and columns are the answers given. Red cells are errors that "
        f"were accepted.{left_out}",
    )


def signatures(subject: Subject) -> Markup | None:
    trial = subject.trial
    if (per_class := trial.scored.per_class) is None:
        return None
    shown, names, left_out = _columns(subject)
    rows = []
    for kind, members in _kinds_of_error(subject):
        if members.any():
            mean: Floats = per_class[members].mean(axis=0)
            shares = mean[shown] / (mean.sum() or 1)
            texts = (f"{share * 100:.0f}" if share >= 0.005 else "" for share in shares)
            cells = [_cell(text, "right", share) for text, share in zip(texts, shares, strict=True)]
            cells += [tag("td", f"{members.sum():,}"), tag("td", f"{mean.sum():.2g}")]
            rows.append((kind, cells))
    return section(
        "C_k signatures, by kind of error",
        _matrix([*names, "Images", "Mean sum of C_k"], rows),
        note="Each row divides the model's own doubt (epistemic uncertainty) among the classes, in "
        "per cent. It counts best guesses, whether or not they were accepted. An arrow runs from "
        f"the true class to the guess.{left_out}",
    )


def _kinds_of_error(subject: Subject) -> list[tuple[str, Bools]]:
    trial = subject.trial
    classes, labels, guesses = trial.engine.info.classes, trial.labels, trial.guesses
    truly, guessed = trial.engine.critical[labels], trial.engine.critical[guesses]
    pairs = Counter(zip(labels[trial.wrong].tolist(), guesses[trial.wrong].tolist(), strict=True))
    return [
        ("Right", ~trial.wrong),
        ("Any error", trial.wrong),
        ("Critical, taken for safe", truly & ~guessed),
        ("Safe, taken for critical", guessed & ~truly),
        *(
            (f"{classes[truth]} → {classes[guess]}", (labels == truth) & (guesses == guess))
            for (truth, guess), _ in pairs.most_common(_CONFUSIONS)
        ),
    ]


def _columns(subject: Subject) -> tuple[Ints, list[str], str]:
    """The classes that fit across a page, their names, and a remark on any that do not."""
    trial, classes = subject.trial, subject.findings.classes
    involved = np.concatenate([trial.labels[trial.wrong], trial.guesses[trial.wrong]])
    errors = np.bincount(involved, minlength=len(classes))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    remark = f" Only the {len(shown)} classes with the most errors are shown."
    return shown, [class_name(classes[i]) for i in shown], remark * (len(shown) < len(classes))


def _cell(text: str, kind: str, strength: float) -> Markup:
    return tag("td", text, class_=kind, style=f"--shade:{strength:.2f}") if text else tag("td")


def _matrix(header: Sequence[str], rows: Sequence[tuple[str, list[Markup]]]) -> Markup:
    head = tag("tr", tag("td"), (tag("th", tag("span", text), scope="col") for text in header))
    body = (tag("tr", tag("th", tag("span", name), scope="row"), cells) for name, cells in rows)
    kind = "matrix dense" if len(header) > _ROOMY_CLASSES else "matrix"
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_=kind)
