"""Triage, strata, series and the label `other`, through each job that certifies."""

import csv
import io
from dataclasses import replace

import pytest

import demur
from demur.schema.errors import DatasetError
from support import tiny, tracks
from support.foreign_models import save_model

NORTH, SOUTH, SMALL = tracks.SITES
LAX = {"risk": 0.2, "critical": ["blue"], "critical_risk": 0.3, "false_alarm_risk": 0.2}
NOTHING_CRITICAL = {"critical": [], "critical_risk": None, "false_alarm_risk": None}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return tracks.write_table(
        tmp_path_factory.mktemp("tracks"), tracks.examples(360, seed=5, frames=2)
    )


@pytest.fixture(scope="module")
def with_others(tmp_path_factory):
    listed = tracks.as_other(tracks.examples(300, seed=6, frames=1), every=20)
    return tracks.write_table(tmp_path_factory.mktemp("others"), listed)


@pytest.fixture
def jobs(tiny_bundle, tmp_path):
    def calibrate(data, **options):
        return demur.calibrate(tiny_bundle, data, out=tmp_path / "new", **LAX | options)

    def wrap(data, **options):
        file, form = save_model(tmp_path / "theirs.onnx"), {"size": 16, "classes": tiny.CLASSES}
        return demur.wrap(file, data, out=tmp_path / "new", **form | LAX | options)

    def train(data, **options):
        import demur_training

        quick = {"size": 16, "epochs": 6, "methods": ["softmax"], "split": [35, 5, 15, 45]}
        return demur_training.train(data, out=tmp_path / "new", **quick | LAX | options)

    return {
        "calibrate": calibrate,
        "retune": lambda data, **options: calibrate(data, retune=True, **options),
        "wrap": wrap,
        "train": train,
    }


JOBS = [
    "calibrate",
    *(pytest.param(n, marks=pytest.mark.slow) for n in ("retune", "wrap", "train")),
]


def splits(result):
    return result.folder.with_suffix(".splits.csv").read_text()


def of_class(name):
    return [each.image for each in tracks.examples(30, seed=7) if each.label == name]


@pytest.mark.parametrize("job", JOBS[:3])  # The robot's walk-through trains for series.
def test_series_and_triage(jobs, table, job):
    result = jobs[job](table, series=2)
    model = demur.load(result.folder)
    assert result.certified
    assert list(result.certificates) == model.info.series_certificates
    assert {"triage_misses", "false_alarms"} == set(model.info.triage.bounds)
    series, frames = model.series(), of_class("blue")[:2]
    *_, verdict = (series.add(frame, channels="rgb") for frame in frames)
    assert (verdict.label, verdict.guarantee.risk) == ("blue", 0.2)
    assert verdict.answers[0].triage.call == "urgent"
    card = (result.folder / "card.md").read_text()
    assert "### Triage" in card
    for claim in (result.summary[-1].note, card.partition("It does not cover")[0]):
        assert "A series has up to 2 frames." in claim
    assert "### Series of up to 2 frames" in card


@pytest.mark.parametrize("job", JOBS)
def test_a_stratum_that_is_too_small_is_named_before_and_after(jobs, table, job):
    result = jobs[job](table, strata="site", risk=0.18)
    before, *_, after = (each for each in result.warnings if SMALL in each)
    assert " more)" in before
    assert "always referred" in after
    model, image = demur.load(result.folder), of_class("red")[-5]
    north, small = (model.predict(image, channels="rgb", source=each) for each in (NORTH, SMALL))
    assert (north.guarantee.stratum, small.decision.reasons[-1]) == (NORTH, "uncertified")
    assert f"{SMALL}: Too few groups" in (result.folder / "card.md").read_text()


def test_strata_by_label_need_no_source(jobs, table):
    model = demur.load(jobs["calibrate"](table, strata="label").folder)
    answers = model.predict_many([tiny.RED, tiny.GREEN], channels="rgb")
    assert [(each.label, each.guarantee.stratum) for each in answers] == [
        ("red",) * 2,
        ("green",) * 2,
    ]


@pytest.mark.parametrize("job", JOBS[:3])
def test_an_accepted_image_of_no_class_is_an_error(jobs, with_others, job):
    result = jobs[job](with_others)
    counts, loosest = demur.load(result.folder).info.class_counts, result.certificates[-1]
    assert counts["other"] >= 9
    assert sum(counts.values()) == loosest.units
    model, rows = demur.load(result.folder), csv.DictReader(io.StringIO(splits(result)))
    others = [r["path"] for r in rows if (r["label"], r["split"]) == ("other", "calibration")]
    answers = model.predict_many(with_others.parent / each for each in others)
    assert loosest.errors >= sum(each.label is not None for each in answers) > 5
    assert result.report


@pytest.mark.parametrize(
    "policy", [{"strata": "label"}, {"strata": "site"}, {"series": 1}], ids=str
)
def test_images_of_no_class_may_be_in_strata_and_series(jobs, with_others, policy):
    result = jobs["calibrate"](with_others, **policy)
    assert (result.certified, result.certificates[-1].units) == (True, 300)
    assert result.certificates[-1].errors >= 12
    assert result.report


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strata": "clinic"}, "clinic"),
        ({"strata": "group"}, "1 to 100 different values"),
        ({"series": 2, "group_column": "site", **NOTHING_CRITICAL}, "A series has one label"),
        ({"critical": [], "critical_risk": None}, "--false-alarm-risk needs critical classes"),
    ],
    ids=str,
)
def test_what_cannot_be_certified_is_refused_with_the_cause(jobs, table, options, words):
    with pytest.raises(demur.DemurError, match=words):
        jobs["calibrate"](table, **options)


@pytest.fixture(scope="module")
def with_a_shared_frame(tmp_path_factory):
    """Every track has one label, but each two neighbours of the first sixty end alike."""
    listed = tracks.examples(200, seed=5, frames=2)
    for row in range(1, 120, 4):
        listed[row + 2] = replace(listed[row + 2], image=listed[row].image)
    return tracks.write_table(tmp_path_factory.mktemp("shared"), listed)


@pytest.mark.parametrize(
    "job", ["calibrate", "wrap", pytest.param("train", marks=pytest.mark.slow)]
)
def test_tracks_of_two_classes_that_share_a_frame_are_named(jobs, with_a_shared_frame, job):
    with pytest.raises(DatasetError, match=r"'5-0', '5-1'.* share an image"):
        jobs[job](with_a_shared_frame, series=2, **NOTHING_CRITICAL)


def test_triage_of_such_tracks_is_certified_with_a_warning(jobs, with_a_shared_frame):
    result = jobs["calibrate"](with_a_shared_frame, series=2)
    assert (result.certified, result.certificates) == (True, [])
    assert any("share an image" in each for each in result.warnings)
