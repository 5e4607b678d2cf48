"""One set of checks for every rule, alone and under each wrapper.

The calibration images are served again, so the certificate, `evaluate`, the served answers, an
audit and the monitor must all count the same failures.
"""

import csv
import hashlib
import json
from collections import Counter
from dataclasses import replace
from itertools import groupby

import pytest

import demur
from demur.bundle.store import read_bundle
from support import tiny, tracks
from support.review import label_all
from support.server import serve

pytestmark = pytest.mark.slow

POLICY = {"risk": 0.2, "critical_risk": 0.2, "false_alarm_risk": 0.2, "group_column": "group"}
GRADED = {"grades": tiny.GRADES, "within": 1}
WRAPPERS = {
    "plain": {},
    "by site": {"strata": "site"},
    "by label": {"strata": "label"},
    "series": {"series": 3},
    "series by site": {"series": 3, "strata": "site"},
    "series by label": {"series": 3, "strata": "label"},
    "two eyes": {"series": 2},
    "two eyes by site": {"series": 2, "strata": "site"},
    "grades and other": GRADED,
    "grades by label": GRADED | {"strata": "label"},
    "series of grades by site": GRADED | {"series": 3, "strata": "site"},
}


def examples(name):
    if "other" in name:
        return tracks.as_other(tracks.examples(240, seed=3, frames=1), every=25)
    if "eyes" not in name:
        return tracks.examples(240, seed=3, frames=3 if "series" in name else 1)
    eyes = sorted(tracks.examples(480, seed=3, frames=1), key=lambda each: each.values["site"])
    return [replace(each, group=f"patient {row // 2}") for row, each in enumerate(eyes)]


class Story:
    def __init__(self, name, base, folder):
        self.options, self.examples = WRAPPERS[name], examples(name)
        self.series, self.by_site = "series" in self.options, self.options.get("strata") == "site"
        self.table, self.model = tracks.write_table(folder / "data", self.examples), folder / "m"
        self.result = demur.calibrate(base, self.table, out=self.model, **POLICY, **self.options)
        self.calibration = read_bundle(self.model).manifest.graphs["float32"].calibration
        self.units = [[*frames] for _, frames in groupby(self.examples, lambda each: each.group)]
        self.log, self.verdicts = folder / "log", []
        flags = "--decision-log", self.log, "--review", folder / "cases.db", "--audit-share", 1
        with serve(self.model, *flags) as server, demur.Client(server.url) as client:
            for frames in self.units:
                files, site = [tiny.encode(each.image) for each in frames], self.site(frames)
                if self.series:
                    self.verdicts.append(client.predict_series("m", files, source=site))
                else:
                    self.verdicts.append(client.predict("m", files[0], source=site))
            label_all(server.http, {tiny.encode(e.image): e.label for e in self.examples}.get)
            self.monitor = None if self.series else server.http.get("/v1/models/m/monitor").json()
            self.samples = server.samples()

    def site(self, frames):
        return frames[0].values["site"] if self.by_site else None

    def is_error(self, label, truth):
        if "grades" in self.options:  # Red lies between the other two.
            return truth == "other" or {label, truth} == {"green", "blue"}
        return label != truth

    def claimed(self):
        """Failures and units, by stratum and bound."""
        return {
            (stratum, name): (count.failures, count.units)
            for rule in ("label", "triage")
            for stratum, claim in self.calibration.in_force(rule, 0.2, series=self.series).items()
            for name, count in claim.bounds.items()
        }


def truth(frames):
    return "blue" if any(each.label == "blue" for each in frames) else frames[0].label


def counted(found, failures, units):
    every = {None: found["bounds"]} | {n: s.get("bounds", s) for n, s in found["strata"].items()}
    return {(s, n): (e[failures], e[units]) for s, each in every.items() for n, e in each.items()}


@pytest.fixture(scope="module", params=WRAPPERS)
def story(request, tiny_bundle, tmp_path_factory):
    return Story(request.param, tiny_bundle, tmp_path_factory.mktemp("rule"))


def test_it_certifies_triage_and_any_labels_that_groups_have(story):
    bounds = {name for _, name in story.claimed()}
    assert story.result.certified
    assert bounds >= {"triage_misses", "false_alarms"}
    assert ("errors" in bounds) == all(len({e.label for e in each}) == 1 for each in story.units)
    assert (("north", "triage_misses") in story.claimed()) == story.by_site


