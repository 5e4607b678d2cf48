"""The three ways in which `demur predict` prints. Each gives every file exactly one line."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from demur.cli.output import out, placement, say
from demur.cli.tables import aligned, column_widths
from demur.inference.task import AnswerDict
from demur.schema.errors import DemurError
from demur.schema.model_info import AnyInfo, ModelInfo
from demur.text import csv_writer, one_line

Show: TypeAlias = Callable[[Path, AnswerDict | DemurError], None]

_STYLES = {"retake": "yellow", "refer": "yellow", "error": "red"}
_CLASSIFY_COLUMNS = {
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
_GRADE_COLUMNS = {
    **{f"grade_{name}": f"grade.{name}" for name in ("mean", "low", "high")},
    "within": "guarantee.within",
}
_UPSCALE_COLUMNS = {
    **{name: name for name in ("image", "aleatoric", "epistemic")},
    **{name: name for name in ("aleatoric_mean", "epistemic_mean", "version")},
    **{f"ood_{name}": f"ood.{name}" for name in ("flag", "p_value")},
}


def json_lines(file: Path, result: AnswerDict | DemurError) -> None:
    body = {"error": result.problem().model_dump()} if isinstance(result, DemurError) else result
    print(json.dumps({"file": str(file), **body}), flush=True)


def csv_rows(info: AnyInfo) -> Show:
    columns, classes = _UPSCALE_COLUMNS, []
    if isinstance(info, ModelInfo):
        columns, classes = dict(_CLASSIFY_COLUMNS), info.grades or info.classes
        columns |= {"triage": "triage.call", "triage_score": "triage.score"} if info.triage else {}
        columns |= {"stratum": "guarantee.stratum"} if info.strata else {}
        columns |= _GRADE_COLUMNS if info.grades else {}
    write = csv_writer(sys.stdout)
    write(["file", *columns, "error", *(f"p_{name}" for name in classes)])

    def show(file: Path, result: AnswerDict | DemurError) -> None:
        if isinstance(result, DemurError):
            blanks = ["error" if name == "action" else None for name in columns]
            write([str(file), *blanks, str(result), *[None] * len(classes)])
        else:
            cells = [_field(result, path) for path in columns.values()]
            write([str(file), *cells, None, *(result["probabilities"][name] for name in classes)])

    return show


def plain_lines(info: AnyInfo, files: Sequence[Path]) -> Show:
    say(placement(info))
    return _table_rows(info, files) if isinstance(info, ModelInfo) else _upscaled_line


def _upscaled_line(file: Path, result: AnswerDict | DemurError) -> None:
    if not isinstance(result, DemurError):
        flagged = result["ood"]["flag"]
        line = (
            f"{file} -> {result['image']}  aleatoric {result['aleatoric_mean']:.1f}  "
            f"epistemic {result['epistemic_mean']:.3g}{'  out_of_distribution' * flagged}"
        )
        out.print(one_line(line), style="yellow" if flagged else None)


def _table_rows(info: ModelInfo, files: Sequence[Path]) -> Show:
    header = ["File", "Action", "Label", *["Range"] * bool(info.within), "Confidence"]
    header += [*["Triage"] * bool(info.triage), "Why not"]
    blanks = [""] * (len(header) - 3)
    widest = dict.fromkeys(("low", "high"), max(info.classes, key=len))
    widths = column_widths(
        [
            header,
            *([str(file), "", "", *blanks] for file in files),
            *(["", "", name, *blanks] for name in info.classes),
            ["", "", "", _range(widest) if info.within else "", *blanks[1:]],
        ]
    )
    out.print(aligned(header, widths), style="dim")

    def show(file: Path, result: AnswerDict | DemurError) -> None:
        if isinstance(result, DemurError):
            row = ["error", *["-"] * len(blanks), result.code]
        else:
            # The guess of a withheld answer stays out of the column that people act on.
            why = ", ".join(result["decision"]["reasons"])
            row = [
                result["decision"]["action"],
                result["label"] or "-",
                *([_range(result["grade"])] if info.within else []),
                f"{result['confidence']:.1%}",
                *([result["triage"]["call"]] if info.triage else []),
                why and f"{why} (best guess: {result['best_guess']})",
            ]
        out.print(aligned([str(file), *row], widths), style=_STYLES.get(row[0]))

    return show


def _range(grade: AnswerDict) -> str:
    return "-" if grade["low"] is None else f"{grade['low']} to {grade['high']}"


def _field(answer: AnswerDict, path: str) -> object:
    outer, _, inner = path.partition(".")
    value = answer[outer] and answer[outer][inner] if inner else answer[outer]
    return "|".join(value) if isinstance(value, list) else value
