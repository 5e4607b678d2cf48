import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demur import Answer, load
from demur.bundle.store import read_bundle, write_bundle
from demur.inference.classifier import Classifier
from demur.inference.files import answer_files
from demur.schema.manifest import Policy
from support import tiny, tracks
from support.bundles import variant


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/deep").mkdir(parents=True)
    for name, image in {"a": tiny.RED, "b": tiny.AMBIGUOUS, "deep/c": tiny.DARK}.items():
        Path(f"in/{name}.png").write_bytes(tiny.encode(image))
    return Path("in")


def lines(run):
    return [json.loads(line) for line in run.out.splitlines()]


def test_the_table_gives_a_label_only_to_an_accepted_image(demur, tiny_bundle, images):
    run = demur("predict", tiny_bundle, images, "--device", "cpu")
    assert (run.code, run.err) == (
        0,
        f"tiny {load(tiny_bundle).info.version}: onnx, cpu, float32\n",
    )
    assert [line.split()[:3] for line in run.out.splitlines()[1:]] == [
        ["in/a.png", "accept", "red"],
        ["in/b.png", "refer", "-"],
        ["in/deep/c.png", "retake", "-"],
    ]


def test_json_is_the_librarys_answer_with_its_file(demur, tiny_bundle, images):
    [line] = lines(demur("predict", tiny_bundle, "in/a.png", "--json", "--risk", 0.2))
    assert line.pop("file") == "in/a.png"
    expected = load(tiny_bundle).predict("in/a.png", risk=0.2)
    assert Answer(**line | {"id": expected.id}) == expected
    assert expected.guarantee.risk == 0.1


def test_csv_has_a_row_for_every_file(demur, tiny_bundle, images):
    run = demur("predict", tiny_bundle, images, "absent.png", "--csv")
    red, unsure, dark, absent = csv.DictReader(io.StringIO(run.out))
    assert (red["label"], red["risk"], red["p_red"]) == ("red", "0.05", red["confidence"])
    assert (unsure["label"], unsure["action"]) == ("", "refer")
    assert dark["reasons"].split("|")[0] == "poor_quality"
    assert (absent["action"], absent["p_blue"]) == ("error", "")
    assert "No such file" in absent["error"]


def test_csv_of_a_model_with_sites_keeps_each_cell_under_its_heading(demur, sites_bundle, images):
    run = demur("predict", sites_bundle, images, "absent.png", "--csv", "--source", tracks.SITES[0])
    red, *_, absent = csv.DictReader(io.StringIO(run.out))
    assert (red["stratum"], red["error"], red["p_red"]) == (tracks.SITES[0], "", red["confidence"])
    assert (absent["stratum"], absent["p_blue"]) == ("", "")
    assert "No such file" in absent["error"]


def test_bad_files_fail_alone_and_in_their_place(demur, tmp_path, images):
    write_bundle(tiny.make_bundle(nan_on_white=True), tmp_path / "model")
    Path("cut.png").write_bytes(tiny.encode(tiny.RED)[:50])
    Path("nan.png").write_bytes(tiny.encode(tiny.POISON))
    Path("empty").mkdir()
    bad = ["cut.png", "nan.png", "absent.png", "x" * 300]
    run = demur("predict", "model", *["in/a.png"] * 31, *bad, "empty", "in/a.png", "--json")
    assert run.code == 1
    assert [line.get("label") or line["error"]["code"] for line in lines(run)] == [
        *["red"] * 31,
        *["bad_image", "inference_failed", "bad_image", "bad_image", "red"],
    ]
    assert all(name in run.err for name in [*bad, "'empty' holds no images"])


def test_names_stay_text_in_every_format(demur, tmp_path, images):
    classes = ("=1+1", "[bold]g[/bold]", "@b")
    write_bundle(tiny.make_bundle(classes=classes, policy=Policy(risk=0.1)), tmp_path / "model")
    odd = os.fsdecode(b"+\x1b[2J\n\xff.png")
    Path(odd).write_bytes(tiny.encode(tiny.GREEN))
    table = demur("predict", "model", odd).out.splitlines()
    assert table[1].split()[:3] == [r"+\x1b[2J\n\udcff.png", "accept", "[bold]g[/bold]"]
    rows = list(csv.reader(io.StringIO(demur("predict", "model", odd, images, "--csv").out)))
    assert rows[2][2] == "'=1+1"
    assert not any(cell.startswith((*"=+-@",)) for row in rows for cell in row)
    assert lines(demur("predict", "model", odd, "--json"))[0]["file"] == odd


