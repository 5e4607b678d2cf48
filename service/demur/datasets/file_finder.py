"""Finds a CSV's files as Windows and macOS do: by either slash, and in any letter case."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from demur.datasets.examples import composed
from demur.schema.errors import DatasetError


class FileFinder:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._listings: dict[PurePosixPath, dict[str, list[str]]] = {}

    def true_name(self, written: str) -> str:
        """Return the file's POSIX path as it is on disk, from the root if it is inside it."""
        path = PurePosixPath(written.replace("\\", "/"))
        if not self._is_file(path):
            path = self._respell(path)
            if not self._is_file(path):
                cause = "this system has no such drive; " if PureWindowsPath(written).drive else ""
                raise DatasetError(
                    f"no file {written[:300]!r}; {cause}paths count from the CSV's own folder"
                )
        if path.is_absolute() and path.is_relative_to(self._root):
            path = path.relative_to(self._root)
        return str(path)

    def _is_file(self, path: PurePosixPath) -> bool:
        return os.path.isfile(self._root / path)  # noqa: PTH113 (pathlib raises on a long name)

    def _respell(self, path: PurePosixPath) -> PurePosixPath:
        found = PurePosixPath()
        for part in path.parts:
            spellings = self._listing(found).get(composed(part).casefold(), [])
            if not spellings and part not in ("/", ".."):
                return path
            found /= spellings[0] if len(spellings) == 1 else part
        return found

    def _listing(self, folder: PurePosixPath) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = self._listings[folder] = defaultdict(list)
            with suppress(OSError), os.scandir(self._root / folder) as entries:
                for entry in entries:
                    names[composed(entry.name).casefold()].append(entry.name)
        return self._listings[folder]
