"""The three ways in which `demur predict` prints. Each gives every file exactly one line."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from demur.cli.output import out
from demur.cli.tables import aligned, column_widths, csv_writer
from demur.inference.task import AnswerDict
from demur.schema.errors import DemurError

Show: TypeAlias = Callable[[Path, AnswerDict | DemurError], None]

_STYLES = {"retake": "yellow", "refer": "yellow", "error": "red"}
_CSV_COLUMNS = {
    "action": "decision.action",
    "label": "label",
    "reasons": "decision.reasons",
    "best_guess": "best_guess",
    "confidence": "confidence",
    "prediction_set": "prediction_set.labels",
    "aleatoric": "uncertainty.aleatoric",
    "epistemic": "uncertainty.epistemic",
    "ood_score": "ood.score",
    "ood_p_value": "ood.p_value",
    "risk": "guarantee.risk",
    "version": "version",
}


def json_lines(file: Path, result: AnswerDict | DemurError) -> None:
    body = {"error": result.problem().model_dump()} if isinstance(result, DemurError) else result
    print(json.dumps({"file": str(file), **body}), flush=True)


def csv_rows(classes: Sequence[str]) -> Show:
    write = csv_writer(sys.stdout)
    write(["file", *_CSV_COLUMNS, "error", *(f"p_{name}" for name in classes)])

    def show(file: Path, result: AnswerDict | DemurError) -> None:
        if isinstance(result, DemurError):
            blanks = [None] * (len(_CSV_COLUMNS) - 1)
            write([str(file), "error", *blanks, str(result), *[None] * len(classes)])
        else:
            cells = [_field(result, path) for path in _CSV_COLUMNS.values()]
            write([str(file), *cells, None, *result["probabilities"].values()])

    return show


def table_rows(classes: Sequence[str], files: Sequence[Path]) -> Show:
    header = ["File", "Action", "Label", "Confidence", "Why not"]
    widths = column_widths(
        [
            header,
            *([str(file), "", "", "", ""] for file in files),
            *(["", "", name, "", ""] for name in classes),
        ]
    )
    out.print(aligned(header, widths), style="dim")

    def show(file: Path, result: AnswerDict | DemurError) -> None:
        if isinstance(result, DemurError):
            row = ["error", "-", "-", result.code]
        else:
            # The guess of a withheld answer stays out of the column that people act on.
            why = ", ".join(result["decision"]["reasons"])
            row = [
                result["decision"]["action"],
                result["label"] or "-",
                f"{result['confidence']:.1%}",
                why and f"{why} (best guess: {result['best_guess']})",
            ]
        out.print(aligned([str(file), *row], widths), style=_STYLES.get(row[0]))

    return show


def _field(answer: AnswerDict, path: str) -> object:
    outer, _, inner = path.partition(".")
    value = answer[outer] and answer[outer][inner] if inner else answer[outer]
    return "|".join(value) if isinstance(value, list) else value
