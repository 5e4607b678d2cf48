"""What robots' cameras deliver is read, or refused by its name."""

import array
import re

import numpy as np
import pytest

from demur.images import read_pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing
from support.pictures import encode, npy, picture

RULE = Preprocessing(size=16)
FRAME = picture(240, 320)
JPEG = encode(FRAME, "JPEG")
BAYER = FRAME[..., 1].copy()
BAYER[::2, ::2], BAYER[1::2, 1::2] = FRAME[::2, ::2, 0], FRAME[1::2, 1::2, 2]
NV12 = np.vstack([FRAME[..., 1], np.full((120, 320), 128, np.uint8)])
YUYV = np.dstack([FRAME[..., 1], np.full((240, 320), 128, np.uint8)])


@pytest.mark.parametrize("data", [JPEG, encode(FRAME)], ids=["jpeg", "png"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1), (-1, 1, 1)])
def test_a_file_in_an_array_is_decoded(data, shape):
    values = np.frombuffer(data, np.uint8).reshape(shape)
    for source in (values, npy(values), array.array("B", data)):
        pixels = read_pixels(source, RULE, channels="bgr")
        np.testing.assert_array_equal(pixels, read_pixels(data, RULE))


def test_a_webcams_jpeg_needs_no_huffman_tables():
    bare = JPEG[: JPEG.index(b"\xff\xc4")] + JPEG[JPEG.index(b"\xff\xda") :] + bytes(99)
    np.testing.assert_array_equal(read_pixels(bare, RULE), read_pixels(JPEG, RULE))


REFUSED = {
    "flat buffer": [FRAME.ravel(), FRAME.reshape(-1, 3), FRAME[:50].reshape(-1, 1)],
    "YUYV": [YUYV, YUYV.reshape(240, -1)],
    "320x240 frame in NV12": [NV12, npy(NV12[..., None])],
    "Bayer": [BAYER, BAYER * np.uint16(257)],
    "packed YUYV or RGB": [FRAME.reshape(240, -1)],
    "raw pixels need their shape": [array.array("B", FRAME.tobytes())],
    "H.264": [b"\0\0\0\x01\x67\x42"],
    "compressedDepth": [bytes(12) + encode(FRAME)],
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("channels", [None, "bgr"])
def test_what_is_no_picture_yet_is_refused_by_name(name, channels):
    for source in REFUSED[name]:
        with pytest.raises(ImageError, match=re.escape(name)):
            read_pixels(source, RULE, channels=channels)


@pytest.mark.parametrize("values", [NV12, BAYER], ids=["nv12", "bayer"])
def test_an_array_that_is_declared_grey_is_read_so(values):
    pixels = read_pixels(values, RULE, channels="grey")
    np.testing.assert_array_equal(pixels, read_pixels(encode(values), RULE))
