import re
from dataclasses import replace

import pytest

import demur
from demur.bundle.store import read_bundle, write_bundle
from support import sites
from support.sites import healthy, rows


@pytest.fixture(scope="module")
def calibrated(tiny_bundle, tmp_path_factory):
    def run(listed, **policy):
        folder = tmp_path_factory.mktemp("calibrated")
        table = sites.write_table(folder / "site", listed, seed=9)
        return demur.calibrate(tiny_bundle, table, out=folder / "model", **policy).folder

    return run


@pytest.fixture
def evaluate(tmp_path):
    def run(model, listed, **options):
        table = sites.write_table(tmp_path / "site", listed)
        found = demur.evaluate(model, table, report=tmp_path / "report.html", **options)
        return found, (tmp_path / "report.html").read_text().partition("</footer>")[0]

    return run


@pytest.fixture(scope="module")
def by_clinic(calibrated):
    listed = healthy(20, clinic="a") + healthy(20, clinic="b") + healthy(1, clinic="c")
    return calibrated(listed, strata="clinic", risk=0.1, critical=[])


@pytest.fixture(scope="module")
def by_series(calibrated):
    listed = [row | {"group": f"c{place // 3}"} for place, row in enumerate(healthy(45))]
    return calibrated(listed, series=3, risk=0.1, critical=[])


def test_one_stratum_contradicts_what_the_average_confirms(by_clinic, evaluate):
    listed = healthy(50, clinic="a") + healthy(2, clinic="b")
    found, front = evaluate(by_clinic, listed + rows(5, "red", looks="green", clinic="b"))
    strata = found.labels.strata
    assert found.labels.bounds["errors"].upper_bound < 0.1
    assert [each.verdict for each in strata.values()] == ["confirmed", "contradicted", None]
    assert (strata["b"].bounds["errors"].count, strata["b"].bounds["errors"].total) == (5, 11)
    assert found.labels.verdict == "contradicted"
    assert "for clinic = b: 5 of 11 (45.5%), against a limit of 10%. That disproves" in front


def test_uncertified_and_unknown_strata_are_referred(by_clinic, evaluate):
    found, front = evaluate(by_clinic, [r for name in "acz" for r in healthy(2, clinic=name)])
    answered = {name: each.answered for name, each in found.labels.strata.items()}
    assert answered == {"a": 1, "b": None, "c": 0, "z": 0}
    assert "not certified for labels: c, z" in front
    assert list(found.subgroups) == ["clinic"]


def test_foreign_images_are_tried_as_if_from_a_certified_source(by_clinic, evaluate, tmp_path):
    sites.write_table(tmp_path / "alike", healthy(1), seed=1)
    found, _ = evaluate(by_clinic, healthy(1, clinic="a"), ood={"alike": tmp_path / "alike"})
    assert found.ood["alike"].decisions.actions["accept"] == 1


def test_data_without_the_strata_s_column_is_refused_with_the_cause(by_clinic, evaluate, colours):
    with pytest.raises(demur.DemurError, match="certified for each clinic"):
        evaluate(by_clinic, healthy(1))
    with pytest.raises(demur.DemurError, match="certified for each clinic"):
        demur.evaluate(by_clinic, colours)


def test_strata_by_label_count_the_images_guessed_as_each(calibrated, evaluate):
    model = calibrated(healthy(60), strata="label", risk=0.1, critical=[])
    found, _ = evaluate(model, healthy(4) + rows(1, "red", looks="green"))
    counts = {
        name: (s.bounds["errors"].count, s.bounds["errors"].total)
        for name, s in found.labels.strata.items()
    }
    assert counts == {"red": (0, 4), "green": (1, 5), "blue": (0, 4)}


def test_series_are_replayed_as_they_are_served(by_series, evaluate, tmp_path):
    tracks = [["red"] * 3, ["unclear", "red", "red"], ["green", "red", "red"], ["unclear"] * 4]
    listed = [
        {"label": "red", "looks": track[frame], "group": f"t{place}"}
        for frame in range(4)
        for place, track in enumerate(tracks)
        if frame < len(track)
    ]
    found, front = evaluate(by_series, listed)
    model, verdicts = demur.load(by_series), {}
    for place in range(len(tracks)):
        series = model.series()
        for row in (row for row, each in enumerate(listed) if each["group"] == f"t{place}"):
            verdicts[place] = series.add(tmp_path / "site" / f"{row}.png")
            if verdicts[place].decision.action != "more":
                break
    labels, served = [each.label for each in verdicts.values()], found.series.labels
    assert labels == ["red", "red", "green", None]
    assert (served.answered, served.bounds["errors"].count, served.bounds["errors"].total) == (
        0.75,
        1,
        3,
    )
    assert served.mean_frames == sum(each.frames for each in verdicts.values()) / 4
    assert "The counts behind it, in series" in front


