"""A bound is one small class: once it is listed, it is tested, stored and shown everywhere."""

import json
import re

import pytest
from starlette.testclient import TestClient

import demur
from demur.bundle.store import read_bundle, write_bundle
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Bound
from demur.reporting.card import model_card
from demur.reporting.within_reach import within_reach
from demur.schema.certificates import Certificate
from demur.schema.manifest import Policy
from demur.server.app import create_app
from demur.server.settings import Settings
from demur.text import percent
from support import tiny
from support.bundles import variant
from support.review import fresh, label_all

POLICY = Policy(risk=0.1)


class MissedGreens(Bound):
    name, title, level_name = "missed_greens", "Missed greens", "green risk"
    population, failure, failed = "green", "miss", "accepted under another label"
    remedy = "Add green images."

    def __init__(self, level):
        self._level = level

    def level(self, policy):
        return self._level

    def count(self, outcomes):
        green = tiny.CLASSES.index("green")
        return outcomes.labels == green, outcomes.accepted & (outcomes.guesses != green)

    def claim(self, level, policy, units):
        return f"at most {percent(level)} of green {units} are accepted under another label"


@pytest.fixture
def plug_in(monkeypatch):
    return lambda level: monkeypatch.setitem(BOUNDS, MissedGreens.name, MissedGreens(level))


def served(bundle):
    return Certificate.of(bundle.manifest.graphs["float32"].calibration.in_force("label"))


def test_it_tightens_the_threshold_and_is_stored_with_its_counts(plug_in, tmp_path):
    before = served(variant(policy=POLICY))
    plug_in(0.04)
    write_bundle(variant(policy=POLICY), tmp_path / "model")
    after = served(read_bundle(tmp_path / "model"))
    assert after.threshold > before.threshold

    images, labels = tiny.draw(600, seed=2)
    greens = images[labels == tiny.CLASSES.index("green")]
    answers = demur.load(tmp_path / "model").predict_many(greens, channels="rgb")
    missed = sum(each.label not in (None, "green") for each in answers)
    count = after.bounds["missed_greens"]
    assert (count.level, count.failures, count.units) == (
        0.04,
        missed,
        sum(not (each.ood.flag or each.quality.flag) for each in answers),
    )


def test_the_card_the_report_and_the_json_show_it(plug_in, demur, tmp_path):
    plug_in(0.04)
    write_bundle(bundle := variant(policy=POLICY), tmp_path / "model")
    count = served(bundle).bounds["missed_greens"]
    claim = "Also, at most 4% of green images are accepted under another label."
    for text in (claim, "| Errors | Missed greens |", f"| {count.failures} of {count.units} |"):
        assert text in model_card(bundle)

    data, file = tiny.write_class_folders(tmp_path / "new", 150, seed=7), tmp_path / "report.html"
    flags = "--json", "--report", file, "--prevalence", "red=0.5"
    found = demur("evaluate", tmp_path / "model", data, *flags).json()
    rate = found["certificates"][-1]["bounds"]["missed_greens"]
    estimate = found["prevalence"]["certificates"][-1]["bounds"]["missed_greens"]
    assert (rate["total"], estimate["share"]) == (50, pytest.approx(rate["share"]))
    assert found["certificates"][-1]["verdict"] != "confirmed"  # 50 images cannot prove 4%
    front = file.read_text().partition("</footer>")[0]
    for text in (
        claim,
        ">Missed greens<",
        f">{count.failures}/{count.units}<",
        f">{rate['count']}/50 = ",
    ):
        assert text in front


def test_the_monitor_its_metrics_and_an_audit_check_it(plug_in, demur, tmp_path):
    plug_in(0.04)
    write_bundle(variant(policy=tiny.POLICY.model_copy(update={"risk": 0.1})), tmp_path / "model")
    log, sheet = tmp_path / "log", tmp_path / "sheet.csv"
    options = {"review": str(tmp_path / "cases.db"), "audit_share": 1, "review_keys": ("k" * 20,)}
    app = create_app(Settings(models=(str(tmp_path / "model"),), decision_log=log, **options))
    with TestClient(app) as http:
        for _ in range(12):  # They look red, and the reviewer finds them green.
            http.post("/v1/models/model/predict", content=fresh(tiny.RED)).raise_for_status()
        key = {"headers": {"authorization": "Bearer " + "k" * 20}}
        label_all(http, lambda _: "green", **key)
        reading = http.get("/v1/models/model/monitor", **key).json()["bounds"]["missed_greens"]
        metrics = http.get("/metrics").text
    assert (reading["verdict"], reading["labels"], reading["errors"]) == ("refuted", 12, 12)
    assert re.search(r'demur_monitor_verdict{.*"missed_greens".*"refuted".*} 1', metrics)

    assert demur("audit", log, "--sample", sheet, "--critical", "blue").code == 0
    sheet.write_text(re.sub(r"^(case-[^,]*),", r"\1,green", sheet.read_text(), flags=re.M))
    found = json.loads(demur("audit", log, "--labels", sheet, "--json").out)
    assert found["bounds"]["missed_greens"]["verdict"] == "refuted"


def test_too_few_of_its_units_are_foreseen_and_explained(plug_in):
    plug_in(0.01)
    section, warnings = within_reach(POLICY, tiny.labelled(600, seed=2))
    name, words = section.table.rows[-1]
    assert (name, words.startswith("out of reach: needs 299 green")) == ("green risk 1%", True)
    assert warnings[0].endswith("Add green images.")
    card = model_card(variant(policy=POLICY))
    assert "10% is not certified. Too few green images: there are 197, and a green risk" in card
