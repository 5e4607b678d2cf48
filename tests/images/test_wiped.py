"""A conversion keeps the picture, or refuses it. It never leaves a blank to be answered."""

import io

import numpy as np
import pytest
from pydicom import dcmread

from demur.images import read_pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing
from support.pictures import dicom, encode, noise, picture, png_16

OWN_SIZE = Preprocessing(size=None)
COLOUR, GREY = picture(40, 60), noise(40, 60)
TWELVE = noise(40, 60, dtype=np.uint16, below=4096)
EDGE = np.pad(np.zeros((30, 50), bool), 5, constant_values=True)
WRITERS = {
    "array": lambda pixels: pixels,
    "png": encode,
    "tiff": lambda pixels: encode(pixels, "TIFF"),
    "16-bit png": lambda pixels: png_16(pixels * np.uint16(257)),
}
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def with_alpha(pixels, alpha):
    return np.dstack([pixels, np.broadcast_to(alpha, pixels.shape[:2])]).astype(np.uint8)


def padded(values, padding, *form, vr="US", limit=None, **tags):
    dataset = dcmread(io.BytesIO(dicom(values, *form, **tags)))
    dataset.add_new("PixelPaddingValue", vr, padding)
    if limit:
        dataset.add_new("PixelPaddingRangeLimit", vr, limit)
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


@each_writer
@pytest.mark.parametrize("alpha", [0, 1, 15, 255])
def test_an_alpha_that_only_fills_the_fourth_byte_is_ignored(write, alpha):
    pixels = read_pixels(write(with_alpha(COLOUR, alpha)), OWN_SIZE, channels="rgba")
    np.testing.assert_array_equal(pixels, COLOUR)


@each_writer
@pytest.mark.parametrize(
    "pixels",
    [
        with_alpha(COLOUR, EDGE),
        with_alpha(COLOUR, np.pad([[255]], ((0, 39), (0, 59)))),
        with_alpha(np.full_like(COLOUR, 255), GREY),
    ],
    ids=["a mask of 0 and 1", "one opaque pixel", "white ink"],
)
def test_an_alpha_that_hides_the_picture_is_refused(write, pixels):
    with pytest.raises(ImageError, match="transparency"):
        read_pixels(write(pixels), OWN_SIZE, channels="rgba")


@pytest.mark.parametrize("format", ["WEBP", "GIF"])
def test_a_file_that_dropped_its_unseen_colours_is_refused(format):
    with pytest.raises(ImageError, match="transparency"):
        read_pixels(encode(with_alpha(COLOUR, 0), format), OWN_SIZE)


@pytest.mark.parametrize(
    "source",
    [
        TWELVE // 2 + 29_000,
        png_16(np.where(EDGE, 0, TWELVE // 2 + 29_000)),
        png_16(np.where(EDGE, 65535, TWELVE)),
        dicom(TWELVE, WindowCenter=20_000, WindowWidth=400),
        dicom(TWELVE + 1000, WindowCenter=40, WindowWidth=400),
        dicom(TWELVE, WindowCenter=32768, WindowWidth=65536),
    ],
    ids=["thermal", "black border", "white border", "window above", "window below", "window wide"],
)
def test_a_range_that_flattens_the_picture_is_refused(source):
    with pytest.raises(ImageError, match=r"nearly flat.*--window"):
        read_pixels(source, OWN_SIZE)


def test_a_picture_that_was_flat_already_is_read():
    pale = GREY // 32 + 200
    np.testing.assert_array_equal(read_pixels(pale * np.uint16(257), OWN_SIZE)[..., 0], pale)


@pytest.mark.parametrize("rule", [OWN_SIZE, Preprocessing(size=None, window=(0, 4095))])
@pytest.mark.parametrize("form", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("dtype", "fill", "padding", "options"),
    [
        (np.uint16, 65535, 65535, {}),
        (np.uint16, 65535, -1, {"vr": "SS"}),
        (np.uint16, 60_000 + GREY.astype(int), 65535, {"limit": 60_000}),
        (np.int16, -2000, -2000, {"vr": "SS"}),
        (np.int16, -2000, 63536, {}),
    ],
)
def test_padding_is_black(rule, form, dtype, fill, padding, options):
    window = {"WindowCenter": 2048, "WindowWidth": 4096}
    values = np.where(EDGE, fill, TWELVE.astype(int)).astype(dtype)
    whole = read_pixels(dicom(TWELVE, form, **window), rule)
    pixels = read_pixels(padded(values, padding, form, **options, **window), rule)
    np.testing.assert_array_equal(pixels, np.where(EDGE[..., None], 0, whole))


def test_padding_does_not_hide_12_bits_in_a_16_bit_file():
    with pytest.raises(ImageError, match="nearly black"):
        read_pixels(padded(np.where(EDGE, 65535, TWELVE), 65535), OWN_SIZE)


def test_a_padding_value_amid_the_pictures_own_punches_no_holes():
    np.testing.assert_array_equal(read_pixels(padded(GREY, 100), OWN_SIZE)[..., 0], GREY)


def test_a_frame_of_padding_alone_is_refused():
    with pytest.raises(ImageError, match="nothing but padding"):
        read_pixels(padded(np.full_like(TWELVE, 7), 7), OWN_SIZE)
