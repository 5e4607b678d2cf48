"""Tables as their publishers and labelling tools write them."""

import json
import random
import re
from contextlib import suppress

import pytest

from demur.datasets import Columns, read_dataset
from demur.schema.errors import DatasetError
from demur.text import csv_writer
from support.progress import Listener

EXPECTED = [("a.png", "cat"), ("b.png", "dog"), ("c.png", "dog")]
ONE_HOT = "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1\nc.png, 0, 1\n"
RECORDS = [{"file_name": name, "label": label} for name, label in EXPECTED]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def read(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.png").touch()

    def read(text, file="t.csv", **columns):
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        listener = Listener()
        examples = read_dataset(tmp_path / file, columns=Columns(**columns), progress=listener)
        read.warnings = " ".join(listener.warnings)
        return [(each.name, each.label) for each in examples]

    return read


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (ONE_HOT, {}),
        (ONE_HOT.replace("0", "0.000e+00").replace("1", "1.000e+00"), {}),
        ("Ground truth\n\n" + ONE_HOT.replace(",", ";").replace("1", "1,0"), {}),
        (",image,cat,dog,UNK\n0,a.png,1.0,0.0,0.0\n1,b.png,0.0,1.0,0.0\n2,c.png,0,1,0", {}),
        ("path,cat,dog,note,\na.png,TRUE,,x,\nb.png,False,true,y,\nc.png,,1,z,", {}),
        ("path,sex,cat,dog\na.png,1,1,0\nb.png,1,0,1\nc.png,0,0,1", {"label": "Cat, dog"}),
        ("path,sex,cat,dog\na.png,1,1,0\nb.png,1,0,1\nc.png,0,0,1", {"other": ("sex",)}),
    ],
)
def test_a_column_for_each_class_is_read(read, text, columns):
    assert (read(text, **columns), read.warnings) == (EXPECTED, "")


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (ONE_HOT + "d.png,1,1", {}, "line 5: 'cat', 'dog' are 1"),
        (ONE_HOT + "d.png,0,0", {}, "line 5: no columns are 1"),
        (ONE_HOT + "d.png,0.5,1", {}, "line 5: 'cat' is '0.5', not 0 or 1"),
        (ONE_HOT + "d.png,-1,1", {"label": "cat,dog"}, "line 5: 'cat' is '-1'"),
        (ONE_HOT, {"label": "dx"}, "no column 'dx'"),
        (ONE_HOT, {"label": "cat,cow"}, "no column 'cow'"),
        ("path,dx,m,f\na.png,x,1,0\nb.png,x,0,1\nc.png,y,0,1", {}, "'dx'.*--label-column m,f"),
    ],
)
def test_columns_that_may_not_be_the_classes_are_refused(read, text, columns, cause):
    with pytest.raises(DatasetError, match=cause):
        read(text, **columns)


@pytest.mark.parametrize(
    "text",
    [
        JSONL,
        "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
        JSONL.replace('"cat"', '["cat"], "boxes?": {"x": [1]}, "note": "a\u2028b"'),
        json.dumps(RECORDS, indent=2),
    ],
)
def test_json_lines_are_read(read, text):
    assert read(text, "t.jsonl") == EXPECTED


