"""Rows of a table that each name one frame of a stack, such as a cine loop."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from demur.datasets.examples import FRAME_MARK, Example
from demur.images import open_image
from demur.images.opened import UnnamedFrameError
from demur.schema.errors import DatasetError, ImageError


class FrameChooser:
    def __init__(self) -> None:
        self._is_stack = cache(_is_stack)

    def at(self, example: Example, cell: str) -> Example:
        """Beside a still image, the cell only says where in a video that was cut from."""
        if not (cell and isinstance(example.image, Path) and self._is_stack(example.image)):
            return example
        if not (number := re.fullmatch(r"(\d{1,9})([.,]0+)?", cell)):
            raise DatasetError(f"the frame {cell[:60]!r} is not one whole number, counted from 0")
        frame = int(number[1])
        return replace(example, name=f"{example.name}{FRAME_MARK}{frame}", frame=frame)


def _is_stack(file: Path) -> bool:
    try:
        open_image(file)
    except ImageError as error:  # The decoder reports any other.
        return isinstance(error, UnnamedFrameError)
    return False