def test_page_one_shows_what_the_average_over_series_hides(by_series, evaluate):
    def track(name, label, looks, clinic):
        return rows(2, label, looks=looks, group=name, clinic=clinic)

    listed = [r for i, each in enumerate(healthy(40)) for r in track(i, *[each["label"]] * 2, "a")]
    listed += [row for i in range(5) for row in track(f"b{i}", "red", "green", "b")]
    found, front = evaluate(by_series, listed[::-1], by=["clinic"], prevalence={"red": 0.95})
    series = found.series
    assert series.verdict == "confirmed"
    assert [(c.images, c.bounds["errors"].count) for c in series.classes] == [
        (45, 5),
        (40, 0),
        (40, 0),
    ]
    clinics = {
        name: (s.images, s.bounds["errors"].count) for name, s in series.subgroups["clinic"].items()
    }
    assert clinics == {"a": (120, 0), "b": (5, 5)}
    assert found.prevalence.series.bounds["errors"].share == pytest.approx(0.95 * 5 / 45)
    assert "Errors among accepted are far over 10% for clinic = b (5 of 5)." in front
    assert "would be about 10.6% at your class mix" in front


def test_the_calibration_report_replays_whole_series(calibrated):
    listed = [
        row | {"group": f"c{place}", "looks": looks, "shade": 4 * frame}
        for place, row in enumerate(healthy(20))
        for frame, looks in enumerate(["unclear", *[row["label"]] * 3])
    ]
    model = calibrated(listed, series=4, risk=0.1, critical=[])
    (certificate,) = demur.load(model).info.series_certificates[-1:]
    front = model.with_name("model.report.html").read_text()
    given = re.findall(r'data-heading="Wrong">\d+/(\d+)<', front)
    assert sum(map(int, given)) == certificate.accepted > 30


def test_a_model_for_series_alone_is_reported_in_series(by_series, evaluate, tmp_path):
    bundle, model = read_bundle(by_series), tmp_path / "series-only"
    graph = bundle.manifest.graphs["float32"]
    claims = tuple(each for each in graph.calibration.claims if each.series)
    calibration = graph.calibration.model_copy(update={"claims": claims})
    graphs = {"float32": graph.model_copy(update={"calibration": calibration})}
    write_bundle(
        replace(bundle, manifest=bundle.manifest.model_copy(update={"graphs": graphs})), model
    )
    listed = [row | {"group": f"e{place // 3}"} for place, row in enumerate(healthy(15))]
    listed += rows(3, "red", looks="green", group="wrong")
    with pytest.raises(demur.RiskError, match=r"for series .* Certified risks: .*0.1"):
        evaluate(model, listed, risk=0.001)
    found, front = evaluate(model, listed, risk=0.1, thumbnails=True)
    assert (found.answered, found.series.answered, found.sign_off.unit) == (0, 1, "series")
    assert f"Get about {found.sign_off.more} more series" in front
    assert re.search(r'Answered</th>.*?"This data">100.00%', front)
    whole = (tmp_path / "report.html").read_text()
    assert ("Series accepted and misclassified: 1." in whole, whole.count("<img")) == (True, 1)


def test_a_note_on_a_stratum_comes_after_a_bad_one(by_clinic, evaluate):
    listed = healthy(30, clinic="a") + rows(9, "red", looks="green", clinic="b")
    weights = {each.kind: each.weight for each in evaluate(by_clinic, listed)[0].warnings}
    assert (next(iter(weights.items())), weights["stratum"]) == (("contradicted", "stop"), "note")


def test_a_group_with_several_labels_is_no_series(by_series, evaluate):
    with pytest.raises(demur.DemurError, match="A series has one label"):
        evaluate(by_series, healthy(1, group="patient"))


def test_without_groups_the_claim_on_series_is_not_confirmed(by_series, evaluate):
    found, front = evaluate(by_series, healthy(20))
    assert (found.series, found.labels.verdict) == (None, "confirmed")
    assert "the claim on series was not checked" in front
    assert found.sign_off.action == "do_not_sign"


def test_other_is_an_error_when_accepted_and_stays_out_of_accuracy(tiny_bundle, evaluate):
    listed = healthy(5) + rows(2, "other", looks="red") + rows(1, "other", looks="unclear")
    found, _ = evaluate(tiny_bundle, listed, prevalence={"other": 0.5}, thumbnails=True)
    assert (found.labels.bounds["errors"].count, found.labels.bounds["errors"].total) == (2, 17)
    assert (found.images, found.accuracy, found.balanced_accuracy) == (18, 1, 1)
    other = found.classes[-1]
    assert (other.name, other.images, other.critical, other.bounds["errors"].count) == (
        "other",
        3,
        False,
        2,
    )
    assert found.prevalence.bounds["errors"].share == pytest.approx((1 / 3) / (1 / 3 + 1 / 2))


def test_data_that_is_all_other_is_measured(tiny_bundle, evaluate):
    found, _ = evaluate(tiny_bundle, rows(2, "other", looks="red"))
    assert (
        found.accuracy,
        found.labels.bounds["errors"].share,
        found.prediction_sets.coverage,
    ) == (None, 1, 0)
