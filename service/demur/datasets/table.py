"""A table of paths, labels and groups, as examples."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from demur.datasets.examples import FRAME_MARK, Example, class_names, loosely, one_error, visibly
from demur.datasets.exports import is_export_header
from demur.datasets.file_finder import FolderSearch, PathFinder
from demur.datasets.frames import FrameChooser
from demur.datasets.headings import Columns, heading_key, place_of, quoted
from demur.datasets.likely_mistakes import unused_column_warnings
from demur.datasets.one_hot import class_columns, marked_class
from demur.datasets.stated_groups import with_stated_groups
from demur.datasets.suspected_groups import check_column
from demur.datasets.table_files import Nested, read_cells
from demur.progress import SILENT, Progress
from demur.schema.errors import DatasetError
from demur.text import some_of

_NO_LABEL = (
    "A blank label may mean absent, unsure or not yet seen, so demur does not guess. If you remove "
    "the hard images, a certificate will claim too much. "
)


def read_table(
    file: Path, columns: Columns, *, images: Path | None = None, progress: Progress = SILENT
) -> list[Example]:
    """Return the rows in order. Paths count from the file's folder, or are sought in `images`."""
    header, rows, _ = table = read_cells(file, roles_in=columns.count_needed)
    if is_export := is_export_header(header):  # The options are about the user's own tables.
        columns, images = Columns(other=columns.other, sites=columns.sites), None
    places = columns.places(header)
    if "path" not in places:
        raise columns.missing([role for role in ("path", "label") if role not in places], header)
    if columns.group and "group" not in places:
        raise columns.missing(["group"], header)
    if "group" in places and not (columns.group or any(table.column(places["group"]))):
        del places["group"]  # A template's column that nobody filled in.
    keys = set(map(heading_key, header))
    stand_ins = {n: "source" for n in columns.sites if is_export and heading_key(n) not in keys}
    others = {n: place_of(header, stand_ins.get(n, n)) for n in (*columns.other, *columns.sites)}
    frame = place_of(header, "frame") if "frame" in keys else None
    taken = {*places.values(), *others.values(), *([] if frame is None else [frame])}
    classes = [] if "label" in places else class_columns(table, columns, taken=taken)
    root = images or file.parent
    finder = FolderSearch(root) if images else PathFinder(root)
    examples, problems, frames = [], [], FrameChooser()
    for line, cells in rows:
        values = {role: cells[place] for role, place in places.items()}
        try:
            if any(cells[len(header) :]):
                raise DatasetError(
                    "more cells than the header; put quotes around a cell with a separator"
                )
            if classes:
                values["label"] = marked_class(header, cells, classes)
            _check_cells(values)
            path, _, marked = values["path"].partition(FRAME_MARK)  # As in OUT.splits.csv.
            name = finder.true_name(path)
            more = {heading: cells[place] for heading, place in others.items()}
            label, group = values["label"], values.get("group")
            whole = Example(name, root / name, label, group, more, is_exported=is_export)
            examples.append(frames.at(whole, marked if frame is None else cells[frame]))
        except DatasetError as error:
            problems.append(f"{table.row_name} {line}: {error}")
    # Labels such as a and A may be two classes, and group ids such as 01 and 1 two groups.
    labels = (example.label for example in examples if not re.fullmatch(r"\D", example.label))
    problems += respellings("labels", labels, loosely)
    problems += respellings("groups", (example.group or "" for example in examples), _id_key)
    for name in others:
        cells = [example.values[name] for example in examples]
        problems += respellings(f"{name} values", cells, visibly)
    if problems:
        advice = _NO_LABEL * ("label" in places and not all(table.column(places["label"])))
        raise one_error(f"{advice}Fix or remove these rows of {str(file)!r}:", problems)
    if not examples:
        raise DatasetError(f"{str(file)!r} has no rows below its header. Add one for each image.")
    if classes:
        progress.note(f"The classes are the columns of 0 and 1: {some_of(class_names(examples))}.")
    unused = {name: table.column(i) for i, name in enumerate(header) if i not in {*taken, *classes}}
    for warning in unused_column_warnings(unused):
        progress.warn(warning)
    examples = with_stated_groups(examples)
    if not (columns.independent or is_export):
        for name, cells in (unused | {n: table.column(others[n]) for n in columns.other}).items():
            if name not in columns.sites:
                check_column(name, cells, examples)
    return examples


def read_labels(file: Path, *, key: str) -> list[tuple[int, str, str]]:
    """Return each row's line, its cell in the column `key`, and its label, which may be empty."""
    columns = Columns(path=key)
    header, rows, _ = read_cells(file, roles_in=columns.count_needed)
    try:
        places = columns.places(header)
        return [(line, cells[places["path"]], cells[places["label"]]) for line, cells in rows]
    except (DatasetError, KeyError) as error:
        raise DatasetError(
            f"{str(file)!r} needs one column headed {key} and one headed label. Restore its header."
        ) from error


def _check_cells(values: dict[str, str]) -> None:
    if empty := [role for role, value in values.items() if not value]:
        raise DatasetError(f"no {' and no '.join(empty)}")
    for role, value in values.items():
        if isinstance(value, Nested) or (role == "label" and re.match(r'\[?\{("|}$)', value)):
            raise DatasetError(f"the {role} is a list or an object, not one value")
        if re.search(r"[\x00-\x1f\ud800-\udfff]", value):
            raise DatasetError(
                f"the {role} {value[:60]!r} holds a line break or a control character; look for "
                "an unclosed quote"
            )
        if re.fullmatch(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|##+)|\d([.,]\d+)?E\+\d\d", value):
            raise DatasetError(f"the {role} {value!r} was lost by a spreadsheet; store it as text")


def _id_key(name: str) -> str:
    return re.sub(r"^(\d+)\.0$", r"\1", visibly(name))  # pandas writes 7 as 7.0 beside a gap.


def respellings(what: str, names: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings = defaultdict(set)
    for name in set(names):
        spellings[key(name)].add(name)
    return sorted(
        f"the {what} {quoted(sorted(same))} may be one or several; use one spelling, or names "
        "that differ more"
        for same in spellings.values()
        if len(same) > 1
    )
