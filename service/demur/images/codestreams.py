"""The JPEG, JPEG-LS and JPEG 2000 streams inside DICOM and TIFF files.

A codec believes a stream's own header, whatever size the file gave, so that is read first.
"""

import struct
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

MAX_SCANS = 1000
"""Each scan is a pass over the whole picture, yet can take only a few bytes. Encoders write ten."""

Kind = Literal["jpeg", "lossless jpeg", "jpeg-ls", "jpeg 2000"]

_FRAMES: dict[int, Kind] = {0xC3: "lossless jpeg", 0xCB: "lossless jpeg", 0xF7: "jpeg-ls"}
_FRAMES |= dict.fromkeys((0xC0, 0xC1, 0xC2, 0xC9, 0xCA), "jpeg")
_JFIF, _ADOBE, _START_OF_SCAN, _FILL = 0xE0, 0xEE, 0xDA, 0xFF
_JPEG_START, _JPEG_2000_START, _END = b"\xff\xd8", b"\xff\x4f\xff\x51", b"\xff\xd9"
STARTS = (_JPEG_START + b"\xff", _JPEG_2000_START)


class Codestream(NamedTuple):
    kind: Kind
    shape: tuple[int, int, int]
    """Height, width and components."""
    bits: int
    is_ycbcr: bool | None
    """Whether `decode` returns YCbCr, if the stream says."""
    data: bytes

    def decode(self) -> NDArray[Any]:
        """Return the samples. JPEG's are not converted from YCbCr."""
        import imagecodecs

        if self.kind == "jpeg 2000":
            return imagecodecs.jpeg2k_decode(self.data, planar=False, numthreads=1)
        if self.kind == "jpeg-ls":
            return imagecodecs.jpegls_decode(self.data)
        same = "RGB" if self.shape[2] == 3 else None
        return imagecodecs.jpeg8_decode(self.data, colorspace=same, outcolorspace=same)


def open_codestream(data: bytes) -> Codestream:
    """Raise ValueError, IndexError or struct.error unless `data` is a whole stream."""
    if _END not in data[-16:] and not data.rstrip(b"\0\xff").endswith(_END):
        raise ValueError("its data ends before its picture does")  # The codec would paint it grey.
    if not data.startswith(_JPEG_START):
        return _jpeg_2000(data[data.index(_JPEG_2000_START) :])  # Some writers keep JP2's boxes.
    if data.count(b"\xff\xda") > MAX_SCANS:
        raise ValueError("it has too many scans")
    return jpeg_header(data)


def jpeg_header(data: bytes) -> Codestream:
    frames, said, at = [], {}, 2
    while (marker := data[at + 1]) != _START_OF_SCAN:
        if data[at] != _FILL or marker in (0, _FILL):
            at = data.index(_FILL, at + 1)
            continue
        body = data[at + 4 : at + 2 + int.from_bytes(data[at + 2 : at + 4])]
        if marker in _FRAMES:
            frames.append((_FRAMES[marker], body))
        elif (marker, body[:4]) in ((_JFIF, b"JFIF"), (_ADOBE, b"Adob")):
            said[marker] = body
        at += 4 + len(body)
    ((kind, frame),) = frames
    bits, height, width, components = struct.unpack_from(">BHHB", frame)
    is_ycbcr = None
    if frame[6::3].upper() == b"RGB":
        is_ycbcr = False
    elif kind == "jpeg" and (said[_ADOBE][11:12] == b"\1" if _ADOBE in said else _JFIF in said):
        is_ycbcr = True
    return Codestream(kind, (height, width, components), bits, is_ycbcr, data)


def _jpeg_2000(data: bytes) -> Codestream:
    right, bottom, left, top = struct.unpack_from(">4I", data, 8)
    components, depth = struct.unpack_from(">HB", data, 40)
    if data[42 : 42 + 3 * components] != bytes([depth, 1, 1]) * components:
        raise ValueError("its components differ in size or depth")
    # The codec undoes a colour transform that the coding style names.
    is_transformed = data[data.index(b"\xff\x52", 42 + 3 * components) + 8]
    shape = bottom - top, right - left, components
    return Codestream("jpeg 2000", shape, depth % 128 + 1, False if is_transformed else None, data)
