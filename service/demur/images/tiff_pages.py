"""Which pages of a TIFF make a picture: not its thumbnails, and all three of its channels."""

import io
import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage

from demur.images.opened import choose_frame, no_such_frame
from demur.schema.errors import UnsupportedImageError

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Or Python prints its warnings.

# For these, tifffile would read every page at once, or look for other files.
_UNUSED = dict.fromkeys(("is_lsm", "is_ndpi", "is_scanimage", "is_mmstack", "is_ndtiff"), False)
_MAX_PREVIEWS = 64
_RED_GREEN_BLUE = [(True, False, False), (False, True, False), (False, False, True)]


class Picture(NamedTuple):
    pages: list[TiffPage]
    """One page, or the red, green and blue ones."""
    bits: int | None
    """How many bits of each sample are used, if the file says."""


def find_picture(data: bytes, frame: int | None) -> Picture:
    file = TiffFile(io.BytesIO(data), _multifile=False, **_UNUSED)  # type: ignore[arg-type]
    ome = ElementTree.fromstring(file.ome_metadata) if file.ome_metadata else None
    described = [] if ome is None else ome.findall("{*}Image/{*}Pixels")
    pixels = described[0] if len(described) == 1 else None
    pictures: Sequence[Sequence[TiffPage | int]]
    if _has_three_channel_pages(file, pixels):
        pictures = _by_channel(file, pixels)
        has_several = len(pictures) > 1
    else:
        pictures = [[page] for page in islice(_full_pages(file, frame), max(frame or 0, 0) + 2)]
        pictures = pictures or [[file.pages.first]]  # A thumbnail that was saved on its own.
        has_several = len(pictures) > 1 or _holds_more(file, data)
    index = choose_frame(frame, has_several=has_several)
    if index >= len(pictures):
        raise no_such_frame(index)
    pages = [file.pages.get(page) if isinstance(page, int) else page for page in pictures[index]]
    chosen = [page.aspage() for page in pages]
    return Picture(chosen, _stated_bits(chosen[0], pixels))


def _full_pages(file: TiffFile, frame: int | None) -> Iterator[TiffPage]:
    # The later pages of a slide are previews, though not marked as such.
    for each in islice(file.pages, 1 if file.is_svs else max(frame or 0, 0) * 2 + _MAX_PREVIEWS):
        page = each.aspage()
        # Cameras and scanners put a thumbnail first, and the picture below it.
        below = islice(page.pages or (), _MAX_PREVIEWS) if page.is_reduced else ()
        for candidate in (page, *(child.aspage() for child in below)):
            if not (candidate.is_reduced or candidate.is_mask):
                yield candidate


def _holds_more(file: TiffFile, data: bytes) -> bool:
    """Whether further planes follow under the first page's header, or were cut off."""
    end = file.pages.next_page_offset or 0
    if any(data[end : end + file.tiff.offsetsize]):
        return True
    may_hide = not file.is_ome and (file.is_imagej or file.is_stk or file.is_shaped)
    return may_hide and len(file.pages) == 1 and file.series[0].size > file.pages.first.size


def _has_three_channel_pages(file: TiffFile, pixels: ElementTree.Element | None) -> bool:
    if file.pages.first.samplesperpixel != 1:
        return False
    if pixels is not None:
        sizes = [int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"]
    else:
        stated = {} if file.is_ome else file.imagej_metadata or {}
        sizes = [stated.get(axis, 1) for axis in ("channels", "slices", "frames")]
    return sizes[0] == 3 and math.prod(sizes) == len(file.pages)


def _by_channel(file: TiffFile, pixels: ElementTree.Element | None) -> list[list[int]]:
    """The page numbers of each picture's red, green and blue."""
    series = file.series[0]
    numbers = np.reshape([page.index for page in series if page], series.shape[:-2])
    numbers = np.moveaxis(numbers, series.axes.index("C"), -1).reshape(-1, 3)
    if pixels is not None:
        rgba = [int(each.get("Color", -1)) for each in pixels.findall("{*}Channel")]
        colours = [tuple(bool(each >> shift & 255) for shift in (24, 16, 8)) for each in rgba]
    else:
        tables = (file.imagej_metadata or {}).get("LUTs", [])
        colours = [tuple(map(bool, table[:, -1])) for table in tables]
    if len(set(colours)) <= 1:  # None are stated, so they are in the usual order.
        colours = [*_RED_GREEN_BLUE]
    if sorted(colours) != sorted(_RED_GREEN_BLUE):
        raise UnsupportedImageError(
            "The TIFF's three channels are not coloured red, green and blue. Give them those "
            "colours, or save the composite as RGB."
        )
    ordered: list[list[int]] = numbers[:, [*map(colours.index, _RED_GREEN_BLUE)]].tolist()
    return ordered


def _stated_bits(page: TiffPage, pixels: ElementTree.Element | None) -> int | None:
    if pixels is not None and (bits := pixels.get("SignificantBits")):
        return int(bits)
    # Any other maximum is that of this one picture, and says nothing of its depth.
    white = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return white.bit_length() if white >= 255 and not white & (white + 1) else None
