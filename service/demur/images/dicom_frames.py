"""The stored values of one DICOM frame, under any compression. Colour comes out as RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import convert_color_space
from pydicom.pixels.utils import get_expected_length

from demur.images.codestreams import STARTS, open_codestream
from demur.schema.errors import UnsupportedImageError

UNCOMPRESS = "Export it uncompressed (for example with `gdcmconv --raw`)."

_STREAMS = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_ROWS_AT_ONCE = 64


def stored_values(dataset: Dataset, index: int, frames: int) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    is_ycbcr = dataset.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422")
    if syntax in _STREAMS:
        values, said = _from_stream(dataset, index, frames)
        is_ycbcr = values.ndim == 3 and (is_ycbcr if said is None else said)
    elif syntax == uid.RLELossless or syntax in uid.UncompressedTransferSyntaxes:
        values = _from_pydicom(dataset, index, frames)
    else:
        raise UnsupportedImageError(
            f"The DICOM file's compression is not supported: it may be a video. {UNCOMPRESS}"
        )
    if is_ycbcr:
        for start in range(0, len(values), _ROWS_AT_ONCE):  # To keep its float copies small.
            rows = values[start : start + _ROWS_AT_ONCE]
            rows[:] = convert_color_space(rows, "YBR_FULL", "RGB")
    return values


def _from_stream(dataset: Dataset, index: int, frames: int) -> tuple[NDArray[Any], bool | None]:
    """The values, and whether the stream itself says that they are YCbCr."""
    if frames == 1 and sum(x.startswith(STARTS) for x in generate_fragments(dataset.PixelData)) > 1:
        raise ValueError("there are more frames than stated")
    stream = open_codestream(get_frame(dataset.PixelData, index, number_of_frames=frames))
    if stream.shape != (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel):
        raise ValueError("the frame is not of the stated size")
    values = stream.decode()
    if values.shape[:2] != stream.shape[:2]:  # JPEG-LS that holds one colour after another.
        values = np.moveaxis(values, 0, -1)
    # Only JPEG 2000 records a sign, and writers get it wrong, so the tag decides.
    values = values.view(f"{'i' if dataset.PixelRepresentation else 'u'}{values.itemsize}")
    bits = min(stream.bits, dataset.BitsStored) if "lossless" in stream.kind else stream.bits
    return _without_unused_bits(values, high_bit=bits - 1, bits=bits), stream.is_ycbcr


def _from_pydicom(dataset: Dataset, index: int, frames: int) -> NDArray[Any]:
    syntax, size = dataset.file_meta.TransferSyntaxUID, get_expected_length(dataset) // frames
    if syntax == uid.RLELossless:
        if len(get_frame(dataset.PixelData, index, number_of_frames=frames)) > 2 * size + 128:
            raise ValueError("the frame is too long for the stated size")
    elif len(dataset.get("PixelData") or b"") >= size * (frames + 1) > frames + 1:
        raise ValueError("there are more frames than stated")
    as_stored: dict[str, Any] = {"as_rgb": False, "correct_unused_bits": False}
    values, _ = get_decoder(syntax).as_array(dataset, index=index, **as_stored)
    if values.dtype.kind == "f":
        return values
    high_bit = min(dataset.get("HighBit") or 0, 8 * values.itemsize - 1)
    bits = dataset.BitsStored
    return _without_unused_bits(values, high_bit=max(high_bit, bits - 1), bits=bits)


def _without_unused_bits(values: NDArray[Any], *, high_bit: int, bits: int) -> NDArray[Any]:
    """Keep `bits` bits, from `high_bit` down, and extend their sign."""
    values <<= 8 * values.itemsize - 1 - high_bit
    values >>= 8 * values.itemsize - bits
    return values
