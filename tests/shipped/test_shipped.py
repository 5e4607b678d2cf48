"""The shipped classifiers, as they are committed."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import demur
from benchmarks.corruptions import CORRUPTIONS
from benchmarks.score_checks import check_scores
from benchmarks.shipped import ask, outcome, triage_calls
from demur.bundle.locate import shipped_models
from demur.datasets import find_images, read_dataset
from support.pictures import encode
from support.server import serve

SAMPLES = Path(__file__).parents[2] / "models" / "samples"


@pytest.fixture(scope="module")
def client():
    with serve("blood") as server, demur.Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def cells(real_data):
    return read_dataset(real_data / "blood/test")


@pytest.mark.parametrize("name", shipped_models())
def test_each_is_small_and_says_how_to_rebuild_it(name):
    folder = shipped_models()[name]
    assert sum(file.stat().st_size for file in folder.iterdir()) < 8_000_000
    assert (folder.parent / "recipes" / f"{name}.md").read_text().strip() in (
        folder / "card.md"
    ).read_text()


@pytest.mark.parametrize("name", ["blood", "fashion"])
def test_every_graph_carries_all_five_methods_and_certifies_1_percent(name):
    for options in ({"precision": "float32"}, {"precision": "int8"}, {"runtime": "torchscript"}):
        model = demur.load(name, device="cpu", **options)
        assert {"gem", "dropout", "sync", "marvel", "cupid"} <= set(model.info.methods)
        assert model.predict(SAMPLES / "bag.png").guarantee.risk == 0.01


@pytest.mark.parametrize(
    ("sample", "action", "label"),
    [
        ("trouser", "accept", "trouser"),
        ("sneaker_blurred", "retake", None),
        ("not_clothing", "refer", None),
    ],
)
def test_the_samples_show_each_decision(sample, action, label):
    answer = demur.load("fashion").predict(SAMPLES / f"{sample}.png")
    assert (answer.decision.action, answer.label) == (action, label)


@pytest.mark.slow
def test_blood_is_accurate_and_answers_most_cells(client, cells):
    answers, labels = ask(client, "blood", [e.image for e in cells]), [e.label for e in cells]
    counts, calls = outcome(answers, labels), triage_calls(answers, labels)
    for truth, right, wrong in (("critical", "urgent", "clear"), ("safe", "clear", "urgent")):
        assert calls[truth][right] >= 0.9 * sum(calls[truth].values())
        assert calls[truth][wrong] <= 0.02 * sum(calls[truth].values())
    assert counts["right"] >= 0.983 * len(cells)
    assert counts["accept"] >= 0.94 * len(cells)
    assert counts["accepted_wrong"] <= 0.01 * counts["accept"]


def test_blood_has_triage_on_every_graph_and_fashion_has_none():
    for precision in ("float32", "int8"):
        triage = demur.load("blood", precision=precision).predict(SAMPLES / "bag.png").triage
        assert triage.call == "unsure"
        assert (triage.guarantee.miss_risk, triage.guarantee.false_alarm_risk) == (0.05, 0.05)
    assert demur.load("fashion").predict(SAMPLES / "bag.png").triage is None


@pytest.mark.slow
def test_the_scores_of_blood_mean_what_they_say(client, cells, real_data):
    known = ask(client, "blood", [e.image for e in cells])
    foreign = ask(client, "blood", find_images([real_data / "blood/other-lab"]))
    critical = demur.load("blood").info.critical
    found = check_scores(known, [e.label for e in cells], foreign=[foreign], critical=critical)
    assert found["Among them, the largest C_k beside the guess names the truth"] >= 0.8
    assert found["Largest C_k `reliable`, on the least sure 5%"] >= 0.75
    assert 0.8 <= found["Median of the sum of C_k over `epistemic`"] <= 1.5
    assert found["AUROC, `c_max` for critical images with a safe guess"] >= 0.95
    assert found["AUROC, `epistemic` for the hardest foreign set"] >= 0.9
    assert found["Lowest class median of `selection.sync`"] > 0.5
    for score in ("`selection.sync`", "CUPID's `epistemic`", "CUPID's `aleatoric`"):
        assert found[f"AUROC for errors, {score}"] >= found["AUROC for errors, `confidence`"] - 0.03


def test_the_doubt_about_a_coat_is_about_other_tops():
    parts = demur.load("fashion").predict(SAMPLES / "coat.png").uncertainty.per_class
    assert set(sorted(parts, key=lambda name: parts[name].c)[-2:]) <= {"coat", "pullover", "shirt"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "step"), [("blood/other-lab", 1), ("photos/test", 1), ("signs/test", 8)]
)
def test_blood_refers_foreign_images(client, real_data, folder, step):
    counts = outcome(ask(client, "blood", find_images([real_data / folder])[::step]))
    assert counts["accept"] <= 0.005 * counts["images"]
    assert counts["refer"] >= 0.9 * counts["images"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_blood_does_not_mislabel_spoilt_cells(client, cells, kind):
    rng, some = np.random.default_rng(0), cells[::8]
    spoilt = (encode(CORRUPTIONS[kind](Image.open(e.image), rng), "BMP") for e in some)
    counts = outcome(ask(client, "blood", spoilt), [e.label for e in some])
    assert counts["accepted_wrong"] <= 0.02 * len(some)
    if kind in ("blur", "dark"):
        assert counts["retake"] >= 0.9 * len(some)
