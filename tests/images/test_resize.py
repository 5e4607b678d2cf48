import hashlib
import io
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from demur.images import read_pixels
from demur.images.resize import fit_array, fit_image, to_pixels
from demur.schema.manifest import Preprocessing
from support.pictures import distance, encode, noise, picture


def resized(pixels, size, **options):
    return read_pixels(pixels, Preprocessing(size=size, **options), channels="rgb")


@pytest.mark.parametrize("size", [224, 112, 56, 28])
@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}, {"xmp": b"<x/>"}]
)
def test_a_jpeg_at_a_power_of_two_is_exactly_pillows_draft(size, options):
    data = encode(noise(224, 224, 3), "JPEG", **options)
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", (size, size))
    np.testing.assert_array_equal(resized(data, size), np.asarray(image))


def test_the_png_twin_of_a_jpeg_is_within_rounding_of_it():
    data = encode(picture(224, 224) // 2 + noise(224, 224, 3) // 4, "JPEG", subsampling=0)
    twin = encode(Image.open(io.BytesIO(data)))
    assert distance(resized(data, 112), resized(twin, 112)) < 0.5


@pytest.mark.parametrize("factor", [2, 3, 5, 300])
def test_a_whole_factor_is_the_area_average(factor):
    pixels = noise(4 * factor, 4 * factor, 3) | 0xE0  # Bright enough to overflow a 16-bit sum.
    exact = pixels.reshape(4, factor, 4, factor, 3).mean(axis=(1, 3))
    assert np.abs(resized(pixels, 4) - exact).max() <= 1


@pytest.mark.parametrize("axis", [0, 1])
def test_fine_stripes_in_a_video_frame_do_not_alias(axis):
    frame = np.zeros((1080, 1920, 3), np.uint8)
    frame.swapaxes(0, axis)[::2] = 255
    assert np.abs(resized(frame, 112).astype(int) - 128).max() < 20


def test_a_small_image_is_enlarged_smoothly():
    ramp = np.tile(np.arange(28, dtype=np.uint8) * 8, (28, 1))
    steps = np.diff(resized(ramp, 112)[0, 8:-8, 0].astype(int))
    assert (steps == 2).all()


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_crop_takes_the_central_square(format):
    pixels = np.zeros((64, 192, 3), np.uint8)
    pixels[:, 64:128] = 200
    assert (resized(encode(pixels, format), 8, fit="crop") == 200).all()


@given(*[st.integers(1, 150)] * 2, st.integers(1, 40), st.sampled_from(["resize", "crop"]))
def test_any_shape_keeps_a_flat_colour(height, width, size, fit):
    flat = np.full((height, width, 3), (0, 128, 255), np.uint8)
    for source, tolerance in ((flat, 0), (encode(flat, "JPEG", quality=100), 2)):
        pixels = resized(source, size, fit=fit)
        assert (pixels.shape, pixels.dtype) == ((size, size, 3), np.uint8)
        assert pixels.flags.c_contiguous
        assert np.abs(pixels.astype(int) - flat[0, 0]).max() <= tolerance


@given(*[st.integers(1, 150)] * 2, *[st.integers(1, 40)] * 2, st.sampled_from(["RGB", "L"]))
def test_an_image_is_stretched_exactly_as_its_array_is(height, width, rows, columns, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image, preprocessing = (
        Image.fromarray(pixels).convert(mode),
        Preprocessing.for_shape((rows, columns)),
    )
    as_array = to_pixels(fit_array(np.asarray(image), preprocessing))
    assert np.array_equal(fit_image(image, preprocessing), as_array)


def test_the_rule_that_stored_models_were_trained_with_has_not_changed():
    digest = hashlib.sha256()
    pattern = (np.arange(131 * 203 * 3) ** 2 % 251).astype(np.uint8).reshape(131, 203, 3)
    for size in (256, 100, 50, 12):
        for fit in ("resize", "crop"):
            digest.update(resized(pattern, size, fit=fit))
    assert digest.hexdigest()[:16] == "4a83f89f2a1cc26b"


def test_a_large_jpeg_is_not_decoded_in_full():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(Image.new("RGB", (4000, 3000)), "JPEG", exif=exif)

    def cpu_seconds(decode):
        start = time.thread_time()
        decode()
        return time.thread_time() - start

    reduced = min(cpu_seconds(lambda: resized(data, 112)) for _ in range(3))
    assert reduced < cpu_seconds(lambda: Image.open(io.BytesIO(data)).resize((112, 112))) / 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("shape", [(14, 28), (30, 10), (60, 80)])
def test_an_oblong_input_is_the_upright_picture_stretched(orientation, shape):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(picture(120, 160), "JPEG", exif=exif, quality=95, subsampling=0)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).resize(shape[::-1])
    pixels = resized(data, shape[0], width=shape[1])
    assert pixels.shape == (*shape, 3)
    assert distance(pixels, np.asarray(expected)) < 3
