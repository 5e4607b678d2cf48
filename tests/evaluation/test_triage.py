"""Triage's figures are those of the served calls."""

import numpy as np
import pytest

import demur
from demur.bundle.store import write_bundle
from demur.schema.manifest import Policy
from support import sites, tiny
from support.bundles import variant

POLICY = Policy(risk=0.05, critical=("blue",), critical_risk=0.05, false_alarm_risk=0.02)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_bundle(variant(policy=POLICY), folder := tmp_path_factory.mktemp("triage") / "model")
    return folder


@pytest.fixture(scope="module")
def served(model):
    """Whether each of the `colours` is critical, and its call and score."""
    images, labels = tiny.draw(600, seed=7)
    answers = [each.triage for each in demur.load(model).predict_many(images, channels="rgb")]
    calls, scores = zip(*((each.call, each.score) for each in answers), strict=True)
    return labels == 2, np.array(calls), np.array(scores)


def test_sensitivity_specificity_and_bounds(model, colours, served):
    found, (critical, calls, _) = demur.evaluate(model, colours).triage, served
    assert set(calls) == {"clear", "unsure", "urgent"}
    assert found.sensitivity.value == pytest.approx(np.mean(calls[critical] != "clear"))
    assert found.specificity.value == pytest.approx(np.mean(calls[~critical] == "clear"))
    assert found.urgent_sensitivity.value == pytest.approx(np.mean(calls[critical] == "urgent"))
    assert found.urgent_specificity.value == pytest.approx(np.mean(calls[~critical] != "urgent"))
    assert found.calls == pytest.approx({call: np.mean(calls == call) for call in set(calls)})
    misses, alarms = found.bounds["triage_misses"], found.bounds["false_alarms"]
    assert (misses.count, misses.total) == (np.sum(calls[critical] == "clear"), 200)
    assert (alarms.count, alarms.total) == (np.sum(calls[~critical] == "urgent"), 400)


def test_the_roc_curve_encloses_its_auroc(model, colours, served):
    found, (critical, _, scores) = demur.evaluate(model, colours).triage, served
    pairs = np.mean(scores[critical, None] > scores[~critical])
    assert found.auroc.value == pytest.approx(pairs, abs=1e-4)
    assert found.auroc.low < pairs < found.auroc.high
    x, y = zip(*((each.specificity, each.sensitivity) for each in found.roc), strict=True)
    assert np.trapezoid(y, x) == pytest.approx(pairs, abs=0.005)


def test_predictive_values_follow_bayes_rule_to_the_site_s_prevalence(model, colours):
    found = demur.evaluate(model, colours, prevalence={"blue": 0.02})
    here, site = found.triage, found.prevalence.triage
    cleared = 0.98 * here.specificity.value, 0.02 * (1 - here.sensitivity.value)
    urgent = 0.02 * here.urgent_sensitivity.value, 0.98 * (1 - here.urgent_specificity.value)
    assert site.prevalence == pytest.approx(0.02)
    assert site.npv.value == pytest.approx(cleared[0] / sum(cleared))
    assert site.ppv.value == pytest.approx(urgent[0] / sum(urgent))
    # No false alarm in 400 still allows 0.9%, which at 2% prevalence is many of the urgent calls.
    assert (here.ppv.value, site.ppv.value) == (1, 1)
    assert site.ppv.low < 0.65 < 0.95 < here.ppv.low


def test_the_terminal_and_the_report_show_it(demur, model, colours, tmp_path):
    out = demur("evaluate", model, colours, "--report", tmp_path / "a.html").out
    for words in ("Sensitivity", "Specificity", "NPV", "PPV", "AUROC", "False alarms"):
        assert words in out
    front, _, rest = (tmp_path / "a.html").read_text().partition("</footer>")
    for words in ("at most 2% are called urgent", "Critical called clear", "Triage clears"):
        assert words in front
    assert 'data-series="urgent"' in rest


def test_a_clinic_whose_critical_images_are_cleared_is_named(model, tmp_path):
    listed = sites.healthy(90, clinic="a") + sites.rows(3, "blue", looks="red", clinic="b")
    table, file = sites.write_table(tmp_path, listed), tmp_path / "a.html"
    found = demur.evaluate(model, table, by=["clinic"], report=file)
    assert (
        ">3/3 = 100.00%" in file.read_text().partition("Triage by clinic")[2].partition("<h2>")[0]
    )
    assert found.subgroups["clinic"]["b"].calls["clear"] == 1
    assert any("called clear are far over 5% for clinic = b" in w.message for w in found.warnings)


def test_triage_is_checked_and_can_be_contradicted_where_no_label_is_certified(tmp_path):
    write_bundle(variant(policy=POLICY.model_copy(update={"risk": 0.001})), tmp_path / "model")
    for name, wrong, headline in (("a", 0, "Calibration failed"), ("b", 9, "disproves the claim")):
        listed = sites.healthy(20) + sites.rows(wrong, "blue", looks="red")
        table, file = sites.write_table(tmp_path / name, listed), tmp_path / f"{name}.html"
        found = demur.evaluate(tmp_path / "model", table, report=file)
        assert (found.risk, found.triage.bounds["triage_misses"].count) == (None, wrong)
        assert headline in file.read_text()


def test_a_side_that_is_not_certified_is_a_warning(colours, tmp_path):
    write_bundle(variant(policy=POLICY, calibration=180), tmp_path / "model")
    found = demur.evaluate(tmp_path / "model", colours, report=tmp_path / "a.html")
    assert (found.triage.calls["clear"], found.triage.npv) == (0, None)
    assert any("nothing is called clear" in each.message for each in found.warnings)


def test_data_with_no_critical_image_has_no_sensitivity(model, tmp_path):
    table = sites.write_table(tmp_path, sites.rows(3, "red"))
    found = demur.evaluate(model, table, report=tmp_path / "a.html").triage
    assert (found.sensitivity, found.auroc, found.roc) == (None, None, [])


def test_an_older_bundle_has_none(request, colours):
    stored = request.config.rootpath / "tests/fixtures/bundle-v1"
    assert demur.evaluate(stored, colours).triage is None
