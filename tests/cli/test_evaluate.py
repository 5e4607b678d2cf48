from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from demur import load
from demur.bundle.store import write_bundle
from demur.schema.manifest import Policy
from support import tiny
from support.bundles import variant


@pytest.fixture
def evaluate(demur, tiny_bundle):
    return lambda *arguments: demur("evaluate", tiny_bundle, *arguments)


@cache
def served(model, site, **options):
    """Each image's true class and Answer."""
    files = sorted(site.glob("*/*.png"))
    answers = load(model).predict_many(files, **options)
    return [(file.parent.name, answer) for file, answer in zip(files, answers, strict=True)]


def test_the_figures_are_those_of_the_served_answers(evaluate, tiny_bundle, site):
    found, pairs = evaluate(site, "--json").json(), served(tiny_bundle, site)
    assert found["accuracy"] == np.mean([a.best_guess == truth for truth, a in pairs])
    squares = [[(p - (c == truth)) ** 2 for c, p in a.probabilities.items()] for truth, a in pairs]
    assert found["brier"] == pytest.approx(np.sum(squares) / 600)
    sets = found["prediction_sets"]
    assert sets["coverage"] == np.mean([truth in a.prediction_set.labels for truth, a in pairs])
    assert sets["mean_size"] == np.mean([len(a.prediction_set.labels) for _, a in pairs])
    for action, share in found["decisions"]["actions"].items():
        assert share == np.mean([a.decision.action == action for _, a in pairs])
    for reason, share in found["decisions"]["reasons"].items():
        assert share == np.mean([reason in a.decision.reasons for _, a in pairs])
    surest = sorted(pairs, key=lambda pair: -pair[1].selection.score)[:540]
    risk = np.mean([a.best_guess != truth for truth, a in surest])
    assert found["risk_coverage"][89] == {"coverage": 0.9, "risk": risk}
    for row in found["classes"]:
        own = [a.label != truth for truth, a in pairs if a.label and truth == row["name"]]
        said = [a.label != truth for truth, a in pairs if a.label == row["name"]]
        assert (row["bounds"]["errors"]["count"], row["bounds"]["errors"]["total"]) == (
            sum(own),
            len(own),
        )
        assert (row["false_labels"]["count"], row["false_labels"]["total"]) == (
            sum(said),
            len(said),
        )


def test_each_certified_risk_has_its_errors_and_their_bound(evaluate, tiny_bundle, site):
    found = evaluate(site, "--json", "--risk", 0.2).json()
    assert found["risk"] == 0.1
    assert found["decisions"]["actions"]["accept"] == found["certificates"][-1]["answered"]
    for row in found["certificates"]:
        accepted = [(t, a.label) for t, a in served(tiny_bundle, site, risk=row["risk"]) if a.label]
        wrong = [truth for truth, label in accepted if truth != label]
        errors, misses = row["bounds"]["errors"], row["bounds"]["critical_misses"]
        assert (errors["count"], errors["total"]) == (len(wrong), len(accepted))
        assert stats.binom.cdf(len(wrong), len(accepted), errors["upper_bound"]) == pytest.approx(
            0.05
        )
        assert (misses["count"], misses["total"]) == (wrong.count("blue"), 200)