def test_serving_decides_as_calibration_counted(story):
    failures, units = Counter(), Counter()
    for frames, verdict in zip(story.units, story.verdicts, strict=True):
        critical, call = truth(frames) == "blue", verdict.triage.call
        stratum = verdict.label if story.options.get("strata") == "label" else story.site(frames)
        for name, counts, fails in (
            ("errors", verdict.label is not None, story.is_error(verdict.label, truth(frames))),
            ("critical_misses", critical, verdict.label in ("red", "green")),
            ("triage_misses", critical, call == "clear"),
            ("false_alarms", not critical, call == "urgent"),
        ):
            for key in {(None, name), (stratum, name)} if counts else ():
                units[key] += 1
                failures[key] += fails
    assert {key: (failures[key], units[key]) for key in story.claimed()} == story.claimed()
    assert {each.triage.call for each in story.verdicts} >= {"clear", "urgent"}


def test_a_range_of_grades_holds_the_truth_unless_the_label_is_an_error(story):
    grades = story.options.get("grades")
    for frames, verdict in zip(story.units, story.verdicts, strict=True):
        if not grades:
            assert verdict.grade is None
        elif verdict.label:
            close = grades[grades.index(verdict.grade.low) : grades.index(verdict.grade.high) + 1]
            assert (truth(frames) not in close) == story.is_error(verdict.label, truth(frames))
        if verdict.guarantee:
            assert verdict.guarantee.within == story.options.get("within", 0)


def test_nothing_is_cleared_or_labelled_at_a_site_that_is_not_certified(story):
    model = demur.load(story.model)
    for site in ("tiny clinic", None, "north") if story.by_site else [None]:
        verdict = model.predict(tiny.RED, channels="rgb", source=site)
        if story.series:
            verdict = model.series(source=site).add(tiny.RED, channels="rgb", complete=True)
        is_certified = site == "north" or not story.by_site
        assert verdict.triage.call == ("clear" if is_certified else "unsure")
        assert verdict.triage.guarantee.miss_risk == (0.2 if is_certified else None)
        assert verdict.triage.guarantee.stratum == site
        assert is_certified or verdict.label is None


def test_evaluate_counts_the_same(story, tmp_path):
    report = tmp_path / "report.html"
    found = demur.evaluate(story.model, story.table, group_column="group", report=report)
    parts = (found.labels, found.triage)
    if story.series:
        parts = found.series.labels, found.series.triage
    rates = {}
    for part in filter(None, parts):
        rates |= counted(part.model_dump(), "count", "total")
        assert part.verdict == "not_independent"
    assert story.claimed().items() <= rates.items()
    assert "called clear" in report.read_text()


def test_an_audit_counts_the_same(story, demur, tmp_path):
    sheet, series = tmp_path / "sheet.csv", ["--series"] * story.series
    assert demur("audit", story.log, *series, "--sample", sheet, "--critical", "blue").code == 0
    truths = {hashlib.sha256(tiny.encode(f[0].image)).hexdigest(): truth(f) for f in story.units}
    rows = csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())
    lines = [f"{row['case']},{truths[row['image_sha256'].split('|')[0]]}" for row in rows]
    sheet.write_text("\n".join(["case,label", *lines]))
    found = json.loads(demur("audit", story.log, *series, "--labels", sheet, "--json").out)
    audited, claimed = counted(found, "errors", "labelled"), story.claimed()
    # Each site of a series tests its own critical misses, which an audit counts for all sites.
    claimed = {
        key: each for key, each in claimed.items() if key[1] != "critical_misses" or not key[0]
    }
    assert audited == claimed
    assert len(found["mistakes"]) == claimed.get((None, "errors"), [0])[0]


def test_the_monitor_and_the_metrics_count_the_same(story):
    def metric(name):
        found = (each for each in story.samples if each.name == name)
        return [each for each in found if each.labels.get("risk", "0.2") == "0.2"]

    if story.series:  # Series are not stored for review.
        calls = Counter(each.triage.call for each in story.verdicts)
        for each in metric("demur_series_triage_total"):
            calls[each.labels["call"]] -= each.value
        assert not any(calls.values())
        return
    assert counted(story.monitor, "errors", "labels") == story.claimed()
    pairs = zip(metric("demur_monitor_errors"), metric("demur_monitor_labels"), strict=True)
    shown = {(a.labels.get("stratum"), a.labels["bound"]): (a.value, b.value) for a, b in pairs}
    assert shown == story.claimed()
