import io
import struct

import numpy as np
import pytest
from PIL import Image

from demur.images import read_pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing
from support.pictures import encode, noise, npy, png_16, png_chunk, tiff

FULL_RANGE = Preprocessing(size=None)
TWELVE_BITS = Preprocessing(size=None, window=(0, 4095))


def ppm(values, white=65535):
    header = f"P{3 + values.ndim} {values.shape[1]} {values.shape[0]} {white}\n"
    return header.encode() + values.astype(">u2" if white > 255 else "u1").tobytes()


WRITERS = {
    "array": lambda values: values,
    "npy": lambda values: npy(values.astype(">u2")),
    "png": png_16,
    "ppm": ppm,
    "tiff": tiff,
    "big-endian tiff": lambda values: tiff(values, order=">"),
    "deflated tiff": lambda values: tiff(values, order=">", deflate=True),
    "opened png": lambda values: Image.open(io.BytesIO(png_16(values))),
}
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
grey_and_colour = pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])


def assert_reads_as(source, rule, pixels):
    expected = read_pixels(pixels, FULL_RANGE, channels="rgb")
    np.testing.assert_array_equal(read_pixels(source, rule, channels="rgb"), expected)


@each_writer
@grey_and_colour
@pytest.mark.parametrize(
    ("scale", "rule"), [(257, FULL_RANGE), (256, FULL_RANGE), (16, TWELVE_BITS)]
)
def test_a_deep_twin_is_identical(write, shape, scale, rule):
    pixels = noise(*shape)
    assert_reads_as(write(pixels * np.uint16(scale)), rule, pixels)


@each_writer
@grey_and_colour
def test_12_bits_in_a_16_bit_file_are_refused_with_the_fix(write, shape):
    with pytest.raises(ImageError, match=r"nearly black.*--window"):
        read_pixels(write(noise(*shape) * np.uint16(16)), FULL_RANGE, channels="rgb")


def test_a_hot_pixel_does_not_hide_a_dark_image():
    values = noise(64, 64) * np.uint16(16)
    values[0, 0] = 65535
    with pytest.raises(ImageError, match="nearly black"):
        read_pixels(values, FULL_RANGE)


def test_16_bits_under_a_12_bit_window_are_refused():
    with pytest.raises(ImageError, match="nearly white under the model's window, 0 to 4095"):
        read_pixels(noise(64, 64) * np.uint16(257), TWELVE_BITS)


def test_a_black_image_is_black_at_any_depth():
    assert not read_pixels(np.zeros((4, 4), np.uint16), FULL_RANGE).any()


def test_a_window_leaves_8_bit_images_alone():
    assert_reads_as(encode(noise(20, 30)), TWELVE_BITS, noise(20, 30))


@grey_and_colour
def test_a_window_leaves_alpha_alone(shape):
    pixels, alpha = noise(*shape), noise(20, 30, seed=1)
    deep = png_16(np.dstack([pixels * np.uint16(16), alpha * np.uint16(257)]))
    assert_reads_as(deep, TWELVE_BITS, encode(np.dstack([pixels, alpha])))


def test_a_16_bit_key_colour_is_white():
    data = png_16(np.array([[30000, 30001]]), extra=png_chunk(b"tRNS", struct.pack(">H", 30000)))
    assert read_pixels(data, FULL_RANGE)[0, :, 0].tolist() == [255, 117]


@grey_and_colour
@pytest.mark.parametrize("white", [15, 1023, 4095])
def test_a_ppm_states_its_own_range(shape, white):
    pixels = noise(*shape, below=16) * np.uint8(17)
    assert_reads_as(ppm(np.rint(pixels / 255 * white), white), FULL_RANGE, pixels)


@pytest.mark.parametrize("write", [png_16, ppm, tiff])
def test_a_deep_image_that_pillow_has_loaded_is_not_clipped(write):
    image = Image.open(io.BytesIO(write(noise(20, 30) * np.uint16(257))))
    image.load()
    assert_reads_as(image, FULL_RANGE, noise(20, 30))


def test_a_white_is_zero_tiff_is_inverted():
    pixels = noise(20, 30)
    assert_reads_as(tiff((255 - pixels) * np.uint16(257), tags={262: 0}), FULL_RANGE, pixels)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
@pytest.mark.parametrize("options", [{}, {"order": ">"}, {"order": ">", "deflate": True}])
def test_signed_and_float_files_need_a_window(dtype, options):
    pixels = noise(20, 30)
    data = tiff(pixels.astype(dtype) * 4 - 1000, **options)
    assert_reads_as(data, Preprocessing(size=None, window=(-1000, 24)), pixels)
    with pytest.raises(ImageError, match="no natural black and white"):
        read_pixels(data, FULL_RANGE)


def test_nan_is_refused():
    with pytest.raises(ImageError, match="NaN"):
        read_pixels(tiff(np.array([[np.nan, 2000]], np.float32)), TWELVE_BITS)
