"""Colour spaces that a file names without an ICC profile."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from demur.images import read_pixels
from demur.schema.errors import UnsupportedImageError
from demur.schema.manifest import Preprocessing
from support.pictures import RED_FOR_BLUE, encode, noise

OWN_SIZE = Preprocessing(size=None)
# sRGB's red, as CSS Color 4 gives it in the wider spaces.
P3_RED, ADOBE_RED = (234, 51, 35), (219, 0, 0)
P3_POINTS = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
SRGB_POINTS = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)


def swatch(colour):
    return Image.new("RGB" if isinstance(colour, tuple) else "L", (16, 16), colour)


def png(image, **chunks):
    added = PngImagePlugin.PngInfo()
    for kind, body in chunks.items():
        added.add(kind.encode(), body)
    return encode(image, pnginfo=added)


def coded(format, colour, primaries, transfer):
    if format == "PNG":
        return png(swatch(colour), cICP=bytes([primaries, transfer, 0, 1]))
    if format == "AVIF":
        data = encode(swatch(colour), format, quality=100, speed=10, subsampling="4:4:4")
    else:
        pillow_heif.from_pillow(swatch(colour)).save(file := io.BytesIO(), quality=100, chroma=444)
        data = file.getvalue()
    at = data.index(b"nclx") + 4
    return data[:at] + struct.pack(">HH", primaries, transfer) + data[at + 4 :]


def colour_of(data):
    return read_pixels(data, OWN_SIZE)[8, 8].tolist()


each_format = pytest.mark.parametrize("format", ["PNG", "AVIF", "HEIC"])


@each_format
@pytest.mark.parametrize(
    ("colour", "primaries", "transfer", "in_srgb"),
    [(P3_RED, 12, 13, (255, 0, 0)), (P3_RED, 1, 13, P3_RED), ((128,) * 3, 1, 8, (188,) * 3)],
)
def test_code_points_are_followed(format, colour, primaries, transfer, in_srgb):
    found = colour_of(coded(format, colour, primaries, transfer))
    assert found == pytest.approx(in_srgb, abs=8)


@each_format
@pytest.mark.parametrize(("codes", "cause"), [((9, 16), "HDR"), ((9, 18), "HDR"), ((10, 13), "10")])
def test_hdr_and_unknown_code_points_are_refused(format, codes, cause):
    with pytest.raises(UnsupportedImageError, match=cause):
        read_pixels(coded(format, P3_RED, *codes), OWN_SIZE)


def test_gamma_and_chromaticities_are_followed():
    assert colour_of(png(swatch(128), gAMA=struct.pack(">I", 100_000))) == [188] * 3
    assert colour_of(png(swatch(P3_RED), cHRM=P3_POINTS)) == pytest.approx([255, 0, 0], abs=4)


def test_the_usual_ways_to_state_srgb_change_no_pixel():
    pixels = noise(16, 16, 3)
    for chunks in (
        {"gAMA": struct.pack(">I", 45455), "cHRM": SRGB_POINTS},
        {"sRGB": b"\0", "gAMA": struct.pack(">I", 100_000)},
        {"cICP": bytes([1, 13, 0, 1])},
    ):
        np.testing.assert_array_equal(read_pixels(png(pixels, **chunks), OWN_SIZE), pixels)


def test_a_camera_set_to_adobe_rgb_is_followed():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 65535, ExifTags.IFD.Interop: {1: "R03"}}
    data = encode(swatch(ADOBE_RED), "JPEG", exif=exif, quality=100)
    assert colour_of(data) == pytest.approx([255, 0, 0], abs=4)


def test_a_bmp_s_profile_is_applied():
    pixels = noise(4, 4, 3)
    rows = pixels[::-1].tobytes()  # BMP stores blue first, which the profile then undoes.
    header = struct.pack("<I2i2H6I", 124, 4, 4, 1, 24, 0, len(rows), 0, 0, 0, 0) + bytes(16)
    header += b"DEBM" + bytes(48) + struct.pack("<4I", 4, 124 + len(rows), len(RED_FOR_BLUE), 0)
    data = b"BM" + struct.pack("<3I", 0, 0, 138) + header + rows + RED_FOR_BLUE
    np.testing.assert_array_equal(read_pixels(data, OWN_SIZE), pixels)
