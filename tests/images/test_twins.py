"""The same picture gives the same pixels, however it was saved."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from demur.images import read_pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing
from support.pictures import RED_FOR_BLUE, SRGB, distance, encode, noise, npy, picture

OWN_SIZE = Preprocessing(size=None)
# Enlarged, reduced a little, and reduced a lot, each with pixels left over.
RULES = [Preprocessing(size=size, fit=fit) for size in (128, 40, 7) for fit in ("resize", "crop")]


def assert_twins(source, pixels, **options):
    for rule in (OWN_SIZE, *RULES):
        expected = read_pixels(pixels, rule, channels="rgb")
        np.testing.assert_array_equal(read_pixels(source, rule, **options), expected)


def stored_turned(pixels, orientation):
    """Return the image and EXIF that a camera held that way would store."""
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    image = Image.fromarray(pixels)
    image.info["exif"] = exif.tobytes()
    exif[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image)), exif


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("PNG", {"icc_profile": SRGB}),
        ("PNG", {"exif": b"Exif\0\0not readable"}),
        ("BMP", {}),
        ("PPM", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("TIFF", {"big_tiff": True}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_lossless_formats_are_identical(format, options):
    pixels = noise(61, 94, 3)
    assert_twins(encode(pixels, format, **options), pixels)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("RGB", "JPEG", {"restart_marker_rows": 1, "comment": "x"}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (16, 16))]}),
        ("RGB", "WEBP", {}),
        ("RGB", "AVIF", {"speed": 10}),
    ],
)
def test_lossy_formats_are_close(mode, format, options):
    pixels = picture(181, 243)
    data = encode(Image.fromarray(pixels).convert(mode), format, quality=95, **options)
    for rule in RULES:
        assert distance(read_pixels(data, rule), read_pixels(pixels, rule, channels="rgb")) < 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_every_orientation_is_identical(format, orientation):
    pixels = noise(61, 94, 3)
    stored, exif = stored_turned(pixels, orientation)
    assert_twins(encode(stored, format, exif=exif, lossless=True), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "AVIF"])
@pytest.mark.parametrize("shape", [(181, 243), (80, 80)])
def test_every_orientation_of_a_lossy_file_is_upright(format, orientation, shape):
    pixels = picture(*shape)
    stored, exif = stored_turned(pixels, orientation)
    data = encode(stored, format, exif=exif, quality=95, speed=10, subsampling="4:4:4")
    for rule in (OWN_SIZE, *RULES):
        assert distance(read_pixels(data, rule), read_pixels(pixels, rule, channels="rgb")) < 4


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_turned_16_bit_file_is_upright(format):
    grey = noise(61, 94)
    stored, exif = stored_turned(grey, 6)
    assert_twins(encode(stored * np.uint16(257), format, exif=exif), grey)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[("P", format) for format in ("PNG", "GIF", "BMP", "TIFF")],
        *[(mode, format) for mode in ("1", "L") for format in ("PNG", "BMP", "PPM", "TIFF")],
        *[(mode, format) for mode in ("LA", "RGBA") for format in ("PNG", "TIFF")],
        ("CMYK", "TIFF"),
    ],
)
def test_every_mode_equals_its_rgb_twin(mode, format):
    image = Image.fromarray(noise(61, 94, 3)).convert(mode)
    assert_twins(encode(image, format), np.asarray(image.convert("RGB")))
    assert_twins(image, np.asarray(image.convert("RGB")))


def test_a_grey_jpeg_fills_all_channels():
    grey = picture()[..., 0]
    rule = Preprocessing(size=20)
    assert (
        distance(read_pixels(encode(grey, "JPEG", quality=95), rule), read_pixels(grey, rule)) < 2
    )


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_hidden_colours_do_not_matter(format):
    pixels = noise(61, 94, 4)
    pixels[..., 3] = 255
    pixels[:30, :, 3] = 0
    shown = pixels[..., :3].copy()
    shown[:30] = 255
    assert_twins(encode(pixels, format, lossless=True, exact=True), shown)
    assert_twins(pixels, shown, channels="rgba")
    assert_twins(pixels[..., [2, 1, 0, 3]], shown, channels="bgra")


def test_half_transparent_black_is_mid_grey():
    assert read_pixels(Image.new("LA", (1, 1), (0, 128)), OWN_SIZE).tolist() == [[[127] * 3]]


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0))])
def test_a_transparent_key_colour_is_white(mode, key):
    image = Image.fromarray(np.array([[0, 100]], np.uint8)).convert(mode)
    assert read_pixels(encode(image, transparency=key), OWN_SIZE)[0, :, 0].tolist() == [255, 100]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG", "WEBP", "AVIF"])
def test_a_colour_profile_is_applied(format):
    pixels = picture()
    data = encode(pixels[..., ::-1], format, icc_profile=RED_FOR_BLUE, quality=95, speed=10)
    rule = Preprocessing(size=40)
    assert distance(read_pixels(data, rule), read_pixels(pixels, rule, channels="rgb")) < 2


def test_a_grey_profile_is_applied():
    curve = SRGB.index(b"para") + 8
    linear = SRGB[:curve] + b"\0\0\0\0\0\1\0\0" + SRGB[curve + 8 :]  # A gamma of 1.
    linear = linear.replace(b"RGB XYZ", b"GRAYXYZ").replace(b"rTRC", b"kTRC")
    data = encode(Image.new("L", (1, 1), 128), icc_profile=linear)
    assert read_pixels(data, OWN_SIZE).tolist() == [[[188] * 3]]


def test_a_profile_left_over_from_another_mode_is_ignored():
    grey = noise(61, 94)
    assert_twins(encode(grey, icc_profile=RED_FOR_BLUE), grey)


def test_a_damaged_profile_is_refused():
    with pytest.raises(ImageError, match="ICC colour profile is damaged"):
        read_pixels(encode(picture(), icc_profile=b"nonsense"), OWN_SIZE)


def test_the_layout_of_an_array_does_not_matter():
    pixels = noise(61, 94, 3)
    blue_first = pixels[..., ::-1].copy()
    for twin in (
        np.asfortranarray(pixels),
        blue_first[..., ::-1],
        pixels[::-1, ::-1].copy()[::-1, ::-1],
        pixels.repeat(2, axis=1)[:, ::2],
        np.dstack([pixels, pixels])[..., :3],
        pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    ):
        assert_twins(twin, pixels, channels="rgb")
        assert_twins(npy(twin), pixels, channels="rgb")
    assert_twins(blue_first, pixels, channels="bgr")
    assert_twins(np.dstack([blue_first, pixels[..., 0] | 255]), pixels, channels="bgra")
    assert_twins(pixels[..., :1], pixels[..., [0, 0, 0]], channels="grey")
