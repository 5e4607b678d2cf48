"""DICOM through pydicom. Its tags name patients, so none may reach a log or an error."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut

from demur.images.colour import to_srgb
from demur.images.depth import Window, stretch, to_8_bits, unless_flattened
from demur.images.dicom_frames import UNCOMPRESS, stored_values
from demur.images.misleading import refuse_for_a_model
from demur.images.opened import (
    OpenedImage,
    choose_frame,
    count_pixels,
    no_such_frame,
    raise_if_ours,
)
from demur.images.resize import fit_image
from demur.schema.arrays import Pixels
from demur.schema.errors import DemurError, ImageError, UnsupportedImageError
from demur.schema.manifest import Preprocessing

_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


def read_ids(data: bytes) -> dict[str, str]:
    """The file's patient, study and series. Each is empty if it is not stated."""
    tags = {"patient": "PatientID", "study": "StudyInstanceUID", "series": "SeriesInstanceUID"}
    with _tags_withheld():
        dataset = _parse(data)
        return {kind: str(dataset.get(tag) or "").strip() for kind, tag in tags.items()}


def _parse(data: bytes) -> Dataset:
    # pydicom would inflate it, with no limit, before we could see the image's size.
    if uid.DeflatedExplicitVRLittleEndian.encode() in data:
        raise UnsupportedImageError(f"Deflated DICOM is not supported. {UNCOMPRESS}")
    return pydicom.dcmread(io.BytesIO(data))


def open_dicom(data: bytes, *, frame: int | None, max_pixels: int) -> OpenedImage:
    with _tags_withheld():
        dataset = _parse(data)
        if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
            raise ImageError(
                "The DICOM file holds no image: it is a report or an index, or is cut short. "
                "Send a whole image file."
            )
        count = count_pixels(int(dataset.Columns), int(dataset.Rows), max_pixels=max_pixels)
        frames = int(dataset.get("NumberOfFrames") or 1)
        index = choose_frame(frame, has_several=frames > 1)
        if index >= frames:
            raise no_such_frame(index)
        # JPEG 2000 decodes to 32 bits a sample, and the tables of a grey image take as much again.
        peak = count * 32 + count * int(dataset.SamplesPerPixel) * int(dataset.BitsAllocated) // 4
    peak += 3 * len(data)
    return OpenedImage(count, partial(_decode, dataset, index, frames, peak), peak)


@contextmanager
def _tags_withheld(needs: int = 0) -> Iterator[None]:
    """pydicom quotes tag values in its warnings, logs and errors.

    The first two stay off for the whole process: restoring them would race with other threads.
    """
    logging.getLogger("pydicom").propagate = False
    warnings.filterwarnings("ignore", module=r"pydicom(\.|$)")
    try:
        with np.errstate(all="ignore"):  # Overflow ends as infinity, which is refused later.
            yield
    except DemurError:
        raise
    except Exception as error:
        raise_if_ours(error, needs=needs)
        raise ImageError(
            "The DICOM file is damaged or cut short, or its tags do not describe its pixels. "
            "Export it again."
        ) from None


def _decode(
    dataset: Dataset, index: int, frames: int, peak: int, preprocessing: Preprocessing
) -> Pixels:
    with _tags_withheld(needs=peak):
        form = dataset.PhotometricInterpretation
        if form not in (*_GREY, *_COLOUR, "PALETTE COLOR"):
            raise UnsupportedImageError(
                "The DICOM file's colour model is not supported. Export it as grey or RGB."
            )
        if not 1 <= (dataset.get("BitsStored") or 1) <= dataset.BitsAllocated <= 64:
            raise ValueError("the depth is not allowed")
        if dataset.SamplesPerPixel != (3 if form in _COLOUR else 1):
            raise ValueError("samples do not match the colour model")
        stored = stored_values(dataset, index, frames)
        if form in _GREY:
            pixels, inside = np.zeros(stored.shape, np.uint8), _unpadded(dataset, stored)
            grey = _grey(dataset, stored[inside], index, preprocessing.window)
            is_inverse = form == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
            pixels[inside] = 255 - grey if is_inverse else grey
        elif form in _COLOUR:
            pixels = _narrow(stored, dataset.BitsStored, preprocessing.window)
        else:
            colours = apply_color_lut(stored, dataset)
            # Some writers put 8-bit colours in a 16-bit table.
            pixels = stretch(colours, (0, 65535 if colours.max() > 255 else 255))
        image = to_srgb(Image.fromarray(pixels), _profile(dataset, index))
    return fit_image(image, preprocessing)


