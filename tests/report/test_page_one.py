"""Page one gives one decision, and is green only if nothing should stop a signature."""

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
        self.found, self.tone = found, re.search(r'class="decision (\w+)', front)[1]
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", front)).split())

    @property
    def kinds(self):
        return [each.kind for each in self.found.warnings]

    def says(self, action, words):
        decision = self.found.sign_off
        assert decision.action == action
        assert f"{decision.headline} {decision.message}" in self.text
        assert words in self.text
        return self.tone == ("bad" if action == "do_not_sign" else "caution")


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
    assert "Sign. By themselves, these 180 images prove the claims at 5%." in shown.text


def test_a_model_that_lost_a_claim_is_not_said_to_prove_them_all(page, tiny_bundle, tmp_path):
    few_blue = rows(100, "red") + rows(100, "green") + rows(30, "blue")
    table = sites.write_table(tmp_path / "few", few_blue, seed=1)
    shown = page(healthy(90), demur.calibrate(tiny_bundle, table, out=tmp_path / "lost").folder)
    assert "prove the claims that were certified, and no more." in shown.text
    assert "nothing is called clear. So every image waits for a person." in shown.text


def test_a_triage_that_is_hardly_checked_needs_more_images(page, tiny_bundle):
    shown = page(healthy(15) + rows(60, "blue"), tiny_bundle)
    assert (shown.found.labels.verdict, shown.found.triage.verdict) == ("confirmed", "consistent")
    assert shown.says("get_more", "False alarms: 0 of 30, against a limit of 5%.")


def test_one_critical_class_that_is_missed_or_cleared_is_a_warning(page, tmp_path):
    policy = Policy(risk=0.1, critical=("green", "blue"), critical_risk=0.1, false_alarm_risk=0.1)
    write_bundle(variant(policy=policy), tmp_path / "two")
    listed = rows(80, "red") + rows(150, "blue") + rows(6, "green") + rows(4, "green", looks="red")
    shown = page(listed, tmp_path / "two")
    assert shown.found.verdict == "confirmed"
    assert shown.says("get_more", "Critical called clear may be far over 10% for green (4 of 10).")
    assert "Critical misses may be far over 10% for green (4 of 10)." in shown.text


def test_the_subgroup_where_triage_clears_least_is_named(page, tiny_bundle):
    listed = rows(30, "red", clinic="a") + rows(2, "red", clinic="b") + rows(8, "blue", clinic="b")
    text = page(listed, tiny_bundle, by=["clinic"]).text
    assert re.search(r"Called clear [\d.]+% 80.00% clinic = b: 20% ", text)


def test_one_label_that_makes_up_the_answers_is_a_warning(page):
    rest = [row for label in ("green", "blue") for row in rows(40, label, looks="unclear")]
    shown = page(rows(120, "red") + rows(2, "green") + rest)
    assert shown.found.labels.verdict == "confirmed"
    assert shown.says("sign", "120 of the 122 answers are red, against 59% of the images.")


def test_a_label_that_is_as_common_in_the_images_is_none(page):
    assert page(rows(400, "red") + rows(5, "green") + rows(30, "blue")).tone == "good"


def test_answers_that_come_from_one_clinic_are_a_warning(page):
    listed = healthy(40, clinic="a") + rows(80, "red", looks="unclear", clinic="b")
    shown = page(listed, by=["clinic"])
    assert shown.says("sign", "60% of images are answered, but far fewer for clinic = b (0%).")
    assert "clinic = b: 0%" in shown.text


def test_a_small_clinic_that_gets_no_answers_is_a_warning(page):
    listed = [row for clinic in "abcdefgh" for row in healthy(6, clinic=clinic)]
    shown = page(listed + rows(8, "red", looks="unclear", clinic="z"), by=["clinic"])
    assert shown.says("sign", "far fewer for clinic = z (0%).")


def test_critical_images_that_are_answered_wrongly_are_a_warning(page):
    blues = rows(4, "blue", looks="red") + rows(1, "blue") + rows(120, "blue", looks="unclear")
    shown = page(rows(120, "red") + rows(120, "green") + blues)
    assert shown.found.labels.verdict == "confirmed"
    assert shown.says("sign", "in more than 5% of their answers: blue (4 of 5).")
    assert "Of 125, 1 got a critical label, 4 a safe label (one that is not" in shown.text


def test_the_worst_subgroup_is_the_one_with_evidence_and_not_one_unlucky_image(page):
    listed = healthy(90, clinic="a") + healthy(5, clinic="b")
    listed += rows(5, "red", looks="green", clinic="b") + rows(1, "red", looks="green", clinic="c")
    shown = page(listed, by=["clinic"])
    assert shown.found.labels.verdict == "confirmed"
    assert shown.says(
        "do_not_sign", "Errors among accepted are far over 5% for clinic = b (5 of 20)"
    )
    assert "clinic = b 5/20 = 25.00%" in shown.text


