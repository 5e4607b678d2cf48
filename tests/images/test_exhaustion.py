"""A valid file is never called damaged because the machine ran out of something."""

import subprocess
import sys

import numpy as np
import pytest

from support.pictures import dicom, encode, tifffile_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

READ_EACH = """
import resource, sys
from pathlib import Path
import psutil
from demur.images import read_pixels
from demur.schema.manifest import Preprocessing

files, rule = [Path(name).read_bytes() for name in sys.argv[2:]], Preprocessing(size=None)
if sys.argv[1] == "memory":
    import imagecodecs, PIL.PngImagePlugin, PIL.WebPImagePlugin
    import demur.images.dicom, demur.images.tiff
    imagecodecs.deflate_decode
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (12 << 20), -1))
else:
    files.append(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
for file in files:
    try:
        print(read_pixels(file, rule).shape)
    except Exception as error:
        print("MemoryError" if isinstance(error, MemoryError) else repr(error))
"""


def outcomes(folder, lacking, files):
    names = [folder / str(number) for number in range(len(files))]
    for name, data in zip(names, files, strict=True):
        name.write_bytes(data)
    command = [sys.executable, "-c", READ_EACH, lacking, *names]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


@pytest.mark.slow
def test_a_lack_of_memory_is_a_memory_error(tmp_path):
    large = np.zeros((2400, 2400, 3), np.uint8)
    files = [encode(large, "JPEG"), encode(large), encode(large, "WEBP", lossless=True, method=0)]
    files += [tifffile_of((large.astype(np.uint16), {"compression": "zlib"})), dicom(large[..., 0])]
    assert outcomes(tmp_path, "memory", files) == ["MemoryError"] * len(files)


def test_a_lack_of_file_handles_is_an_os_error_that_names_no_path(tmp_path):
    small = np.zeros((8, 8), np.uint8)  # Each of these readers is imported on first use.
    found = outcomes(tmp_path, "handles", [encode(small, "GIF"), tifffile_of(small), dicom(small)])
    assert found == ["OSError(24, 'Too many open files')"] * 4
