"""Cine loops and other stacks in a data set."""

import numpy as np
import pytest

from demur.datasets import read_dataset
from demur.datasets.loading import load_images
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from support.pictures import dicom, encode, noise, npy, tifffile_of

FRAMES = noise(7, 8, 8, 3)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "loop.dcm").write_bytes(dicom(FRAMES[:3], "RGB"))
    (tmp_path / "stack.tif").write_bytes(tifffile_of(*FRAMES[3:6]))
    (tmp_path / "still.png").write_bytes(encode(FRAMES[6]))
    (tmp_path / "array.npy").write_bytes(npy(FRAMES[6]))

    def load(rows, header="path,label,Frame"):
        (tmp_path / "t.csv").write_text("\n".join([header, *rows.split()]))
        return load_images(read_dataset(tmp_path / "t.csv"), "x", Preprocessing(size=8))

    return load


def test_a_row_names_its_frame_and_a_stack_is_one_unit(load):
    data = load("loop.dcm,x,2 loop.dcm,x,0 stack.tif,x,1.0 stack.tif,x,2 still.png,x,412")
    np.testing.assert_array_equal(data.store, FRAMES[[2, 0, 4, 5, 6]])
    assert (len(set(data.names)), len(set(data.units))) == (5, 3)
    again = load(" ".join(f"{name},x" for name in data.names), "path,label")
    assert again.digests == data.digests


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("loop.dcm,x,", "add a column headed frame"),
        ("loop.dcm,x,3", "no frame 3"),
        ("loop.dcm,x,0-2", "line 2: the frame '0-2'"),
        ("array.npy,x,", "Save it as PNG"),
    ],
)
def test_the_advice_is_one_that_a_data_set_can_follow(load, row, cause):
    with pytest.raises(DatasetError, match=cause):
        load(row)