def test_a_rate_over_the_claim_is_not_neutral(page):
    shown = page(healthy(10) + rows(2, "red", looks="green"))
    assert shown.found.labels.verdict == "consistent"
    assert shown.says("get_more", "2 of 32 (6.2%), against a limit of 5%.")


def test_no_answer_at_all_is_not_neutral(page):
    shown = page([row for label in tiny.CLASSES for row in rows(2, label, looks="unclear")])
    assert shown.says("do_not_sign", "Only 0.0% of the images were answered")


def test_each_bound_is_held_against_its_limit_at_the_site_s_mix(page, tmp_path):
    classes = {"red": 0.9, "green": 0.09, "blue": 0.01}
    policy = Policy(risk=0.1, critical=("green", "blue"), critical_risk=0.1)
    write_bundle(variant(policy=policy), tmp_path / "two")
    listed = rows(60, "red") + rows(200, "blue") + rows(8, "green") + rows(2, "green", looks="red")
    shown = page(listed, tmp_path / "two", prevalence=classes)
    assert shown.says("sign", "Critical misses would be about 18.0% at your class mix")


def test_foreign_images_that_are_answered_are_a_warning(page, tmp_path):
    sites.write_table(tmp_path / "lookalikes", healthy(3), seed=1)
    shown = page(healthy(30), ood={"lookalikes": tmp_path / "lookalikes"})
    assert shown.says("sign", "no bound covers them: 100% of lookalikes.")


def test_a_class_absent_from_calibration_or_from_the_data_is_a_warning(page, tiny_bundle, tmp_path):
    data = tiny.labelled(600, seed=5)
    data = data.subset((data.labels != 1).nonzero()[0])
    renewed = recalibrate(read_bundle(tiny_bundle), data, policy=tiny.POLICY, seed=0)
    write_bundle(renewed, tmp_path / "no-green")
    assert page(healthy(99), tmp_path / "no-green").says("sign", "had no image of green")
    assert page(rows(60, "red") + rows(60, "blue")).says("sign", "This data has no image of green")


