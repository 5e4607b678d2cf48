"""What a model says of its own classes."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from demur.schema.errors import UsageError
from demur.wrapping.class_order import StatedClasses, choose_classes, read_names
from demur.wrapping.onnx_file import supply_onnx
from demur_training.wrapping.torch_module import supply_module
from support.foreign_models import save_model
from support.progress import Listener

NAMES = ("Zebra", "ant", "bee")


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'Zebra', 1: 'ant', 2: 'bee'}"},
        {"id2label": '{"2": "bee", "0": "Zebra", "1": "ant"}'},
        {"class_names": '["Zebra", "ant", "bee"]'},
        {"Labels": "Zebra, ant, bee"},
        {"names": "a model", "classes": '{"ant": 1, "bee": 2, "Zebra": 0}'},
    ],
    ids=str,
)
def test_names_in_the_metadata_are_read(tmp_path, metadata):
    (tmp_path / "labels.txt").write_text("of\nanother\nmodel")
    assert supply_onnx(save_model(tmp_path / "m.onnx", metadata=metadata)).classes.names == NAMES


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("config.json", json.dumps({"id2label": dict(enumerate(NAMES))})),
        ("onnx/config.json", json.dumps({"label_names": NAMES})),
        ("onnx/labels.txt", "\ufeffZebra\r\nant\r\nbee\r\n"),
        ("onnx/labels.txt", "0 Zebra\n1 ant\n2 bee\n"),
    ],
)
def test_names_beside_the_model_are_read(tmp_path, file, text):
    (tmp_path / "onnx").mkdir()
    (tmp_path / file).write_bytes(text.encode())
    assert supply_onnx(save_model(tmp_path / "onnx/m.onnx")).classes.names == NAMES


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("names", dict(enumerate(NAMES))),
        ("config", SimpleNamespace(id2label=dict(enumerate(NAMES)))),
        ("pretrained_cfg", {"label_names": list(NAMES)}),
    ],
)
def test_names_on_a_torch_module_are_read(attribute, value):
    module = nn.Linear(1, 3)
    assert supply_module(module).classes is None
    setattr(module, attribute, value)
    assert supply_module(module).classes.names == NAMES


def choose(given, stated, labels):
    listener = Listener()
    stated = StatedClasses(tuple(stated.split(",")), "m.onnx")
    classes = choose_classes(given and given.split(","), stated, labels.split(","), listener)
    return ",".join(classes), " ".join(listener.warnings)


@pytest.mark.parametrize(
    ("given", "stated", "labels", "classes"),
    [
        (None, "b,c,a", "a,b,other", "b,c,a"),
        (None, "Late blight,Healthy", "healthy,late_blight", "late_blight,healthy"),
        (None, "a,A", "A,a", "a,A"),
        (None, "0,1,10,2", "0,1,2,10", "0,1,10,2"),
        (None, "LABEL_0,LABEL_1", "a,b", "a,b"),
        ("b,a", "0,1", "a,b", "b,a"),
        ("dog,cat", "n02,n01", "cat,dog", "dog,cat"),
    ],
)
def test_the_stated_order_is_used_in_the_datas_spelling(given, stated, labels, classes):
    assert choose(given, stated, labels) == (classes, "")


def test_a_list_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "labels.txt").write_text("Zebra\nant\nbee", encoding="utf-16")
    stated = supply_onnx(save_model(tmp_path / "m.onnx")).classes
    assert choose_classes(None, stated, ["a", "b"], listener := Listener()) == ["a", "b"]
    assert "labels.txt may list the classes, but is damaged or not UTF-8" in listener.warnings[0]


def test_a_contradiction_is_never_passed_over():
    classes, warning = choose("a,b", "b,a", "a,b")
    assert (classes, "--classes is followed, but m.onnx lists" in warning) == ("a,b", True)
    classes, warning = choose(None, "Katze,Hund", "cat,dog")
    assert (classes, "lists the classes as 'Katze', 'Hund'" in warning) == ("cat,dog", True)
    with pytest.raises(UsageError, match=r"The data has 'kitten'.*--classes"):
        choose(None, "cat,dog", "dog,kitten")


@given(st.lists(st.sampled_from([*"{}[]():,'\"\n\0 -", "0", "1", "a", "\\ud800", "None"])))
def test_any_text_gives_printable_names_or_none(pieces):
    names = read_names("".join(pieces))
    assert names is None or (len(names) > 1 and all(n and n.isprintable() for n in names))