def test_a_stack_needs_a_frame_and_an_array_its_channels(demur, tiny_bundle, images):
    first, second = Image.fromarray(tiny.RED), Image.fromarray(tiny.GREEN)
    first.save("stack.tif", save_all=True, append_images=[second])
    np.save("array.npy", tiny.RED)
    assert demur("predict", tiny_bundle, "stack.tif").code == 1
    assert "accept  green" in demur("predict", tiny_bundle, "stack.tif", "--frame", 1).out
    assert "accept  blue" in demur("predict", tiny_bundle, "array.npy", "--channels", "bgr").out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--json", "--csv"], "not both"),
        (["--risk", 5], "between 0 and 1"),
        (["--risk", 0.0001], "Certified risks"),
        (["--precision", "int8"], "no int8 graph"),
    ],
)
def test_a_wrong_call_exits_with_2_and_prints_no_answer(demur, tiny_bundle, images, options, words):
    run = demur("predict", tiny_bundle, images, *options)
    assert (run.code, run.out) == (2, "")
    assert words in run.err


def test_the_first_answer_comes_before_the_last_file_is_read(tiny_bundle, images):
    classifier = Classifier(read_bundle(tiny_bundle), name="tiny")
    files = [images / "a.png"] * 99 + [images / "late.png"]
    results = answer_files(classifier, files, terms=classifier.terms(), channels=None, frame=None)
    next(results)
    (images / "late.png").write_bytes(tiny.encode(tiny.BLUE))
    assert list(results)[-1][1]["best_guess"] == "blue"


def test_inspect_explains_the_model(demur, tiny_bundle):
    run = demur("inspect", tiny_bundle)
    assert run.code == 0
    for words in ("at most 5% are misclassified", "0.5% is not certified", "blue (critical)"):
        assert words in run.out
    expected = load(tiny_bundle).info.model_dump(mode="json")
    assert demur("inspect", tiny_bundle, "--json").json() == expected


def test_inspect_names_the_backbone(demur, tmp_path):
    training = {"backbone": "dinov2-small", "epochs": 2, "depth": 4, "pooling": "whole"}
    write_bundle(variant(provenance={"training": training}), tmp_path / "cut")
    shown = demur("inspect", tmp_path / "cut").out
    assert "\nBackbone: dinov2-small, depth 4, pooling whole.\n" in shown


def test_a_refused_choice_is_told_in_plain_words(demur, tiny_bundle):
    run = demur("inspect", tiny_bundle, "--precision", "half")
    assert (run.code, "'--precision': 'half' is not one of" in run.err) == (2, True), run.err


def test_inspect_fails_on_what_is_not_a_model(demur, tmp_path):
    assert demur("inspect", tmp_path).code == 1
    assert demur("inspect", tmp_path / "absent").code == 2


@pytest.mark.slow
def test_no_command_needs_torch(tiny_bundle, site, foreign, tmp_path):
    commands = [
        ["predict", tiny_bundle, foreign],
        ["inspect", tiny_bundle],
        ["calibrate", tiny_bundle, site, "--retune", "--risk", 0.2, "--out", tmp_path / "new"],
        ["evaluate", tiny_bundle, site, "--ood", f"odd={foreign}"],
    ]
    script = f"""
import sys
from demur.cli import main
for sys.argv[1:] in {[list(map(str, command)) for command in commands]}:
    try:
        main()
    except SystemExit as ended:
        assert ended.code in (0, 3), sys.argv
assert not {{"torch", "demur_training"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_every_commands_help_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from demur.cli import main; main()"
    listed = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert all(f" {name} " in listed for name in ("serve", "calibrate", "train", "layers"))
