"""Finds the files that a table names: by path, or by name or id at any depth of a folder."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from demur.datasets.examples import composed
from demur.datasets.folders import walk_images
from demur.schema.errors import DatasetError
from demur.text import some_of


class PathFinder:
    """Follows a path as Windows and macOS do: by either slash, and in any letter case."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._listings: dict[PurePosixPath, dict[str, list[str]]] = {}

    def true_name(self, written: str) -> str:
        """Return the file's POSIX path as it is on disk, from the root if it is inside it."""
        path = PurePosixPath(written.replace("\\", "/"))
        if not self._is_file(path) and not self._is_file(path := self._respell(path)):
            cause = "this system has no such drive; " if PureWindowsPath(written).drive else ""
            raise DatasetError(
                f"no file {written[:300]!r}; {cause}paths count from the table's own folder, "
                "unless --images names a folder to search"
            )
        if path.is_absolute() and path.is_relative_to(self._root):
            path = path.relative_to(self._root)
        return str(path)

    def _is_file(self, path: PurePosixPath) -> bool:
        return os.path.isfile(self._root / path)  # noqa: PTH113 (pathlib raises on a long name)

    def _respell(self, path: PurePosixPath) -> PurePosixPath:
        found = PurePosixPath()
        for part in path.parts:
            spellings = self._listing(found).get(_folded(part), [])
            if not spellings and part not in ("/", ".."):
                return path
            found /= spellings[0] if len(spellings) == 1 else part
        return found

    def _listing(self, folder: PurePosixPath) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = self._listings[folder] = defaultdict(list)
            with suppress(OSError), os.scandir(self._root / folder) as entries:
                for entry in entries:
                    names[_folded(entry.name)].append(entry.name)
        return self._listings[folder]


class FolderSearch:
    """Finds the one image in a folder whose path ends most like the written one.

    The extension may be left out, and the start of the path may be another machine's.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        self._claimed: dict[str, tuple[str, ...]] = {}
        for file in walk_images(root):
            name = file.relative_to(root).as_posix()
            *folders, last = _parts(name)
            self._folders.update(folders)
            for start in range(len(folders) + 1):
                for ending in {last, PurePosixPath(last).stem}:
                    self._by_ending[*folders[start:], ending].append(name)
        if not self._by_ending:
            raise DatasetError(f"--images names {str(root)!r}, which holds no images.")

    def true_name(self, written: str) -> str:
        """Return the file's POSIX path from the root."""
        for parts in map(_parts, dict.fromkeys([written, *_paths_in_address(written)])):
            if found := self._matches(parts):
                break
        else:
            stem = _folded(PureWindowsPath(written).stem)
            near = f" (there is {some_of(like)})" if (like := self._by_ending.get((stem,))) else ""
            raise DatasetError(f"no file {written[:300]!r} in {str(self._root)!r}{near}")
        if len(found) > 1:
            raise DatasetError(
                f"{written[:300]!r} could be {some_of(found)}; write more of its path, or give "
                "--images a folder that holds only one"
            )
        # cat/1.png and dog/1.png are two images, even if only one 1.png is left.
        other = self._claimed.setdefault(found[0], parts[:-1])
        if any(a != b for a, b in zip(other[::-1], parts[-2::-1], strict=False)):
            raise DatasetError(
                f"{written[:300]!r} leads to {found[0]!r}, as does a row in the folder "
                f"{'/'.join(other)!r}; one of the two files is missing"
            )
        return found[0]

    def _matches(self, parts: tuple[str, ...]) -> list[str]:
        for start in range(len(parts)):
            if found := self._by_ending.get(parts[start:]):
                break
        else:
            return []
        if start and parts[start - 1] in self._folders:
            # The written folder is here, so a file of that name in another folder is not meant.
            found = [name for name in found if _may_be_in(name, parts[start - 1], parts[start:])]
        if len(found) > 1 and len(parts[start:]) > 1:  # A whole path from the root is exact.
            found = [name for name in found if _parts(name) == parts[start:]] or found
        return found


def _may_be_in(name: str, folder: str, ending: tuple[str, ...]) -> bool:
    above = _parts(name)[: -len(ending)]
    return not above or folder in above


def _paths_in_address(written: str) -> list[str]:
    """The paths that a URL may stand for, such as Label Studio's.

    >>> _paths_in_address("/data/local-files/?d=set%201/a.png")
    ['set 1/a.png']
    >>> _paths_in_address("/data/upload/3/0f3a9c1e-a.png")
    ['/data/upload/3/0f3a9c1e-a.png', 'a.png']
    """
    path = unquote(written.split("/local-files/?d=")[-1].partition("?")[0])
    return [path, *re.findall(r"/upload/\d+/[0-9a-f]{8}-(.+)", path)]


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", _folded(path)) if part not in ("", "."))


def _folded(name: str) -> str:
    return composed(name).casefold()