def test_with_groups_each_bound_stands_beside_its_own_counts(page):
    listed = [row | {"group": place // 3} for place, row in enumerate(healthy(30))]
    text = page(listed).text
    assert "0/90 = 0.00% (0/30 groups: ≤ 9.50%)" in text
    assert "90 images in 30 groups" in text
    assert "no groups" not in text.lower()


def test_the_share_answered_is_also_given_in_groups_as_calibration_counts_it(page):
    listed = rows(6, "red", looks="unclear", group="hard")
    listed += [row | {"group": place} for place, row in enumerate(healthy(1))]
    assert "33.33% (75.00% of groups)" in page(listed).text


def test_a_column_of_many_values_does_not_soften_a_bad_site(page):
    listed = healthy(90, site="a") + healthy(5, site="b") + rows(5, "red", looks="green", site="b")
    listed = [row | {"age": place % 100} for place, row in enumerate(listed)]
    assert page(listed, by=["site", "age"]).says("do_not_sign", "site = b (5 of 20)")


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


def test_the_images_asked_for_settle_the_question_and_half_of_them_do_not(page):
    def evaluated(images):
        return page(healthy(-(-images // 3))).found.sign_off

    first = evaluated(15)
    assert (first.action, first.unit) == ("get_more", "images")
    assert first.headline == f"Do not sign yet. Get about {first.more} more images."
    assert evaluated(15 + first.more).action == "sign"
    assert evaluated(15 + first.more // 8).action == "get_more"


def test_more_is_counted_in_groups_where_there_are_groups(page):
    single = page(healthy(5)).found.sign_off
    shown = page([row | {"group": place // 4} for place, row in enumerate(healthy(20))])
    assert shown.says("get_more", f"Get about {single.more} more groups.")


def test_a_lucky_draw_from_groups_is_not_given_as_the_reason_to_get_more(page):
    listed = [row | {"group": n} for n, row in enumerate(healthy(20))]
    listed += [row | {"group": 0} for row in rows(8, "red") + rows(1, "red", looks="green")]
    shown = page(listed)
    assert "0 of 60 groups" in shown.text
    assert shown.says("get_more", "By all the images of each group it is 0.2%, so the true")


def test_the_terminal_and_the_json_give_the_page_s_decision(page, labels_only, demur, tmp_path):
    decision = page(healthy(5)).found.sign_off
    command = "evaluate", labels_only, tmp_path / "site" / "site.csv"
    assert demur(*command, "--json").json()["sign_off"] == decision.model_dump()
    assert decision.headline in demur(*command).out.splitlines()[-4:]


def test_a_bad_site_is_found_among_sites_that_are_numbered(page):
    listed = [row for site in range(101, 113) for row in healthy(12, site=site)]
    shown = page(listed + rows(9, "red", looks="green", site=107), by=["site"])
    assert shown.found.verdict == "confirmed"
    assert shown.says("do_not_sign", "far over 5% for site = 107 (9 of 45)")
    assert list(shown.found.subgroups["site"]) == [str(site) for site in range(101, 113)]


def test_a_bad_site_of_ten_patients_is_judged_on_all_their_images(page):
    listed = [row | {"group": f"a{i}"} for i, row in enumerate(healthy(80, site="a"))]
    listed += [row | {"group": "a"} for row in rows(1, "red", looks="green", site="a")]
    for patient in range(10):
        where = {"site": "b", "group": f"b{patient}"}
        listed += rows(13, "red", **where) + rows(2 + patient % 2, "red", looks="green", **where)
    shown = page(listed, by=["site"])
    assert shown.says("do_not_sign", "far over 5% for site = b (25 of 155)")
    assert "site = b 25/155 = 16.13%" in shown.text


def test_a_small_site_that_looks_bad_is_asked_for_more_images(page):
    listed = healthy(60, site="a") + healthy(3, site="b") + rows(2, "red", looks="green", site="b")
    shown = page(listed, by=["site"])
    assert shown.says("get_more", "Get about 18 more images, of site = b.")


def test_a_failed_calibration_is_red_at_any_risk(page, tmp_path):
    write_bundle(variant(policy=tiny.POLICY.model_copy(update={"risk": 0.001})), tmp_path / "m")
    for risk in (None, 0.05):
        shown = page(healthy(60), tmp_path / "m", risk=risk)
        assert shown.says("do_not_sign", "own risk, 0.1%, is not certified")
    assert shown.found.verdict == "confirmed"


def test_a_rule_that_meets_its_bound_by_clearing_few_at_random_is_red(page, tmp_path):
    policy = Policy(risk=0.1, critical=("blue",), critical_risk=0.2, false_alarm_risk=0.2)
    write_bundle(variant(policy=policy), tmp_path / "loose")
    listed = rows(12, "blue", looks="red") + rows(88, "blue")
    shown = page(listed + rows(36, "red") + rows(164, "red", looks="blue"), tmp_path / "loose")
    assert shown.found.triage.bounds["triage_misses"].upper_bound < 0.2
    told = {each.kind: each for each in shown.found.warnings}["near_chance"]
    assert "called clear, 25.0% are critical, against 33.3% of all" in told.message
    assert (told.weight, shown.tone) == ("stop", "bad")


def test_screening_figures_are_named_and_a_small_share_is_not_rounded_to_none(page, tiny_bundle):
    listed = healthy(250) + rows(1, "blue", looks="red")
    text = page(listed, tiny_bundle, prevalence={"blue": 0.02}).text
    assert "of which 0.008% are critical (up to 0.05%)" in text
    for words in (
        "Sensitivity 99.6%",
        "Specificity 100.0%",
        "AUROC 99",
        "unsure",
        "a safe label (",
    ):
        assert words in text


def test_what_was_left_out_is_told_with_its_reason(page, labels_only, tmp_path):
    assert "Left out: nothing." in page(healthy(40)).text
    table = tmp_path / "site" / "site.csv"
    for copy in (1, 2):
        (table.parent / f"{copy}.png").write_bytes((table.parent / "0.png").read_bytes())
    found = demur.evaluate(labels_only, table, report=tmp_path / "a.html")
    made = demur.calibrate(labels_only, table, out=tmp_path / "new").report
    ((reason, count),) = found.left_out.items()
    assert count == 2
    for file in (tmp_path / "a.html", made):
        assert f"Left out: 2 {reason}." in Page(file).text


def test_a_note_on_classes_names_every_class_that_is_plainly_over(page):
    """7 of 65 is over 5% by itself, but not as the worst of three."""
    greens = rows(7, "green", looks="red") + rows(58, "green")
    blues = rows(1, "blue") + rows(120, "blue", looks="unclear")
    assert "class" not in page(rows(400, "red") + greens + blues).kinds
    shown = page(rows(400, "red") + greens + blues + rows(4, "blue", looks="red"))
    assert shown.says("sign", "in more than 5% of their answers: blue (4 of 5), green (7 of 65).")


def test_no_bound_stands_below_its_estimate_and_no_rate_rounds_to_its_limit(page):
    listed = healthy(94) + rows(1, "red")
    listed = [row | {"group": place} for place, row in enumerate(listed)]
    listed += rows(15, "green", looks="red", group="large")
    shown = page(listed, prevalence={"green": 0.4})
    assert "within 5% by group, as claimed, but 5.03% by image." in shown.text
    assert "15/298 = 5.03% (1/284 groups = 0.35%: \u2264 1.66%)" in shown.text
    estimate, bound = re.search(r"([\d.]+)% \(\u2264 about ([\d.]+)%", shown.text).groups()
    assert 5 < float(estimate) < float(bound)


def test_a_critical_class_that_is_plainly_over_is_named_beside_a_worse_one(page, tmp_path):
    policy = Policy(risk=0.1, critical=("green", "blue"), critical_risk=0.1)
    write_bundle(variant(policy=policy), tmp_path / "two")
    greens = rows(14, "green", looks="red") + rows(66, "green")
    shown = page(rows(300, "red") + greens + rows(4, "blue", looks="red"), tmp_path / "two")
    assert shown.says("do_not_sign", "Critical misses are over 10% for green (14 of 80).")
