"""Shaded tables with a column for each class: the confusion matrix and the C_k signatures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from demur.reporting.html.blocks import class_name, section
from demur.reporting.html.markup import Markup, tag
from demur.reporting.html.report_data import ReportData
from demur.schema.arrays import Bools, Floats, Ints

_MOST_CLASSES = 48
_ROOMY_CLASSES = 14
_CONFUSIONS = 6


def confusion_matrix(report: ReportData) -> Markup:
    run = report.run
    shown, names, left_out = _columns(report)
    accepted = run.verdicts.accepted
    rows = []
    for index, name in zip(shown, names, strict=True):
        members = run.labels == index
        answers = np.bincount(run.guesses[members & accepted], minlength=shown.max() + 1)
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


def signatures(report: ReportData) -> Markup | None:
    run = report.run
    if (per_class := run.scored.per_class) is None:
        return None
    shown, names, left_out = _columns(report)
    rows = []
    for kind, members in _kinds_of_error(report):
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


def _kinds_of_error(report: ReportData) -> list[tuple[str, Bools]]:
    run = report.run
    classes, labels, guesses = (
        run.classifier.info.classes,
        run.labels,
        run.guesses,
    )
    truly, guessed = (
        run.classifier.critical[labels],
        run.classifier.critical[guesses],
    )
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


def _columns(report: ReportData) -> tuple[Ints, list[str], str]:
    """The classes that fit across a page, their names, and a remark on any that do not."""
    run, classes = report.run, report.findings.classes
    involved = np.concatenate([run.labels[run.wrong], run.guesses[run.wrong]])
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