def test_critical_misses_are_shown_for_each_deferral_score(evaluate, tiny_bundle, site):
    found, pairs = evaluate(site, "--json").json()["deferral"], served(tiny_bundle, site)
    safe = [(a.uncertainty.critical.cbec, t == "blue") for t, a in pairs if a.best_guess != "blue"]
    missed = [is_critical for _, is_critical in sorted(safe, key=lambda pair: pair[0])]
    assert found["cbec"]["miss_rate_at_80"] == sum(missed[: -(len(safe) // 5)]) / 200
    assert found["random"]["miss_rate_at_80"] == pytest.approx(0.8 * sum(missed) / 200, rel=0.01)
    assert found["cbec"]["ausc"] < found["random"]["ausc"]


def test_bounds_count_groups_and_shares_count_images(evaluate, site_table):
    found = evaluate(*site_table, "--json").json()
    assert (found["images"], found["unit"], found["units"]) == (600, "group", 200)
    errors = found["certificates"][-1]["bounds"]["errors"]
    assert errors["unit_total"] <= 200 < errors["total"]
    chance = stats.binom.cdf(errors["unit_count"], errors["unit_total"], errors["upper_bound"])
    assert chance == pytest.approx(0.05)


def test_data_can_confirm_or_contradict_a_certificate_or_be_too_few(evaluate, site, tmp_path):
    def verdict(data):
        return evaluate(data, "--json").json()["certificates"][-1]["verdict"]

    swapped = tiny.write_class_folders(tmp_path / "a", 30, seed=7, classes=("green", "red", "blue"))
    assert verdict(swapped) == "contradicted"
    assert verdict(tiny.write_class_folders(tmp_path / "b", 9, seed=7)) == "consistent"
    for name, image in zip(tiny.CLASSES, (tiny.RED, tiny.GREEN, tiny.BLUE), strict=True):
        (tmp_path / "c" / name).mkdir(parents=True)
        for shade in range(30):
            (tmp_path / "c" / name / f"{shade}.png").write_bytes(tiny.encode(image + shade))
    assert verdict(tmp_path / "c") == "confirmed"


def test_each_foreign_set_is_reported(evaluate, site, foreign):
    ood = evaluate(site, "--ood", f"odd={foreign}", "--ood", f"same={site}", "--json").json()["ood"]
    assert ood["odd"]["served"] == {"auroc": pytest.approx(1, abs=0.01), "fpr95": 0}
    assert ood["odd"]["decisions"]["actions"] == {"accept": 0, "retake": 0.25, "refer": 0.75}
    assert ood["same"]["served"] == {"auroc": 0.5, "fpr95": 0.95}
    assert set(ood["odd"]["by_method"]) == {*tiny.METHODS, "joint"} - {"sync", "quality"}


def test_the_text_shows_every_section(evaluate, site, foreign):
    run = evaluate(site, "--ood", f"[bold]odd={foreign}")
    assert run.code == 0
    for words in ("On 600 images", "certified risk", "By class", "Risk against", "cbec", "FPR95"):
        assert words in run.out
    assert "[bold]odd" in run.out
    assert "SEEN" not in run.out


def test_seen_images_are_refused_unless_allowed_and_then_marked(evaluate, seen_images):
    refused = evaluate(seen_images)
    assert (refused.code, refused.out) == (1, "")
    assert "--allow-seen" in refused.err
    assert "SEEN DATA: tiny was fitted or tuned on 9 " in evaluate(seen_images, "--allow-seen").out
    found = evaluate(seen_images, "--allow-seen", "--json").json()
    assert (found["seen"], found["deferral"], found["classes"][1]["accuracy"]) == (9, {}, None)
    assert {each["verdict"] for each in found["certificates"]} == {"not_independent"}


def test_only_the_latest_calibration_images_are_marked(
    demur, evaluate, site, tiny_bundle, tmp_path
):
    old, new = tiny.write_class_folders(tmp_path / "old", 900, seed=2), tmp_path / "new"
    assert "CALIBRATION DATA" not in evaluate(site).out
    demur("calibrate", tiny_bundle, site, "--out", new)
    assert "CALIBRATION DATA: new was certified on 600 " in demur("evaluate", new, site).out
    found = evaluate(old, "--json").json()
    assert found["calibration_images"] == 900
    assert {each["verdict"] for each in found["certificates"]} == {"not_independent"}
    assert demur("evaluate", new, old, "--json").json()["calibration_images"] == 0


def test_a_bundle_with_no_record_of_its_calibration_images_claims_none(demur, site):
    stored = Path(__file__).parents[1] / "fixtures" / "bundle-v1"
    assert demur("evaluate", stored, site, "--json").json()["calibration_images"] is None


def test_a_model_with_no_certificate_and_no_ood_head_is_measured(demur, site, foreign, tmp_path):
    write_bundle(variant(methods=["sync"], policy=Policy(), calibration=9), tmp_path / "bare")
    command = ["evaluate", tmp_path / "bare", site, "--ood", f"odd={foreign}"]
    found = demur(*command, "--json").json()
    assert (found["risk"], found["certificates"], found["ood"]["odd"]["served"]) == (None, [], None)
    assert found["decisions"]["reasons"]["uncertified"] == 1
    assert "none: every one is referred" in demur(*command).out


def test_a_medmnist_file_gives_its_test_part_unless_told(evaluate, medmnist):
    assert evaluate(medmnist, "--json").json()["images"] == 90
    assert evaluate(medmnist, "--json", "--part", "val").json()["images"] == 60


def test_two_models_are_compared_image_by_image_and_by_class_name(
    evaluate, tiny_bundle, site, tmp_path
):
    old = tmp_path / "old"
    write_bundle(tiny.make_bundle(classes=("green", "red", "blue"), policy=Policy(risk=0.1)), old)
    found = evaluate(site, "--against", old, "--json").json()["against"]
    rows = [
        (t, a, b)
        for (t, a), (_, b) in zip(served(tiny_bundle, site), served(old, site), strict=True)
    ]
    assert found["old"]["accuracy"] == np.mean([b.best_guess == t for t, _, b in rows])
    assert found["fixed"] == sum(a.best_guess == t != b.best_guess for t, a, b in rows)
    assert found["broken"] == sum(b.best_guess == t != a.best_guess for t, a, b in rows)
    assert found["newly_withheld"] == sum(bool(b.label and not a.label) for _, a, b in rows) > 0
    assert found["relabelled"] == sum(
        all([a.label, b.label, a.label != b.label]) for _, a, b in rows
    )
    test = stats.binomtest(found["fixed"], found["fixed"] + found["broken"])
    assert found["p_value"] == pytest.approx(test.pvalue, rel=1e-6, abs=0)
    assert "Changes from old, on 600 images" in evaluate(site, "--against", old).out


def test_a_model_does_not_differ_from_itself(evaluate, tiny_bundle, medmnist):
    found = evaluate(medmnist, "--against", tiny_bundle, "--json").json()
    against = found.pop("against")
    assert against.pop("old").items() < found.items()
    assert (against.pop("images"), against.pop("p_value")) == (90, 1)
    assert set(against.values()) == {0}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--ood", "photos"], "NAME=DIR"),
        (["--ood", "a=x", "--ood", "a=y"], "twice"),
        (["--risk", 0.0001], "Certified risks"),
        (["--group-column", "slide"], "has no columns"),
    ],
)
def test_a_wrong_call_exits_with_2(evaluate, site, options, words):
    run = evaluate(site, *options)
    assert run.code == 2
    assert words in run.err
