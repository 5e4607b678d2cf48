"""TIFF files that hold more, or other, than their first plane."""

import io

import numpy as np
import pytest
from PIL import Image

from demur.images import read_pixels
from demur.schema.errors import ImageError, UnsupportedImageError
from demur.schema.manifest import Preprocessing
from support.pictures import RED_FOR_BLUE, distance, noise, picture, tifffile_of

OWN_SIZE = Preprocessing(size=None)
COLOUR = noise(32, 48, 3)
DEEP, PLANES, SMALL = COLOUR * np.uint16(257), COLOUR.transpose(2, 0, 1), COLOUR[::4, ::4]
RGB = {"photometric": "rgb"}
PLANAR = RGB | {"planarconfig": "separate"}
THUMBNAIL = SMALL, RGB | {"subfiletype": 1}
RAMP = np.arange(256, dtype=np.uint8)
RED, GREEN, BLUE = 0xFF0000FF - 2**32, 0x00FF00FF, 0x0000FFFF


def ome(values, axes="CYX", **described):
    options = {"photometric": "rgb" if "S" in axes else "minisblack"}
    return tifffile_of((values, options | {"metadata": {"axes": axes, **described}}), ome=True)


def imagej(values, axes="CYX", **described):
    return tifffile_of((values, {"metadata": {"axes": axes, **described}}), imagej=True)


def tables(*channels):
    return [np.eye(3, dtype=np.uint8)[channel][:, None] * RAMP for channel in channels]


def stating_white(values, white):
    return tifffile_of((values, RGB | {"extratags": [(281, "H", 3, [white] * 3)]}))


TWINS = {
    "thumbnail after": tifffile_of((COLOUR, RGB), THUMBNAIL),
    "thumbnail first": tifffile_of(THUMBNAIL, (COLOUR, RGB)),
    "picture below its thumbnail": tifffile_of(
        (SMALL, THUMBNAIL[1] | {"subifds": 1}), (COLOUR, RGB)
    ),
    "pyramid": tifffile_of((COLOUR, RGB | {"subifds": 1, "tile": (16, 16)}), THUMBNAIL),
    "mask page": tifffile_of(
        (COLOUR, RGB), (COLOUR[..., 0] > 9, {"subfiletype": 4, "photometric": "mask"})
    ),
    "planar": tifffile_of((PLANES, PLANAR | {"compression": "zlib"})),
    "planar 16 bits": tifffile_of((PLANES * np.uint16(257), PLANAR)),
    "tiled 16-bit LZW": tifffile_of((DEEP, RGB | {"compression": "lzw", "tile": (16, 16)})),
    "big-endian BigTIFF": tifffile_of((COLOUR, RGB), bigtiff=True, byteorder=">"),
    "JPEG 2000": tifffile_of((COLOUR, RGB | {"compression": "jpeg2000"})),
    "padding": tifffile_of((np.dstack([COLOUR, 0 * COLOUR[..., 0]]), RGB | {"extrasamples": [0]})),
    "16-bit profile": tifffile_of((DEEP[..., ::-1], RGB | {"iccprofile": RED_FOR_BLUE})),
    "16-bit turned": tifffile_of((np.rot90(DEEP), RGB | {"extratags": [(274, "H", 1, 6)]})),
    "OME channels": ome(PLANES),
    "OME channels, blue first": ome(PLANES[::-1], Channel={"Color": [BLUE, GREEN, RED]}),
    "OME 12 bits": ome(COLOUR * np.uint16(16), "YXS", SignificantBits=12),
    "OME 14-bit channels": ome(PLANES * np.uint16(64), SignificantBits=14),
    "OME 12 high bits": ome(COLOUR * np.uint16(256), "YXS", SignificantBits=12),
    "ImageJ channels": imagej(PLANES),
    "ImageJ channels, blue first": imagej(PLANES[::-1], LUTs=tables(2, 1, 0)),
    "MaxSampleValue": stating_white(COLOUR * np.uint16(64), 2**14 - 1),
    "MaxSampleValue of this picture": stating_white(COLOUR * np.uint16(256), 65280),
}


@pytest.mark.parametrize("data", TWINS.values(), ids=TWINS)
def test_a_twin_is_identical(data):
    np.testing.assert_array_equal(read_pixels(data, OWN_SIZE), COLOUR)


@pytest.mark.parametrize("name", ["thumbnail first", "OME channels", "MaxSampleValue"])
def test_a_file_that_pillow_has_opened_reads_as_its_bytes_do(name):
    np.testing.assert_array_equal(
        read_pixels(Image.open(io.BytesIO(TWINS[name])), OWN_SIZE), COLOUR
    )


def test_jpeg_tiles_are_close():
    options = {"compression": "jpeg", "compressionargs": {"level": 95}, "tile": (32, 32)}
    for file_options in ({}, {"bigtiff": True, "byteorder": ">"}):
        data = tifffile_of((picture(), RGB | options), **file_options)
        assert distance(read_pixels(data, OWN_SIZE), picture()) < 3


BANDS = {"photometric": "minisblack", "compression": "zlib"}
REFUSED = {
    "bands, planar": (tifffile_of((PLANES, BANDS | {"planarconfig": "separate"})), "3 bands"),
    "bands": (tifffile_of((COLOUR, BANDS | {"planarconfig": "contig"})), "3 bands"),
    "two bands": (tifffile_of((COLOUR[..., :2], BANDS | {"planarconfig": "contig"})), "2 bands"),
    "infrared": (tifffile_of((noise(8, 8, 4), RGB | {"extrasamples": [0]})), "4 bands"),
    "volume": (tifffile_of((PLANES, BANDS | {"volumetric": True, "tile": (16, 16)})), "volume"),
    "camera raw": (tifffile_of((DEEP[..., 0], {"photometric": "cfa"})), "raw data"),
    "cyan channel": (ome(PLANES, Channel={"Color": [RED, GREEN, 0x00FFFFFF]}), "not coloured"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_is_not_one_grey_or_colour_picture_is_refused(data, cause):
    with pytest.raises(UnsupportedImageError, match=cause):
        read_pixels(data, OWN_SIZE)


STACKS = {
    "slices": imagej(PLANES, "ZYX"),
    "two channels": ome(PLANES[:2]),
    "four channels": imagej(noise(4, 8, 8)),
    "under one header": tifffile_of((PLANES, {"truncate": True, "metadata": {}}), imagej=True),
    "with thumbnails": tifffile_of((COLOUR, RGB), THUMBNAIL, (COLOUR, RGB), THUMBNAIL),
}


@pytest.mark.parametrize("data", STACKS.values(), ids=STACKS)
def test_a_stack_is_never_taken_for_its_first_plane(data):
    with pytest.raises(ImageError, match="stack"):
        read_pixels(data, OWN_SIZE)


def test_frames_count_pictures_not_pages():
    slices = np.stack([255 - PLANES, PLANES])
    with_thumbnails = tifffile_of((255 - COLOUR, RGB), THUMBNAIL, (COLOUR, RGB))
    for data in (imagej(slices, "ZCYX"), ome(slices.swapaxes(0, 1), "CZYX"), with_thumbnails):
        np.testing.assert_array_equal(read_pixels(data, OWN_SIZE, frame=1), COLOUR)


def test_a_missing_tile_is_not_painted_black():
    tiles = iter([DEEP[:16, :16], None])
    data = tifffile_of((tiles, RGB | {"shape": (16, 32, 3), "dtype": "u2", "tile": (16, 16)}))
    with pytest.raises(ImageError, match="tiles are missing"):
        read_pixels(data, OWN_SIZE)