def test_json_numbers_stay_as_they_were_written(read):
    assert read('{"file_name": "a.png", "label": 1.10}', "t.jsonl") == [("a.png", "1.10")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"file_name": "d.png", "label": ["cat", "dog"]}', "line 4: the label is a list"),
        ('{"file_name": "d.png", "label": null}', "line 4: no label"),
        ('{"file_name": "d.png", "label": NaN}', "line 4: no label"),
        ('{"file_name": "d.png", "label": "\\ud800"}', "line 4: .*control character"),
        ('{"file_name": "d.png", "label": "a", "label": "b"}', "line 4 on .a key is repeated"),
        ('{"file_name": "d.png", "lab', "line 4 on"),
        ('{"a":' * 100_000, "line 4 on"),
        ("3", "Entry 4"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_json_line_that_is_no_example_is_named(read, line, cause):
    with pytest.raises(DatasetError, match=cause):
        read(JSONL + line, "t.jsonl")


@pytest.mark.parametrize(("file", "text"), [("metadata.jsonl", JSONL), ("_classes.csv", ONE_HOT)])
def test_a_folder_stands_for_the_table_that_a_tool_left_in_it(read, tmp_path, file, text):
    read(text, file)
    assert [(each.name, each.label) for each in read_dataset(tmp_path)] == EXPECTED


@pytest.mark.parametrize(
    ("heading", "cells", "columns", "warning"),
    [
        ("split", "train Test train val", {}, "divides the rows into splits"),
        ("xmin", "1 2 3 4", {}, "Nothing is cropped"),
        ("lesion_id", "1 2 2 3", {"group": "lesion_id"}, None),
        ("lesion_id", "1 2 3 4", {}, None),
        ("class_id", "0 1 1 0", {}, None),
        ("sex", "m f m m", {}, None),
    ],
)
def test_a_column_that_matters_is_not_passed_over(read, heading, cells, columns, warning):
    rows = zip("abcd", "xyyx", cells.split(), strict=True)
    read(f"path,label,{heading}\n" + "".join("{}.png,{},{}\n".format(*r) for r in rows), **columns)
    assert re.search(warning or "^$", read.warnings)


@pytest.mark.parametrize(
    ("label", "warning"),
    [
        ("cat|dog", "several"),
        ("dog cat", "several"),
    ],
)
def test_a_label_that_is_no_class_gets_a_warning(read, label, warning):
    read(f"path,label\na.png,cat\nb.png,dog\nc.png,{label}")
    assert repr(label) in read.warnings
    assert warning in read.warnings


def task(name, *labels, **more):
    results = [{"from_name": "kind", "value": {"choices": [label]}} for label in labels]
    data = {"image": name, "label": "imported"}
    return {"data": data, "annotations": [{"result": [each]} for each in results], **more}


TASKS = [task(*each) for each in EXPECTED]
BOX = {"result": [{"from_name": "box", "value": {"x": 1, "rectanglelabels": ["cat"]}}]}
COCO = {
    "images": [{"id": 9 - i, "file_name": name} for i, (name, _) in enumerate(EXPECTED)],
    "annotations": [{"image_id": i, "category_id": i // 9} for i in (7, 8, 8, 9)],
    "categories": [{"id": 1, "name": "cat"}, {"id": 0, "name": "dog"}],
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "export",
    [
        TASKS,
        [*TASKS, task("d.png", predictions=task("", "cat")["annotations"])],
        [{"image": name, "choice": label, "annotator": 1} for name, label in EXPECTED],
        COCO,
        dict(EXPECTED),
    ],
    ids=["Label Studio", "with an unseen task", "JSON-MIN", "COCO", "by file"],
)
def test_a_labelling_tools_json_is_read(read, export, indent):
    assert read(json.dumps(export, indent=indent), "t.json") == EXPECTED


def test_each_of_label_studios_annotators_has_a_row(read):
    graded = task("a.png", "cat", "dog", "cow")
    graded["annotations"][2]["was_cancelled"] = True
    assert read(json.dumps([graded]), "t.json") == [("a.png", "cat"), ("a.png", "dog")]


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        ([task("a.png", annotations=[BOX])], "Label Studio.*not boxes"),
        ([*TASKS, task("d.png", annotations=[{"result": []}])], "entry 4: no label"),
        ([*TASKS, task("d.png", annotations=3)], "looks like Label Studio's"),
        ([{"image": "a.png", "choice": '{"choices": ["a", "b"]}'}], "list or an object"),
        (COCO | {"annotations": COCO["annotations"][1:]}, "entry 3: no label"),
        (COCO | {"annotations": [{"image_id": 9, "category_id": i} for i in (0, 1)]}, "one class"),
        (COCO | {"categories": []}, "looks like COCO's"),
        (COCO | {"images": COCO["images"] * 2}, "repeats"),
        ({"a.png12": {"regions": [], "file_attributes": {}}}, "VGG Image Annotator.*COCO"),
        ({"shapes": [], "imagePath": "a.png"}, "LabelMe"),
        ([], "0 different keys"),
    ],
)
def test_an_export_without_one_label_an_image_is_refused_by_name(read, export, cause):
    with pytest.raises(DatasetError, match=cause):
        read(json.dumps(export), "t.json")


def test_thousands_of_blank_labels_make_a_short_error_that_hides_no_other(read):
    with pytest.raises(DatasetError, match=r"(?s)not guess.*4,995 more.*'gone.png'") as caught:
        read("path,label\n" + "a.png,\n" * 5000 + "gone.png,cat")
    assert len(str(caught.value).splitlines()) < 12


def test_a_table_that_demur_writes_names_the_files_as_they_are(tmp_path):
    names = [f"a{odd}b.png" for odd in "\u3000\u202f\u200c\u00a0,\"'"] + ["-1.png", "=a.png"]
    for name in names:
        (tmp_path / name).touch()
    with (tmp_path / "out.csv").open("w", encoding="utf-8") as file:
        write = csv_writer(file)
        for row in [["path", "label"], *([name, "+ve"] for name in names)]:
            write(row)
    examples = read_dataset(tmp_path / "out.csv")
    assert [(each.name, each.label) for each in examples] == [(name, "+ve") for name in names]


@pytest.mark.parametrize(
    ("file", "text"), [("t.csv", ONE_HOT), ("t.jsonl", JSONL)], ids=["csv", "json"]
)
def test_a_damaged_table_gives_its_own_files_or_a_dataset_error(read, file, text):
    rng = random.Random(0)
    for _ in range(300):
        data = bytearray(text.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choices(b',;"\n\r\0\\ []{}:01\xff=', k=1)
        with suppress(DatasetError):
            assert all(label and name.endswith(".png") for name, label in read(bytes(data), file))
