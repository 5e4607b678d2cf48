"""Images in folders, and folders as classes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from demur.datasets.examples import Example, composed, one_error, words_of
from demur.datasets.exports import TABLE, is_export_header
from demur.datasets.headings import Columns
from demur.datasets.layouts import SPLIT_WORDS, check_layout
from demur.datasets.masks import ANNOTATION, IMAGE, without_masks
from demur.datasets.stated_groups import with_stated_groups
from demur.datasets.table_files import read_cells
from demur.datasets.tool_exports import WHAT_WORKS
from demur.datasets.unlabelled import is_unlabelled
from demur.images.formats import HEAD_BYTES, is_image
from demur.progress import Progress
from demur.schema.errors import DatasetError
from demur.text import some_of

_LITTER = {
    *("__macosx", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found", "__pycache__"),
}
# Files so named are skipped unless their bytes are an image. Any other file counts as one.
_NOTE_STEMS = {"readme", "license", "licence"}
_NOTE_SUFFIXES = {
    *(".txt", ".md", ".rst", ".log", ".csv", ".tsv", ".xls", ".xlsx", ".doc", ".docx"),
    *(".json", ".jsonl", ".xml", ".xmp", ".aae", ".yaml", ".yml", ".toml", ".ini", ".html"),
    *(".py", ".ipynb", ".sh", ".md5", ".sha256"),
}
_TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".coco.json")
# As Hugging Face and Roboflow name them.
_OWN_TABLES = ("metadata.jsonl", "metadata.csv", "_classes.csv", "_annotations.coco.json")


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return files as given, and the images in folders at any depth, sorted."""
    found: list[Path] = []
    problems = []
    for path in map(Path, paths):
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
            problems.append(f"{str(path)!r} does not exist")
        elif not path.is_dir():
            found.append(path)
        elif images := list(walk_images(path)):
            found += images
        else:
            problems.append(f"{str(path)!r} holds no images")
    if problems:
        raise one_error("Name image files, or folders that hold some.", problems)
    return found


def table_in(root: Path, *, is_wanted: bool) -> Path | None:
    """The table that stands for a folder, unless that has classes and no column is asked for."""
    if _is_export(root / TABLE):
        return root / TABLE
    tables = [root / name for name in _OWN_TABLES if (root / name).is_file()]
    has_classes = sum(entry.is_dir() for entry in _entries(root)) > 1
    return tables[0] if len(tables) == 1 and (is_wanted or not has_classes) else None


def _is_export(table: Path) -> bool:
    with suppress(OSError, DatasetError):
        return table.is_file() and is_export_header(
            read_cells(table, roles_in=Columns().count_needed).header
        )
    return False


def read_class_folders(root: Path, progress: Progress) -> list[Example]:
    """Each folder in `root` is a class, and holds its images at any depth."""
    images = [(path.relative_to(root), path) for path in walk_images(root)]
    examples = [
        Example(name.as_posix(), path, composed(name.parts[0]))
        for name, path in images
        if len(name.parts) > 1
    ]
    if not examples:
        raise DatasetError(
            f"{str(root)!r} has no class folders with images. Make one folder for each class, "
            "or name a CSV file with the columns path and label."
        )
    labels = {example.label for example in examples}
    bare = [e.name for e in _entries(root) if e.is_dir() and composed(e.name) not in labels]
    if any(ANNOTATION.fullmatch(name.casefold()) for name in bare) and any(
        IMAGE.fullmatch(name.casefold()) for name in labels
    ):
        raise DatasetError(
            f"{str(root)!r} keeps its images apart from their labels, as YOLO, Pascal VOC and COCO "
            f"do. {WHAT_WORKS} Name a JSON or CSV file as the data, and the folder with --images."
        )
    examples = without_masks(examples, progress)
    for warning in check_layout(root, (example.name for example in examples)):
        progress.warn(warning)
    if tables := [each.name for each in _entries(root) if each.name.casefold().endswith(_TABLES)]:
        progress.warn(
            f"The folders are taken as the classes, and {some_of(tables)} is not read. If it has "
            "labels or groups, name it as the data."
        )
    problems = [f"{str(name)!r} is in no class folder" for name, _ in images if not name.parts[1:]]
    for entry in _entries(root):
        if entry.name in bare and not is_unlabelled(entry.name):
            problems.append(f"the class folder {entry.name!r} holds no images")
        elif entry.is_dir() and not entry.name.isprintable():
            problems.append(f"the name of the class folder {entry.name!r} is not printable UTF-8")
    if problems:
        raise one_error(f"Move, rename or remove these in {str(root)!r}:", problems)
    return with_stated_groups(examples)


def is_class_folder_name(name: str) -> bool:
    """Whether a folder of this name can be made anywhere, and is read back as that class."""
    is_plain = name.isprintable() and len(name.encode()) <= 255 and not {*name} & {*"/\\:"}
    is_special = name.casefold() in _LITTER or name.startswith((".", "~$"))
    return is_plain and not is_special and SPLIT_WORDS.isdisjoint(words_of(name))


def walk_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files at any depth, sorted, without notes and what systems leave behind."""
    real = folder.resolve()
    if real in above:  # A link to a folder that is being read already.
        return
    for entry in _entries(folder):
        path = folder / entry.name
        if entry.is_dir():
            yield from walk_images(path, above | {real})
        elif not _is_note(path):
            yield path


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [
                entry
                for entry in entries
                if not entry.name.startswith((".", "~$"))
                and not entry.name.endswith(":Zone.Identifier")
                and entry.name.casefold() not in _LITTER
                # A broken link is kept, to be reported. A pipe would block its reader for ever.
                and (entry.is_file() or entry.is_dir() or entry.is_symlink())
            ]
    except OSError as error:
        raise DatasetError(
            f"Cannot list {str(folder)!r}: {error.strerror}. Check its permissions and links."
        ) from error
    return sorted(kept, key=lambda entry: (composed(entry.name), entry.name))


def _is_note(path: Path) -> bool:
    if path.suffix.casefold() not in _NOTE_SUFFIXES and path.stem.casefold() not in _NOTE_STEMS:
        return False
    try:
        with path.open("rb") as file:
            return not is_image(file.read(HEAD_BYTES))
    except OSError:
        return False
