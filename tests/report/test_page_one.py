"""Page one says "Confirmed" only if nothing on it should stop a signature."""

import html
import re
from dataclasses import replace

import pytest

import demur
from demur.bundle.store import read_bundle, write_bundle
from demur.certify.recalibration import recalibrate
from demur.schema.manifest import Policy
from support import sites, tiny
from support.bundles import variant
from support.sites import healthy, rows


class Page:
    def __init__(self, file, found=None):
        front = file.read_text().partition("<body>")[2].partition("</footer>")[0]
        self.found, self.tone = found, re.search(r'class="headline (\w+)', front)[1]
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", front)).split())

    @property
    def kinds(self):
        return [each.kind for each in self.found.warnings]

    def warns(self, words):
        return words in self.text and self.tone == "caution" and "Confirmed" not in self.text


@pytest.fixture(scope="module")
def labels_only(tmp_path_factory):
    """With no triage, which would clear the critical images that look `unclear`."""
    policy = tiny.POLICY.model_copy(update={"false_alarm_risk": None})
    write_bundle(variant(policy=policy), folder := tmp_path_factory.mktemp("labels") / "tiny")
    return folder


@pytest.fixture
def page(labels_only, tmp_path):
    def run(listed, model=labels_only, **options):
        table = sites.write_table(tmp_path / "site", listed)
        found = demur.evaluate(model, table, report=tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html", found)

    return run


def test_healthy_images_from_healthy_clinics_confirm(page, tiny_bundle):
    shown = page(healthy(30, clinic="a") + healthy(30, clinic="b"), tiny_bundle, by=["clinic"])
    assert (shown.tone, shown.kinds) == ("good", [])
    assert "Confirmed." in shown.text


def test_the_headline_leaves_out_a_triage_that_is_not_proven(page, tiny_bundle):
    shown = page(healthy(15) + rows(60, "blue"), tiny_bundle)
    assert (shown.found.labels.verdict, shown.found.triage.verdict) == ("confirmed", "consistent")
    assert "Confirmed for labels." in shown.text


def test_one_critical_class_that_is_missed_or_cleared_is_a_warning(page, tmp_path):
    policy = Policy(risk=0.1, critical=("green", "blue"), critical_risk=0.1, false_alarm_risk=0.1)
    write_bundle(variant(policy=policy), tmp_path / "two")
    listed = rows(80, "red") + rows(150, "blue") + rows(6, "green") + rows(4, "green", looks="red")
    shown = page(listed, tmp_path / "two")
    assert shown.found.verdict == "confirmed"
    assert shown.warns("Critical called clear are over 10% for green (4 of 10).")
    assert shown.warns("Critical misses are over 10% for green (4 of 10).")


def test_the_subgroup_where_triage_clears_least_is_named(page, tiny_bundle):
    listed = rows(30, "red", clinic="a") + rows(2, "red", clinic="b") + rows(8, "blue", clinic="b")
    text = page(listed, tiny_bundle, by=["clinic"]).text
    assert re.search(r"Called clear [\d.]+% 80.00% clinic = b 20.00% ", text)


def test_one_label_that_makes_up_the_answers_is_a_warning(page):
    rest = [row for label in ("green", "blue") for row in rows(40, label, looks="unclear")]
    shown = page(rows(120, "red") + rows(2, "green") + rest)
    assert shown.found.labels.verdict == "confirmed"
    assert shown.warns("120 of the 122 answers are red, against 59% of the images.")


def test_a_label_that_is_as_common_in_the_images_is_none(page):
    assert page(rows(400, "red") + rows(5, "green") + rows(30, "blue")).tone == "good"


def test_answers_that_come_from_one_clinic_are_a_warning(page):
    listed = healthy(40, clinic="a") + rows(80, "red", looks="unclear", clinic="b")
    shown = page(listed, by=["clinic"])
    assert shown.warns("For clinic = b, 0% of images are answered, against 60%.")
    assert "clinic = b 0.00%" in shown.text


def test_a_small_clinic_that_gets_no_answers_is_a_warning(page):
    listed = [row for clinic in "abcdefgh" for row in healthy(6, clinic=clinic)]
    shown = page(listed + rows(8, "red", looks="unclear", clinic="z"), by=["clinic"])
    assert shown.warns("For clinic = z, 0% of images are answered, against 95%.")


def test_critical_images_that_are_answered_wrongly_are_a_warning(page):
    blues = rows(4, "blue", looks="red") + rows(1, "blue") + rows(120, "blue", looks="unclear")
    shown = page(rows(120, "red") + rows(120, "green") + blues)
    assert shown.found.labels.verdict == "confirmed"
    assert shown.warns("are over 5% for blue (4 of 5).")
    assert "blue 125 1 0 4 120" in shown.text


def test_the_worst_subgroup_is_the_one_with_evidence_and_not_one_unlucky_image(page):
    listed = healthy(90, clinic="a") + healthy(5, clinic="b")
    listed += rows(5, "red", looks="green", clinic="b") + rows(1, "red", looks="green", clinic="c")
    shown = page(listed, by=["clinic"])
    assert shown.found.labels.verdict == "confirmed"
    assert shown.warns("Errors among accepted are over 5% for clinic = b (5 of 20)")
    assert "clinic = b 5/20 = 25.00% (≤ 45.56%)" in shown.text


def test_a_rate_over_the_claim_is_not_neutral(page):
    shown = page(healthy(10) + rows(2, "red", looks="green"))
    assert shown.found.labels.verdict == "consistent"
    assert shown.warns("are 2 of 32 images (6.2%), against a limit of 5%.")


def test_no_answer_at_all_is_not_neutral(page):
    shown = page([row for label in tiny.CLASSES for row in rows(2, label, looks="unclear")])
    assert shown.warns("None of the 6 images was answered")


def test_each_bound_is_held_against_its_limit_at_the_site_s_mix(page, tmp_path):
    classes = {"red": 0.9, "green": 0.09, "blue": 0.01}
    policy = Policy(risk=0.1, critical=("green", "blue"), critical_risk=0.1)
    write_bundle(variant(policy=policy), tmp_path / "two")
    listed = rows(60, "red") + rows(200, "blue") + rows(8, "green") + rows(2, "green", looks="red")
    shown = page(listed, tmp_path / "two", prevalence=classes)
    assert shown.warns("Critical misses would be about 18.0% at your class mix")


def test_foreign_images_that_are_answered_are_a_warning(page, tmp_path):
    sites.write_table(tmp_path / "lookalikes", healthy(3), seed=1)
    shown = page(healthy(30), ood={"lookalikes": tmp_path / "lookalikes"})
    assert shown.warns("no bound covers them: 100% of lookalikes.")


def test_a_class_absent_from_calibration_or_from_the_data_is_a_warning(page, tiny_bundle, tmp_path):
    data = tiny.labelled(600, seed=5)
    data = data.subset((data.labels != 1).nonzero()[0])
    renewed = recalibrate(read_bundle(tiny_bundle), data, policy=tiny.POLICY, seed=0)
    write_bundle(renewed, tmp_path / "no-green")
    assert page(healthy(30), tmp_path / "no-green").warns("Calibration had no image of green")
    assert page(rows(60, "red") + rows(60, "blue")).warns("This data has no image of green")


def test_with_groups_each_bound_stands_beside_its_own_counts(page):
    listed = [row | {"group": place // 3} for place, row in enumerate(healthy(30))]
    text = page(listed).text
    assert "0/90 = 0.00% (0/30 groups: ≤ 9.50%)" in text
    assert "90 images in 30 groups" in text
    assert "no groups" not in text.lower()


def test_the_data_is_identified_whatever_its_order(page, tiny_bundle, tmp_path):
    shown = page(healthy(3))
    assert f"site.csv: 9 images, fingerprint {shown.found.data.fingerprint}." in shown.text
    table = tmp_path / "site" / "site.csv"
    header, *lines = table.read_text().splitlines()
    table.write_text("\n".join([header, *lines[::-1]]))
    assert demur.evaluate(tiny_bundle, table).data == shown.found.data
    table.write_text("\n".join([header, lines[0].replace("red", "green"), *lines[1:]]))
    assert demur.evaluate(tiny_bundle, table).data != shown.found.data


@pytest.mark.parametrize(
    "about",
    [
        "# Colours\n\nSorts `paint`,\nnot **people**.\n\nIts data.",
        "Made in 2026.\n\n## Intended use\n\nSorts paint, not people.\n\n## Data\n\nIts data.",
    ],
)
def test_the_card_s_intended_use_is_repeated(page, tmp_path, about):
    write_bundle(variant(provenance={"about": about}), tmp_path / "paint")
    assert "Intended use Sorts paint, not people. Data" in page(healthy(1), tmp_path / "paint").text
    assert "<p>Its data.</p>" in (tmp_path / "report.html").read_text()


def test_a_failed_calibration_does_not_look_like_a_passed_one(tiny_bundle, tmp_path):
    table = sites.write_table(tmp_path / "site", healthy(40))
    passed, failed = (
        Page(demur.calibrate(tiny_bundle, table, out=tmp_path / f"at-{risk}", risk=risk).report)
        for risk in (0.05, 0.001)
    )
    assert (passed.tone, "were certified" in passed.text) == ("caution", True)
    assert (failed.tone, "were certified" in failed.text) == ("bad", False)


@pytest.mark.parametrize("gate", [None, 0.5])
def test_a_critical_gate_is_described_only_if_there_is_one(page, tiny_bundle, tmp_path, gate):
    bundle = read_bundle(tiny_bundle)
    graph = bundle.manifest.graphs["float32"]
    assert graph.tuning.sources.deferral
    gates = graph.tuning.gates.model_copy(update={"critical": gate})
    graph = graph.model_copy(update={"tuning": graph.tuning.model_copy(update={"gates": gates})})
    manifest = bundle.manifest.model_copy(update={"graphs": {"float32": graph}})
    write_bundle(replace(bundle, manifest=manifest), tmp_path / "changed")
    page(healthy(3), tmp_path / "changed")
    whole = (tmp_path / "report.html").read_text()
    assert ("The critical gate uses" in whole) != ("has no critical gate" in whole)
    assert ("has no critical gate" in whole) == (gate is None)
