"""Ordered grades, from the options to what each kind of caller reads."""

import csv
import json
from base64 import b64encode
from pathlib import Path

import numpy as np
import pytest

import demur as library
from demur.bundle.store import read_bundle
from demur.certify.tuning import CRITERIA, guess_contest
from demur.progress import WarningRecorder
from demur.schema.errors import UsageError
from demur.schema.manifest import Policy, Scale
from demur.workflows.grades import resolve_grades, show_grades
from support import new_sites, tiny, tracks
from support.foreign_models import expected_logits, save_model
from support.server import serve

FIXTURES = Path(__file__).parents[1] / "fixtures"
GRADES = [*tiny.GRADES]
PLACES = {name: place for place, name in enumerate(GRADES)}


def resolved(classes, previous=None, **given):
    options = dict.fromkeys(("ordered", "grades", "within")) | given
    return resolve_grades(sorted(classes), options, previous or Policy())


@pytest.mark.parametrize(
    "names",
    [
        "1 2 10",
        "-2 -1 0 1",
        "0 0.25 0.5 1",
        "Grade-2 grade-10",
        "R0 R1 R2",
        "0 1+ 2+ 3+",
        "0_none 1_mild 2_severe",
        "5mm 10mm 20mm",
    ],
)
def test_numbers_give_the_order(names):
    assert resolved(names.split(), ordered=True) == (tuple(names.split()), 0)


@pytest.mark.parametrize(
    "names",
    [
        "mild moderate severe",
        "I II IV",
        "none 1 2",
        "A B C",
        "3+3 3+4 4+3",
        "5mm 1cm",
        "R1 M2",
        "1 01",
    ],
)
def test_no_other_order_is_guessed(names):
    with pytest.raises(UsageError, match="do not show the order"):
        resolved(names.split(), ordered=True)
    assert resolved(names.split(), grades=names.split())[0] == tuple(names.split())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"within": 1}, "Add --ordered"),
        ({"grades": [*"ab"]}, "lacks 'c'"),
        ({"grades": [*"abcd"]}, "names d, but the classes are"),
        ({"grades": [*"abca"]}, "'a' twice"),
        ({"grades": [*"abc", "other"]}, "always an error"),
        ({"grades": [*"abc"], "within": 2}, "no label could be wrong"),
    ],
)
def test_wrong_options_are_named(given, message):
    with pytest.raises(UsageError, match=message):
        resolved("abc", **given)


def test_a_model_keeps_its_grades_unless_told():
    previous = Policy(grades=tuple("cab"), within=1)
    assert resolved("abc", previous) == resolved("abc", previous, ordered=True) == ((*"cab",), 1)
    assert resolved("abc", previous, within=0) == ((*"cab",), 0)
    assert resolved("abc", previous, grades=[]) == resolved("xyz", previous) == ((), 0)
    with pytest.raises(UsageError, match="grades are c, a, b, but the data has b, c"):
        resolved("bc", previous)


