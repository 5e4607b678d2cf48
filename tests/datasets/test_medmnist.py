import zipfile

import numpy as np
import pytest

from demur.datasets import decode_all, medmnist, read_dataset
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from support.pictures import noise, npy


def save(folder, *, shape=(3, 8, 8), **changes):
    arrays = {}
    for seed, part in enumerate(("train", "val", "test")):
        arrays |= {f"{part}_images": noise(*shape, seed=seed), f"{part}_labels": [[1], [0], [10]]}
    arrays = {key: value for key, value in (arrays | changes).items() if value is not None}
    np.savez_compressed(folder / "set.npz", **arrays)
    return folder / "set.npz"


def test_the_test_part_is_read_only_on_request(tmp_path):
    names = [example.name for example in read_dataset(save(tmp_path))]
    assert names == ["train/0", "train/1", "train/2", "val/0", "val/1", "val/2"]
    examples = read_dataset(save(tmp_path), parts=["test"])
    assert [(e.name, e.label) for e in examples] == [
        ("test/0", "1"),
        ("test/1", "0"),
        ("test/2", "10"),
    ]


@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 8, 8, 1), (3, 8, 8, 3)])
@pytest.mark.parametrize("budget", [0, 10**6], ids=["on disk", "in memory"])
def test_grey_and_colour_rows_keep_their_pixels(tmp_path, monkeypatch, shape, budget):
    monkeypatch.setattr(medmnist, "MEMORY_BUDGET", budget)
    file = save(tmp_path, train_images=np.asfortranarray(noise(*shape)))
    examples = read_dataset(file, parts=["train"])
    pixels = decode_all([example.image for example in examples], Preprocessing(size=8))
    assert (pixels == noise(*shape).reshape(3, 8, 8, -1)).all()


def test_class_names_name_the_labels(tmp_path):
    examples = read_dataset(save(tmp_path, class_names=list("abcdefghijk")), parts=["val"])
    assert [example.label for example in examples] == ["b", "a", "k"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": (3, 8, 8, 8)}, "3D volumes"),
        ({"train_labels": noise(3, 14)}, "multi-label"),
        ({"train_labels": [0.5, 1, 2]}, "integers"),
        ({"train_labels": [-1, 1, 2]}, "negative"),
        ({"train_labels": [0, 1]}, "3 rows but train_labels has 2"),
        ({"train_images": noise(3, 8, 8) / 255}, "float64"),
        ({"val_labels": None}, "no array 'val_labels'"),
        ({"class_names": ["a", "b"]}, "goes up to 10"),
        ({"class_names": ["a"] * 11}, "distinct"),
        ({"class_names": np.array(["a", None])}, "pickled"),
    ],
)
def test_other_kinds_of_set_are_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(DatasetError, match=cause):
        read_dataset(save(tmp_path, **changes))


def test_a_partial_download_is_refused(tmp_path):
    file = save(tmp_path)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(DatasetError, match="cut short"):
        read_dataset(file)


def test_a_header_cannot_claim_more_than_the_file_holds(tmp_path):
    claim = npy(noise(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive:
        archive.writestr("train_labels.npy", claim)
    with pytest.raises(DatasetError, match="length"):
        read_dataset(tmp_path / "set.npz")


def test_a_set_without_a_validation_part_is_read(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, train_images=np.zeros((2, 4, 4), np.uint8), train_labels=np.array([[0], [1]]))
    assert [example.name for example in read_dataset(path)] == ["train/0", "train/1"]
