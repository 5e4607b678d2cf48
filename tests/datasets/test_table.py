import csv
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.datasets import Columns, read_dataset
from demur.schema.errors import DatasetError

CLEAN = "path,label,group\nimg/a.png,00,007\nimg/b é.png,café,7\n"
EXPECTED = [("img/a.png", "00", "007"), ("img/b é.png", "café", "7")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    (root / "img").mkdir()
    for name, _, _ in EXPECTED:
        (root / name).touch()
    return root


def read(root, text, *, encoding="utf-8", **columns):
    (root / "data.CSV").write_bytes(text.encode(encoding))
    examples = read_dataset(root / "data.CSV", columns=Columns(**columns))
    assert all(example.image.is_file() for example in examples)
    return [(example.name, example.label, example.group) for example in examples]


FORMS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Images, by path; 2026,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n  \n"),
    "header case": CLEAN.replace("path,label,group", " PATH ,Label,Group"),
    "other headings": CLEAN.replace("path,label,group", "File Name,Class,Patient_ID"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"path", "label", "group"\n"img/a.png", "00", "007"\n"img/b é.png","café","7"',
    "windows paths": CLEAN.replace("img/", ".\\img\\"),
    "file name case": CLEAN.replace("img/a.png", "IMG/A.PNG"),
    "macos accents": CLEAN.replace("é", "e\u0301"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("007\n", "007\n\ufeffpath,label,group\n"),
    "kept as text": CLEAN.replace("007", '="007"'),
    "other order": ',group,note,label,path\n1,007,,00,img/a.png\n0,7,"a,\nb",café,img/b é.png\n',
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_csv_as_people_save_it_reads_as_a_clean_one(root, text):
    assert read(root, text) == EXPECTED


def test_absolute_paths_are_named_from_the_root(root):
    assert read(root, CLEAN.replace("img/", f"{root}/img/")) == EXPECTED


def test_columns_can_be_named(root):
    text = "Scan,label,Final diagnosis,Donor\nimg/a.png,x,00,007\nimg/b é.png,x,café,7\n"
    assert read(root, text, path="scan", label="final diagnosis", group="DONOR") == EXPECTED


@pytest.mark.parametrize("header", ["path,label", "path,label,group"])
def test_groups_are_optional(root, header):
    assert read(root, f"{header}\nimg/a.png,NA\n") == [("img/a.png", "NA", None)]


def test_all_bad_rows_are_listed_at_once(root):
    rows = ["gone.png,x,1", "img/a.png,,", "", "img/a.png,x,y,1", r"C:\img\a.png,x,1"]
    with pytest.raises(DatasetError) as caught:
        read(root, CLEAN + "\n".join([*rows, "img/a.png,#N/A,1", "img/a.png,x,1.23E+15"]))
    causes = [
        "4: no file 'gone.png'",
        "5: no label and no group",
        "7: more cells",
        "8: no file 'C:",
        "9: the label '#N/A'",
        "10: the group '1.23E+15'",
    ]
    for line, cause in zip(str(caught.value).splitlines()[1:], causes, strict=True):
        assert line.startswith(f"  line {cause}")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        ("path,label\n", {}, "no rows"),
        ("img/a.png,cat\n", {}, "no column 'path' or 'label'"),
        ("Title\npath;dx\nimg/a.png;cat\n", {}, "no column 'label'.*'path', 'dx'.*--label-column"),
        (CLEAN, {"group": "donor"}, "no column 'donor'"),
        ("path,label,Label\nimg/a.png,x,y\n", {}, "several label columns"),
        (CLEAN, {"encoding": "cp1252"}, r"not UTF-8 text \(line 3\).*CSV UTF-8"),
        (CLEAN, {"encoding": "utf-16"}, "not UTF-8"),
        (CLEAN + "img/a.png,Café,7\n", {}, "labels 'Café', 'café'"),
        (CLEAN + "img/a.png,\uff43afé.,7\n", {}, "one or several"),
        (CLEAN + "img/a.png,0,7\n", {}, "labels '0', '00'"),
        (CLEAN + "img/a.png,x,p1\nimg/a.png,x,P1\n", {}, "groups 'P1', 'p1'"),
        (CLEAN + "img/a.png,ca\u200bfé,7\n", {}, "one or several"),
        (CLEAN + "img/a.png,x,7.0\n", {}, "groups '7', '7.0'"),
        (CLEAN.replace("007", '"007'), {}, "unclosed quote"),
        ('path,label,note\nimg/a.png,x,"open\nimg/b é.png,y,\n', {}, "line 2.*unclosed quote"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_cause(root, text, options, cause):
    with pytest.raises(DatasetError, match=cause):
        read(root, text, **options)


NAMES = st.text("aZ09 ,;|\"'=é中", min_size=1).filter(
    lambda name: name == name.strip() and not name.startswith(("'=", '="'))  # These guard text.
)


@given(label=NAMES, group=NAMES, separator=st.sampled_from(",;\t|"))
def test_any_name_survives_a_csv_writer(root, label, group, separator):
    with (root / "written.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("path", "label", "group"), ("img/a.png", label, group)]
        csv.writer(file, delimiter=separator).writerows(rows)
    (example,) = read_dataset(root / "written.csv")
    assert (example.label, example.group) == (label, group)


@given(st.lists(st.sampled_from(["img/a.png", "x", "..", "/", *',;"\n\r\0\\ '])).map("".join))
def test_any_rows_give_examples_or_a_dataset_error(root, rows):
    with suppress(DatasetError):
        assert all(label for _, label, _ in read(root, "path,label\n" + rows))