@pytest.mark.parametrize(
    ("grades", "within", "warning"),
    [("0123", 1, None), ("0134", 1, "'3' is one grade from '1'"), ("01234", 2, "2 from '2'")],
)
def test_a_gap_and_a_label_that_cannot_be_wrong_are_warned_of(grades, within, warning):
    progress = WarningRecorder(None)
    show_grades(Policy(grades=tuple(grades), within=within), progress)
    assert [warning in each for each in progress.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(("truth", "chosen"), [(2, "median"), (1, "likeliest")])
def test_the_median_is_the_guess_only_if_it_makes_fewer_errors(truth, chosen):
    spread, scale = np.array([[0.4, 0.3, 0.29, 0.01]]), Scale(ranks=(0, 1, 2, 3), within=1)
    found = guess_contest(spread, np.array([truth]), scale, None)
    assert CRITERIA["guess"].winner(found) == chosen


def test_an_answer_has_its_mean_its_range_and_the_chance_of_that_range(graded_bundle, tiny_bundle):
    images = [tiny.RED, tiny.GREEN, tiny.BLUE, tiny.FOREIGN]
    answers = library.load(graded_bundle).predict_many(images, channels="rgb")
    ranges = [("green", "blue"), ("green", "red"), ("red", "blue"), (None, None)]
    assert [(each.grade.low, each.grade.high) for each in answers] == ranges
    for each in answers:
        chances, guess = each.probabilities, PLACES[each.best_guess]
        close = sum(p for name, p in chances.items() if abs(PLACES[name] - guess) <= 1)
        assert each.grade.mean == pytest.approx(sum(p * PLACES[n] for n, p in chances.items()))
        assert (each.selection.source, each.selection.score) == ("within", pytest.approx(close))
        assert each.guarantee.within == 1
    plain = library.load(tiny_bundle).predict(tiny.RED, channels="rgb")
    assert (plain.grade, plain.guarantee.within) == (None, 0)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return tracks.write_table(
        tmp_path_factory.mktemp("data"), tracks.examples(300, seed=5, frames=1)
    )


def test_grades_come_and_go_with_calibrate(demur, tiny_bundle, table, tmp_path):
    def calibrated(model, name, *flags):
        run = demur("calibrate", model, table, "--out", tmp_path / name, "--risk", 0.1, *flags)
        assert run.code == 0, run.err
        return library.load(tmp_path / name).info

    exact = calibrated(tiny_bundle, "exact")
    ordered = calibrated(tiny_bundle, "ordered", "--grades", ", ".join(GRADES))
    within = calibrated(tmp_path / "ordered", "within", "--within", 1)
    back = calibrated(tmp_path / "within", "back", "--grades", "")
    assert ordered.certificates == exact.certificates
    assert (within.grades, within.within, back.grades, back.within) == (GRADES, 1, [], 0)
    assert within.certificates[-1].errors < exact.certificates[-1].errors
    assert (back.sources.selection, back.certificates[-1].within) == ("smp", 0)
    assert len({each.version for each in (exact, ordered, within)}) == 3
    refused = demur("calibrate", tiny_bundle, table, "--out", tmp_path / "no", "--ordered")
    assert "do not show the order" in refused.err


def test_a_bundle_without_tune_probabilities_is_tuned_again(table, tmp_path):
    options = {"out": tmp_path / "m", "grades": GRADES, "within": 1, "risk": 0.1}
    with pytest.raises(UsageError, match="Add --retune"):
        library.calibrate(FIXTURES / "bundle-v1", table, **options)
    assert library.calibrate(FIXTURES / "bundle-v1", table, retune=True, **options).certified
    assert library.load(tmp_path / "m").info.sources.selection == "within"


def test_a_wrapped_model_keeps_its_own_guess(table, tmp_path):
    data = tiny.write_class_folders(tmp_path / "data", 300, seed=11)
    options = {"classes": tiny.CLASSES, "grades": GRADES, "within": 1, "risk": 0.1}
    library.wrap(save_model(tmp_path / "m.onnx"), data, out=tmp_path / "m", size=16, **options)
    library.calibrate(tmp_path / "m", table, out=tmp_path / "n", grades=tiny.CLASSES)
    images = tiny.draw(100, seed=12)[0]
    own = [tiny.CLASSES[each] for each in expected_logits(images).argmax(axis=1)]
    for name in "mn":
        tuning = read_bundle(tmp_path / name).manifest.graphs["float32"].tuning
        answers = library.load(tmp_path / name).predict_many(images, channels="rgb")
        assert [each.best_guess for each in answers] == own
        assert [*tuning.contest["guess"]] == ["likeliest"]


def test_an_adapted_model_keeps_the_grades(tmp_path):
    home = new_sites.wrapped(tmp_path, grades=GRADES, within=1)
    site = new_sites.write_site(tmp_path / "site.npz", 400, seed=2, centres=tiny.CENTRES - 30)
    result = library.adapt(home, site, out=tmp_path / "new")
    tuning = read_bundle(result.folder).manifest.graphs["float32"].tuning
    assert library.load(result.folder).info.grades == GRADES
    assert {each.within for each in result.certificates} == {1}
    assert (tuning.sources.selection, [*tuning.contest["guess"]]) == (
        "within",
        ["likeliest", "median"],
    )
    figures = {row[0]: row[2] for row in result.summary[0].table.rows}
    assert "Quadratic kappa" in figures
    exact, close = (float(figures[name].split("%")[0]) for name in ("Accuracy", "At most 1 off"))
    assert exact < close


def test_the_command_prints_the_range(demur, graded_bundle, tmp_path):
    (file := tmp_path / "green.png").write_bytes(tiny.encode(tiny.GREEN))
    assert "green to red" in demur("predict", graded_bundle, file).out
    (row,) = csv.DictReader(demur("predict", graded_bundle, file, "--csv").out.splitlines())
    assert (row["grade_low"], row["grade_high"], row["within"]) == ("green", "red", "1")
    assert float(row["grade_mean"]) < 0.1
    assert [name[2:] for name in row if name.startswith("p_")] == GRADES
    assert "accept green (read it as green to red)" in demur("explain", graded_bundle, file).out


def test_a_server_says_it_everywhere(graded_bundle, tmp_path):
    image, log = tiny.encode(tiny.GREEN), tmp_path / "log"
    flags = "--decision-log", log, "--review", tmp_path / "cases.db", "--audit-share", 1
    with serve(graded_bundle, *flags) as server, library.Client(server.url) as client:
        answer = client.predict("graded", image)
        tensor = {
            "name": "image",
            "datatype": "BYTES",
            "shape": [1],
            "data": [b64encode(image).decode()],
        }
        reply = server.http.post("/v2/models/graded/infer", json={"inputs": [tensor]}).json()
        assert server.http.get("/v1/models/graded/monitor").json()["within"] == 1
        assert server.metric("demur_certified_within") == 1
    outputs = {each["name"]: each["data"][0] for each in reply["outputs"]}
    assert (outputs["grade_low"], outputs["grade_high"], outputs["within"]) == ("green", "red", 1)
    assert outputs["grade_mean"] == pytest.approx(answer.grade.mean, rel=1e-4)
    assert json.loads(log.read_text().splitlines()[0])["grades"] == GRADES
