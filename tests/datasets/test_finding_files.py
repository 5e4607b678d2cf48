import numpy as np
import pytest
from PIL import Image

from demur.datasets import Columns, read_dataset
from demur.datasets.loading import load_images
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Preprocessing


def found(root, files, written):
    for name in files:
        (root / "store" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "store" / name).touch()
    (root / "t.csv").write_text("path,label\n" + "".join(f"{each},x\n" for each in written))
    examples = read_dataset(root / "t.csv", images=root / "store")
    assert [each.image for each in examples] == [root / "store" / each.name for each in examples]
    return [each.name for each in examples]


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("ISIC_01", "part 1/ISIC_01.jpg"),
        ("isic_01.JPG", "part 1/ISIC_01.jpg"),
        ("1.2.840.7", "a/b/1.2.840.7.dcm"),
        ("1.2.840.7", "a/b/1.2.840.7"),
        ("cat/1", "train/cat/1.png"),
        (r"C:\Users\me\set\cat\1.png", "cat/1.png"),
        ("/home/me/images/1.png", "1.png"),
        ("images/1.png", "images/part 2/1.png"),
        ("/data/upload/3/0f3a9c1e-a.png", "0f3a9c1e-a.png"),
        ("/data/upload/3/0f3a9c1e-a.png", "x/a.png"),
        ("/data/local-files/?d=set%201/a%20b.png", "set 1/a b.png"),
        ("s3://bucket/set/a.png?X-Amz-Expires=60", "a.png"),
        ("100%25.png", "100%25.png"),
    ],
)
def test_a_file_is_found_at_any_depth_by_the_end_of_its_path(tmp_path, written, file):
    notes = [f"{file.rpartition('.')[0]}.json", "other/z.png"]
    assert found(tmp_path, [file, *notes], [written]) == [file]


def test_folders_tell_files_of_one_name_apart_and_rows_keep_their_order(tmp_path):
    files = ["dog/1.png", "cat/1.png", "old/cat/1.png"]
    assert found(tmp_path, files, ["/mnt/dog/1.png", "cat/1.png", "old/cat/1"]) == files


@pytest.mark.parametrize(
    ("files", "written", "cause"),
    [
        (["a/1.png", "b/1.png"], ["1"], "could be 'a/1.png', 'b/1.png'"),
        (["1.png", "masks/1.png"], ["1.png"], "could be '1.png', 'masks/1.png'"),
        (["1.jpg", "1.png"], ["1"], "could be '1.jpg', '1.png'"),
        (["cat/2.png", "dog/1.png"], ["cat/1.png"], "no file 'cat/1.png'"),
        (["1.png"], ["cat/1.png", "dog/1.png"], "one of the two files is missing"),
        (["1.png"], ["1.jpg"], "no file '1.jpg'.*there is '1.png'"),
        (["007.png"], ["7"], "no file '7'"),
    ],
)
def test_a_row_never_takes_another_row_s_file(tmp_path, files, written, cause):
    with pytest.raises(DatasetError, match=cause):
        found(tmp_path, files, written)


def test_images_needs_a_table_and_a_folder(tmp_path):
    with pytest.raises(UsageError, match="where a table's files are"):
        read_dataset(tmp_path, images=tmp_path)
    with pytest.raises(UsageError, match="takes a folder"):
        read_dataset(tmp_path / "t.csv", images=tmp_path / "gone")


def test_other_columns_follow_their_images(tmp_path):
    for name, shade in {"a": 1, "b": 2, "copy": 2, "c": 3}.items():
        Image.new("L", (8, 8), shade).save(tmp_path / f"{name}.png")
    table = tmp_path / "t.csv"
    table.write_text("path,label,Body Site\nc.png,x,arm\nb.png,x,\ncopy.png,x,leg\na.png,x,ear\n")
    examples = read_dataset(table, columns=Columns(other=("body_site",)))
    loaded = load_images(examples, ["x"], Preprocessing(size=8))
    assert loaded.values == {"body_site": ["arm", "", "ear"]}
    assert loaded.subset(np.array([2])).values == {"body_site": ["ear"]}
    with pytest.raises(DatasetError, match=r"no column 'sex'.*'Body Site'"):
        read_dataset(table, columns=Columns(other=("sex",)))
