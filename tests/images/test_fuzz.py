"""Seeded damage to each kind of file of which demur parses some part itself."""

import io
import os
import random
import warnings
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from demur.datasets import read_dataset
from demur.images import open_image
from demur.schema.errors import DatasetError, ImageError
from demur.schema.manifest import Preprocessing
from support.pictures import dicom, encode, noise, npy, picture, png_16, png_chunk, tifffile_of

ROUNDS = int(os.environ.get("DEMUR_FUZZ_ROUNDS", 100))
RULE = Preprocessing(size=8)
COLOUR, DEEP = picture(16, 24), noise(16, 24, dtype=np.uint16, below=65536)
PLANES = np.moveaxis(COLOUR, 2, 0)
TURNED = Image.Exif()
TURNED[0x0112] = 6
FILES = {
    "plain jpeg": encode(COLOUR, "JPEG"),
    "progressive jpeg": encode(COLOUR, "JPEG", progressive=True, exif=TURNED),
    "deep png": png_16(np.dstack([DEEP] * 3), extra=png_chunk(b"cICP", b"\x0c\x0d\0\1")),
    "avif": encode(COLOUR, "AVIF"),
    "bmp": encode(COLOUR, "BMP"),
    "deep ppm": b"P5 24 16 4095\n" + (DEEP >> 4).astype(">u2").tobytes(),
    "npy": npy(DEEP),
    "tiled tiff": tifffile_of((DEEP, {"tile": (16, 16), "compression": "zlib"})),
    "tiff with a thumbnail": tifffile_of((COLOUR[::4, ::4], {"subfiletype": 1}), COLOUR),
    "imagej": tifffile_of((PLANES, {"metadata": {"axes": "CYX"}}), imagej=True),
    "ome": tifffile_of(
        (PLANES, {"photometric": "minisblack", "metadata": {"axes": "CYX", "UUID": "0"}}), ome=True
    ),
    "dicom": dicom(DEEP, WindowCenter=30000, WindowWidth=60000, RescaleSlope=2),
    "dicom rle": dicom(COLOUR, "RGB", syntax=uid.RLELossless),
    "dicom jpeg": dicom(
        COLOUR, "YBR_FULL", syntax=uid.JPEGBaseline8Bit, encoded=encode(COLOUR, "JPEG")
    ),
    "dicom jpeg-ls": dicom(
        DEEP, syntax=uid.JPEGLSLossless, encoded=imagecodecs.jpegls_encode(DEEP)
    ),
    "dicom jpeg 2000": dicom(
        DEEP,
        syntax=uid.JPEG2000Lossless,
        encoded=imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k"),
    ),
}


def damaged_copies(whole):
    """Headers lie at either end, so most of the damage does."""
    rng = random.Random(0)
    for _ in range(ROUNDS):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = round(rng.gauss(0, 300)) % len(data)
            new = rng.choice([b"\0", b"\1", b"9", b"\xff", b"\xff\x7f", rng.randbytes(1)])
            data[at : at + (len(new) if rng.random() < 0.9 else rng.randrange(50))] = new
        yield bytes(data)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_image_gives_pixels_or_an_image_error(name):
    assert open_image(FILES[name]).read(RULE).shape == (8, 8, 3)
    for data in damaged_copies(FILES[name]):
        with suppress(ImageError), warnings.catch_warnings(action="ignore"):
            opened = open_image(data, max_pixels=10**5)
            assert opened.peak_bytes(RULE) < 1 << 28  # The server asks before it decodes.
            pixels = opened.read(RULE)
            assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_gives_its_own_labels_or_a_dataset_error(tmp_path, save):
    save(whole := io.BytesIO(), train_images=noise(2, 4, 4), train_labels=np.array([3, 5]))
    for data in damaged_copies(whole.getvalue()):
        (tmp_path / "set.npz").write_bytes(data)
        with suppress(DatasetError):
            assert [each.label for each in read_dataset(tmp_path / "set.npz")] == ["3", "5"]
