import os

import pytest

from demur.datasets import Columns, Example, class_names, find_images, label_indices, read_dataset
from demur.schema.errors import DatasetError, UsageError
from support.pictures import encode, noise


def make(root, *names, content=b"not checked until it is decoded"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def labelled(*labels):
    return [Example(label, noise(1, 1), label) for label in labels]


def test_class_folders_are_read_at_any_depth_without_their_litter(tmp_path):
    make(tmp_path, "dog/b.JPG", "dog/2024/may/a.png", "cat/IM0001", "cat/1.2.840.1")
    make(tmp_path, ".DS_Store", "cat/._x.jpg", "cat/Thumbs.db", "__MACOSX/cat/x.jpg", ".git/x")
    make(tmp_path, "README", "labels.CSV", "dog/b.JPG:Zone.Identifier", "dog/b.json")
    examples = read_dataset(tmp_path)
    assert [(example.name, example.label, example.group) for example in examples] == [
        ("cat/1.2.840.1", "cat", None),
        ("cat/IM0001", "cat", None),
        ("dog/2024/may/a.png", "dog", None),
        ("dog/b.JPG", "dog", None),
    ]
    assert all(example.image == tmp_path / example.name for example in examples)


def test_nothing_that_might_be_an_image_is_dropped(tmp_path):
    make(tmp_path, "a.txt", "license.png", content=encode(noise(2, 2)))
    make(tmp_path, "b.heic", "c.pdf")
    (tmp_path / "d.png").symlink_to("gone")
    names = [path.name for path in find_images([tmp_path])]
    assert names == ["a.txt", "b.heic", "c.pdf", "d.png", "license.png"]


def test_linked_folders_are_followed_but_loops_and_pipes_are_not(tmp_path):
    make(tmp_path, "store/a.png", "data/b.png")
    (tmp_path / "data/linked").symlink_to(tmp_path / "store")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    os.mkfifo(tmp_path / "data/pipe")
    assert [path.name for path in find_images([tmp_path / "data"])] == ["b.png", "a.png"]


def test_files_are_taken_as_given(tmp_path):
    make(tmp_path, "z.txt", ".a.png")
    paths = [tmp_path / "z.txt", tmp_path / ".a.png"]
    assert find_images(map(str, paths)) == paths


def test_missing_paths_and_empty_folders_are_listed_together(tmp_path):
    make(tmp_path, "empty/.DS_Store")
    with pytest.raises(DatasetError, match=r"gone' does not exist\n.*empty' holds no images"):
        find_images([tmp_path / "gone", tmp_path / "empty"])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.png"], "no class folders"),
        (["cat/a.png", "b.png", "dog/.keep"], r"'b.png' is in no class.*\n.*'dog' holds no images"),
        (["train/cat/a.png", "Test/cat/b.png"], "look like splits .Test, train"),
        (["train/cat/a.png", "train/dog/b.png"], "look like splits"),
        (["cat/a.png", "caf\udce9/b.png"], "not printable UTF-8"),
    ],
)
def test_a_folder_laid_out_otherwise_is_refused(tmp_path, names, cause):
    with pytest.raises(DatasetError, match=cause):
        read_dataset(make(tmp_path, *names))


def test_train_may_be_a_class(tmp_path):
    assert class_names(read_dataset(make(tmp_path, "train/a", "bus/b"))) == ("bus", "train")


def test_other_paths_are_refused(tmp_path):
    make(tmp_path, "cat/a.png", "labels.xlsx")
    with pytest.raises(DatasetError, match="No such file"):
        read_dataset(tmp_path / "gone")
    with pytest.raises(DatasetError, match="CSV UTF-8"):
        read_dataset(tmp_path / "labels.xlsx")
    with pytest.raises(UsageError, match="no columns"):
        read_dataset(tmp_path, columns=Columns(group="patient"))


def test_classes_are_in_natural_order():
    names = ("02", "2", "10", "apple", "Banana", "grade 9", "grade 10")
    assert class_names(labelled(*reversed(names))) == names


def test_an_accent_from_macos_matches_the_same_accent_from_elsewhere(tmp_path):
    examples = read_dataset(make(tmp_path, "cafe\u0301/a.png", "the\u0301/b.png"))
    assert class_names(examples) == ("caf\xe9", "th\xe9")
    assert label_indices(examples, ["th\xe9", "milk", "cafe\u0301"]).tolist() == [2, 0]


def test_every_unknown_class_is_named_with_its_likely_twin():
    with pytest.raises(DatasetError) as caught:
        label_indices(labelled("7", "Cat", "cow", "dog"), ["07", "cat", "dog"])
    lines = [line.strip().split("?")[0] for line in str(caught.value).splitlines()[1:]]
    assert lines == ["'7': did you mean '07'", "'Cat': did you mean 'cat'", "'cow'"]