def _profile(dataset: Dataset, index: int) -> bytes | None:
    """The colour profile. A slide has one for each optical path, and its frames name theirs."""
    paths = dataset.get("OpticalPathSequence") or []
    named = _frame_tags(dataset, index, "OpticalPathIdentificationSequence")
    if name := named.get("OpticalPathIdentifier"):
        paths = [path for path in paths if path.get("OpticalPathIdentifier") == name] or paths
    profiles: set[bytes | None] = {path.get("ICCProfile") for path in paths} or {None}
    if len(profiles) > 1:
        raise UnsupportedImageError(
            "The DICOM file has several colour profiles, and does not say which is this frame's. "
            "Export one optical path."
        )
    return profiles.pop() or dataset.get("ICCProfile")


def _unpadded(dataset: Dataset, stored: NDArray[Any]) -> NDArray[np.bool_] | slice:
    """Where the picture is. The rest is padding, which is black and takes no part in any check."""
    kind = {"f4": "Float", "f8": "DoubleFloat"}.get(stored.dtype.str[1:], "")
    ends = [dataset.get(f"{kind}PixelPadding{end}") for end in ("Value", "RangeLimit")]
    if ends[0] is None:
        return slice(None)
    stated = np.array([end for end in ends if end is not None])
    if not kind:  # Writers confuse the tag's sign with that of the pixels.
        stated = stated.astype(np.int16 if stored.dtype.kind == "i" else np.uint16)
    low, high = stated.min(), stated.max()
    if stored.min() < low and high < stored.max():
        return slice(None)  # Padding lies outside the picture's range, so this is a stale tag.
    inside: NDArray[np.bool_] = (stored < low) | (stored > high)
    if not inside.any():
        refuse_for_a_model("The DICOM frame is nothing but padding. Send one that holds a picture.")
        return slice(None)
    return inside


def _grey(dataset: Dataset, stored: NDArray[Any], index: int, window: Window | None) -> Pixels:
    """Rescale, then apply the model's window, or else the file's, or else the full range."""
    rescale = _frame_tags(dataset, index, "PixelValueTransformationSequence")
    display = _frame_tags(dataset, index, "FrameVOILUTSequence")
    slope = float(rescale.get("RescaleSlope") or 1)
    bits = dataset.get("BitsStored") or dataset.BitsAllocated
    if tables := rescale.get("ModalityLUTSequence"):
        stored, bits = _look_up(stored, tables[0], dataset)
    values = stored.astype(np.float32)
    values *= slope
    values += float(rescale.get("RescaleIntercept") or 0)
    if window and bits > 8:
        return to_8_bits(values, window=window, full_range=None)
    if tables := display.get("VOILUTSequence"):
        levels, bits = _look_up(values, tables[0], dataset)
        return unless_flattened(stretch(levels, (0, 2**bits - 1)), values, "its own VOI table")
    if display.get("WindowCenter") is not None and display.get("WindowWidth"):
        return unless_flattened(_apply_window(values, display), values, "its own window")
    pixels = _narrow(stored, bits, None)  # A linear rescale moves the range with the values.
    return 255 - pixels if slope < 0 else pixels


def _look_up(values: NDArray[Any], table: Dataset, dataset: Dataset) -> tuple[NDArray[Any], int]:
    """Return the table's output and its bits. pydicom's `apply_voi` wraps on long 8-bit tables."""
    length, first, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(entries, np.uint8 if len(entries) == length else word)
    if not 8 <= bits <= 16:
        raise ValueError("the table's depth is not allowed")
    places = np.clip(values.astype(np.int32) - first, 0, (length or 65536) - 1)
    return np.asarray(entries, np.uint16)[places], bits


def _apply_window(values: NDArray[Any], display: Dataset) -> Pixels:
    """The first window, by the formulas of DICOM PS3.3 C.11.2."""
    centre = float(np.ravel(display.WindowCenter)[0])
    width = float(np.ravel(display.WindowWidth)[0])
    function = display.get("VOILUTFunction")
    if function == "SIGMOID":
        return stretch(np.tanh(2 * (values - centre) / width), (-1, 1))
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1
    return stretch(values, (centre - width / 2, centre + width / 2))


def _narrow(values: NDArray[Any], bits: int, window: Window | None) -> Pixels:
    full_range = (0, 2**bits - 1)
    is_unsigned = values.dtype.kind == "u"
    if is_unsigned and bits <= 8:
        return stretch(values, full_range)
    return to_8_bits(values, window=window, full_range=full_range if is_unsigned else None)


def _frame_tags(dataset: Dataset, index: int, sequence: str) -> Dataset:
    """Find a frame's rescale, window or path, which a multi-frame file may keep for each frame."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for group in (*own[index : index + 1], *shared):
        if items := group.get(sequence):
            tags: Dataset = items[0]
            return tags
    return dataset
