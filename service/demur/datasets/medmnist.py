"""MedMNIST's `.npz`: `train_images`, `train_labels`, and the same for `val` and `test`."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.datasets.examples import Example, composed
from demur.datasets.storage import MEMORY_BUDGET, allocate
from demur.images.arrays import read_npy_header
from demur.schema.errors import DatasetError

_CHUNK_BYTES = 1 << 24
_BEST_DEFLATE_RATIO = 1032


def read_medmnist(file: Path, parts: Sequence[str]) -> list[Example]:
    try:
        with zipfile.ZipFile(file) as archive:
            names = _class_names(archive)
            # Many sets have no validation part. With none of the parts, the first names the fault.
            held = {name.partition("_")[0] for name in archive.namelist()}
            present = [part for part in parts if part in held] or parts
            examples = [each for part in present for each in _read_part(archive, part, names)]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise DatasetError(
            f"{str(file)!r} is damaged or cut short ({error}). Download or save it again."
        ) from error
    if not examples:
        raise DatasetError(f"{str(file)!r} has no images in {' or '.join(parts)}. Add some.")
    return examples


def _read_part(archive: zipfile.ZipFile, part: str, names: list[str] | None) -> list[Example]:
    labels = _labels(_load(archive, f"{part}_labels"), part, names)
    images = _load(archive, f"{part}_images")
    if images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
        raise DatasetError(
            f"{part}_images has shape {images.shape}, so it holds 3D volumes, or flat or "
            "channels-first images. Use (count, height, width) or (count, height, width, 3)."
        )
    if images.dtype.kind != "u" or images.dtype.itemsize > 2:
        raise DatasetError(f"{part}_images is {images.dtype.name}. Save it as uint8, 0 to 255.")
    if len(images) != len(labels):
        raise DatasetError(
            f"{part}_images has {len(images)} rows but {part}_labels has {len(labels)}. "
            "Give each image one label."
        )
    return [Example(f"{part}/{row}", images[row], label) for row, label in enumerate(labels)]


def _labels(array: NDArray[Any], part: str, names: list[str] | None) -> list[str]:
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise DatasetError(
            f"{part}_labels has shape {array.shape}, so it is multi-label or one-hot. "
            "demur needs one class number for each image."
        )
    if array.dtype.kind not in "iu":
        raise DatasetError(f"{part}_labels is {array.dtype.name}. Save class numbers as integers.")
    numbers = array.ravel().tolist()
    if min(numbers, default=0) < 0:
        raise DatasetError(f"{part}_labels has negative numbers. Remove the unlabelled images.")
    if names is None:
        return [str(number) for number in numbers]
    if max(numbers, default=-1) >= len(names):
        raise DatasetError(
            f"{part}_labels goes up to {max(numbers)} but class_names has {len(names)} names. "
            "Name every class, counting from 0."
        )
    return [names[number] for number in numbers]


def _class_names(archive: zipfile.ZipFile) -> list[str] | None:
    if "class_names.npy" not in archive.namelist():
        return None
    array = _load(archive, "class_names")
    names = []
    if array.ndim == 1 and array.dtype.kind == "U" and array.itemsize:
        names = [composed(name).strip() for name in array.tolist()]
    if not names or len(set(names)) < len(names) or not all(n and n.isprintable() for n in names):
        raise DatasetError(
            "class_names must be distinct, printable names, as in np.array(['cat', 'dog'])."
        )
    return names


def _load(archive: zipfile.ZipFile, key: str) -> NDArray[Any]:
    """Read one array. Unlike `np.load`, check its header first, and keep a large one on disk."""
    if f"{key}.npy" not in archive.namelist():
        held = [name.removesuffix(".npy") for name in archive.namelist()[:12]]
        raise DatasetError(
            f"The .npz has no array {key!r}; it has {held}. Use MedMNIST's names: train_images, "
            "train_labels, and the same for val and test."
        )
    member = archive.getinfo(f"{key}.npy")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{key} is not compressed as NumPy does it")
    most = Path(str(archive.filename)).stat().st_size * _BEST_DEFLATE_RATIO
    with archive.open(member) as stream:
        try:
            header = read_npy_header(stream)
            if header.data_bytes != member.file_size - stream.tell() or member.file_size > most:
                raise ValueError("its length is not what its header says")
            data = allocate((header.data_bytes,), memory_budget=MEMORY_BUDGET // 4, cache_dir=None)
            for start in range(0, len(data), _CHUNK_BYTES):
                chunk = data[start : start + _CHUNK_BYTES]
                chunk.data[:] = stream.read(len(chunk))
            return np.ndarray(header.shape, header.dtype, data.data, order=header.order)
        except DatasetError:
            raise
        except ValueError as error:
            raise DatasetError(
                f"The array {key!r} cannot be read: {error}. Save it again as a plain array."
            ) from error
