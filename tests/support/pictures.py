"""Test pictures, and writers for the forms that Pillow cannot save."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def picture(height=90, width=120, *, seed=0):
    """Smooth colour with no symmetry, so that a turn, flip or channel swap shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def noise(*shape, seed=0, dtype=np.uint8, below=256):
    return np.random.default_rng(seed).integers(0, below, shape, dtype=dtype)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format, **options
    )
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_16(values, *, extra=b"", size=None):
    height, width, depth = np.atleast_3d(values).shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[depth]
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            png_chunk(b"IHDR", header),
            extra,
            png_chunk(b"IDAT", zlib.compress(rows)),
            png_chunk(b"IEND", b""),
        ]
    )


def tiff(values, *, order="<", deflate=False, tags=None):
    height, width, depth = np.atleast_3d(values).shape
    strip = values.astype(values.dtype.newbyteorder(order)).tobytes()
    strip = zlib.compress(strip) if deflate else strip
    fields = {256: width, 257: height, 258: values.itemsize * 8, 259: 8 if deflate else 1}
    fields |= {262: 2 if depth > 1 else 1, 273: 8, 277: depth, 278: height, 279: len(strip)}
    fields |= {339: "uif".index(values.dtype.kind) + 1, **(tags or {})}
    entries = b"".join(
        struct.pack(f"{order}HHII", tag, 4, 1, value)
        if tag == 279
        else struct.pack(f"{order}HHIHxx", tag, 3, 1, value)
        for tag, value in sorted(fields.items())
    )
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return start + strip + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(values, form="MONOCHROME2", *, bits=None, syntax=None, encoded=None, **tags):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    dataset.set_pixel_data(values, form, bits or values.itemsize * 8)
    dataset.update(tags)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if encoded:
        dataset.PixelData = encapsulate([encoded])
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def tifffile_of(*pages, **file_options):
    """Each page is an array, or an array and the options to write it with."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **file_options) as writer:
        for page in pages:
            values, options = page if isinstance(page, tuple) else (page, {})
            writer.write(values, **{"metadata": None} | options)
    return file.getvalue()
