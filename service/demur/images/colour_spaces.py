"""Colour spaces that a file states and Pillow does not report, each as an ICC profile."""

import struct
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image

from demur.schema.errors import UnsupportedImageError

Chromaticities: TypeAlias = tuple[float, ...]
"""The x and y of white, red, green and blue."""

_D65 = (0.3127, 0.3290)
_SRGB = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# By their code points in ITU-T H.273, where 2 is "unspecified".
_PRIMARIES = {
    **dict.fromkeys((1, 2), _SRGB),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
# None is sRGB's curve, which also stands in for the nearly equal one of video.
_GAMMAS = {**dict.fromkeys((1, 2, 6, 13, 14, 15)), 4: 2.2, 5: 2.8, 8: 1.0}
_HDR = (16, 18)
_FIX = "Export it as an ordinary sRGB image."


def png_profile(image: Image.Image, data: bytes, *, grey: bool) -> bytes | None:
    """Follow the first of cICP, iCCP, sRGB, and gAMA with cHRM, as the PNG standard asks."""
    info = image.info
    if codes := _png_chunk(data, b"cICP"):
        if codes[2:] != b"\0\1":
            raise UnsupportedImageError(f"The PNG holds video levels, not full-range RGB. {_FIX}")
        return _from_codes(codes[0], codes[1], grey)
    if info.get("icc_profile") or "srgb" in info:
        return info.get("icc_profile")
    # Most writers state sRGB in this way, give or take their rounding.
    stated, exponent = info.get("chromaticity") or _SRGB, info.get("gamma") or 1 / 2.2
    is_usual = stated is _SRGB or np.allclose(stated, _SRGB, atol=0.005)
    gamma = None if abs(exponent * 2.2 - 1) < 0.05 else 1 / exponent
    return _profile(_SRGB if is_usual else stated, gamma, grey)


def heif_profile(data: bytes, *, grey: bool) -> bytes | None:
    """Follow the first nclx box of an AVIF or HEIC file, which is its main picture's."""
    if (at := data.find(b"\0\0\0\x13colrnclx")) < 0:
        return None
    primaries, transfer = struct.unpack_from(">HH", data, at + 12)
    return _from_codes(primaries, transfer, grey)


def bmp_profile(data: bytes) -> bytes | None:
    """The ICC profile of a version 5 header, which Pillow skips."""
    if data[14:18] != b"\x7c\0\0\0" or data[70:74] != b"DEBM":
        return None
    start, length = struct.unpack_from("<II", data, 126)
    return data[14 + start : 14 + start + length]


def exif_profile(image: Image.Image) -> bytes | None:
    """A camera that is set to Adobe RGB says so only by the interoperability index R03."""
    if b"R03\0" not in image.info.get("exif", b""):
        return None
    exif = image.getexif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    if tags.get(ExifTags.Base.ColorSpace) == 1 or ExifTags.IFD.Interop not in tags:
        return None
    index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    return _profile(_ADOBE_RGB, 563 / 256, grey=False) if index == "R03" else None


def _png_chunk(data: bytes, kind: bytes) -> bytes | None:
    """The body of a chunk before the pixels. Pillow drops those that it does not know."""
    at = 8
    while (found := data[at + 4 : at + 8]) not in (b"IDAT", b""):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if found == kind:
            return data[at + 8 : end]
        at = end + 4
    return None


def _from_codes(primaries: int, transfer: int, grey: bool) -> bytes | None:
    if transfer in _HDR:
        raise UnsupportedImageError(f"The image is HDR, which has no one look in sRGB. {_FIX}")
    if primaries not in _PRIMARIES or transfer not in _GAMMAS:
        raise UnsupportedImageError(
            f"The image's colour space (primaries {primaries}, transfer {transfer}) is not "
            f"supported. {_FIX}"
        )
    return _profile(_PRIMARIES[primaries], _GAMMAS[transfer], grey)


@lru_cache(maxsize=8)
def _profile(points: Chromaticities, gamma: float | None, grey: bool) -> bytes | None:
    if gamma is None and (grey or points == _SRGB):
        return None
    from imagecodecs import cms_profile

    levels = np.linspace(0, 1, 1024)
    srgb = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    curve = np.rint((srgb if gamma is None else levels**gamma) * 65535).astype(np.uint16)
    white, *primaries = ((x, y, 1.0) for x, y in zip(points[::2], points[1::2], strict=True))
    if grey:
        return cms_profile("gray", whitepoint=white, transferfunction=curve)
    return cms_profile(
        "rgb", whitepoint=white, primaries=sum(primaries, ()), transferfunction=curve
    )
