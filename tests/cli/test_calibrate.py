import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from demur import load
from demur.bundle.store import read_bundle, write_bundle
from support import tiny
from support.bundles import certificates, variant


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def calibrate(demur, tiny_bundle, out):
    return lambda *arguments: demur("calibrate", tiny_bundle, *arguments, "--out", out)


def graph(folder):
    return read_bundle(folder).manifest.graphs["float32"]


def splits(out):
    with out.with_name("new.splits.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_choices_are_kept_and_only_the_new_images_are_counted(
    calibrate, site, out, tiny_bundle
):
    run = calibrate(site)
    assert run.code == 0
    assert "at most 5% are misclassified" in run.out
    assert graph(out).tuning == graph(tiny_bundle).tuning
    assert {each.units for each in certificates(graph(out).calibration)} == {600}
    answer, before = (load(f).predict(tiny.RED, channels="rgb") for f in (out, tiny_bundle))
    assert answer.label == "red"
    assert answer.version != before.version
    assert Counter((row["label"], row["split"]) for row in splits(out)) == {
        (name, "calibration"): 200 for name in tiny.CLASSES
    }


def test_too_little_data_writes_a_bundle_without_the_old_certificates(calibrate, medmnist, out):
    run = calibrate(medmnist, "--part", "test", "--risk", 0.01)
    assert run.code == 3
    assert run.out.count("there are 90, and 1% needs") == 1
    assert "not certified" not in run.err.replace("Triage", "")
    assert all(each.risk > 0.01 for each in certificates(graph(out).calibration))
    assert load(out).predict(tiny.RED, channels="rgb").decision.reasons == ["uncertified"]


def test_data_that_can_certify_nothing_ends_the_job(calibrate, medmnist, out):
    run = calibrate(medmnist, "--risk", 0.01)
    assert run.code == 3
    assert "nothing is written: 60 images are too few" in run.out
    assert "Calibrating" not in run.err
    assert not list(out.parent.iterdir())


def test_a_dry_run_only_says_what_can_be_certified(calibrate, site, out):
    run = calibrate(site, "--dry-run")
    assert (run.code, list(out.parent.iterdir())) == (0, [])
    assert "What 600 calibration images can certify" in run.out


def test_the_last_lines_give_the_result_and_then_the_next_step(calibrate, site, out):
    first, *_, last = calibrate(site).out.rpartition("\n\n")[2].splitlines()
    share = next(c.accept_rate for c in certificates(graph(out).calibration) if c.risk == 0.05)
    assert first == f"Certified at 5%: {out} answers {share:.0%} of the 600 calibration images."
    assert last.startswith("Next: Check it")
    run = calibrate(site, "--risk", 0.001, "--overwrite")
    first, *_, last, _ = run.out.rpartition("\n\n")[2].splitlines()
    assert first == f"Not certified at 0.1%: {out} refers every image."
    assert f"--risk {certificates(graph(out).calibration)[0].risk:g}," in last


def test_the_working_directory_can_be_the_bundle(demur, tiny_bundle, medmnist, out, monkeypatch):
    out.mkdir()
    monkeypatch.chdir(out)
    run = demur("calibrate", tiny_bundle, medmnist, "--part", "test", "--out", ".", "--risk", 0.01)
    assert run.code == 3, run.err
    assert len(splits(out)) == 90
    assert out.with_name("new.report.html").is_file()


def test_an_unusual_risk_is_certified_beside_the_standard_ones(calibrate, site, out):
    assert calibrate(site, "--risk", 0.07).code == 0
    assert [each.risk for each in certificates(graph(out).calibration)][-3:] == [0.05, 0.07, 0.1]


def test_each_failed_stratum_is_explained_once(calibrate, site):
    run = calibrate(site, "--strata", "label", "--critical", "blue", "--risk", 0.001)
    assert "\\n" not in run.out
    assert (run.out + run.err).count("in red. Too few") == 1


def test_groups_count_once(calibrate, site_table, out):
    run = calibrate(*site_table, "--risk", 0.1, "--critical", "")
    assert run.code == 0
    assert "of the 200 calibration groups" in run.out
    assert {(c.unit, c.units) for c in certificates(graph(out).calibration)} == {("group", 200)}


def test_seen_images_are_refused_and_nothing_is_written(calibrate, seen_images, out):
    run = calibrate(seen_images)
    assert run.code == 1
    assert "tuned on 9 of these 10 images: 'red/0.png'" in run.err
    assert not list(out.parent.iterdir())


def test_retuning_splits_by_group_and_remembers_the_groups(demur, calibrate, site_table, out):
    calibrate(*site_table, "--retune")
    groups = {
        split: {row["group"] for row in splits(out) if row["split"] == split}
        for split in ("tune", "calibration")
    }
    assert [len(each) for each in groups.values()] == [60, 140]
    assert sum(graph(out).calibration.class_counts) == 140
    assert len(read_bundle(out).scores("float32", "tune").labels) == 180

    (out.parent / "a.png").write_bytes(tiny.encode(tiny.RED))
    (out.parent / "a.csv").write_text(f"path,label,group\na.png,red,{min(groups['tune'])}")
    run = demur("calibrate", out, out.parent / "a.csv", "--out", out.parent / "again")
    assert run.code == 1
    assert "or on others of their groups" in run.err


def test_outliers_that_were_tuned_on_cannot_be_reported_on(demur, calibrate, site, foreign, out):
    calibrate(site, "--retune", "--outliers", foreign)
    assert "with 4 real outliers" in (out / "card.md").read_text()
    found = demur("evaluate", out, site, "--ood", f"odd={foreign}", "--allow-seen", "--json").json()
    assert (found["seen"], found["ood"]["odd"]["seen"]) == (180, 4)


def test_outliers_that_are_also_labelled_data_are_refused(calibrate, site, out):
    run = calibrate(site, "--retune", "--outliers", site / "red")
    assert run.code == 1
    assert "200 of the outliers are also in the labelled data" in run.err
    assert not out.exists()


def test_the_card_says_that_a_retuned_gate_is_blind(calibrate, site, out, monkeypatch):
    monkeypatch.setattr("demur.certify.assembly.blind_gates", lambda *_, **__: ["IT IS BLIND."])
    calibrate(site, "--retune")
    assert "with synthetic outliers. IT IS BLIND." in (out / "card.md").read_text()


def test_retuning_on_next_to_nothing_is_refused(calibrate, tmp_path):
    run = calibrate(tiny.write_class_folders(tmp_path / "few", 3, seed=7), "--retune")
    assert run.code == 1
    assert "Too few images to both tune and calibrate" in run.err


def test_an_absent_class_is_named_and_the_rest_is_certified(calibrate, site, out, tmp_path):
    data = shutil.copytree(site, tmp_path / "data", ignore=shutil.ignore_patterns("red", "*.csv"))
    run = calibrate(data, "--risk", 0.1)
    assert run.code == 0
    assert "Warning: No calibration image is of 'red'" in run.err
    assert graph(out).calibration.class_counts == (0, 200, 200)


def test_an_unknown_class_is_an_error(calibrate, tmp_path):
    data = tiny.write_class_folders(tmp_path / "d", 3, seed=7, classes=("red", "green", "Blue"))
    run = calibrate(data)
    assert run.code == 1
    assert "did you mean 'blue'" in run.err


def test_copies_and_further_labels_are_left_out_and_recorded(calibrate, out, tmp_path):
    data = tiny.write_class_folders(tmp_path / "data", 120, seed=7)
    shutil.copy(data / "red/0.png", data / "red/=copy.png")
    shutil.copy(data / "red/3.png", data / "blue/3.png")
    run = calibrate(data)
    assert "Exact copies of other images, dropped: 1." in run.err
    assert "labels that differ: 1 ('blue/3.png')" in run.err
    assert sum(graph(out).calibration.class_counts) == 120
    left_out = {
        "exact copies of another image": 1,
        "further labels of images whose labels differ": 1,
    }
    assert read_bundle(out).manifest.provenance["left_out"] == left_out
    assert "| exact copies of another image | 1 |" in (out / "card.md").read_text()


def test_a_new_critical_risk_refits_the_gate(calibrate, site, out, tiny_bundle):
    run = calibrate(site, "--critical-risk", 0.04)
    assert "Refitted the float32 graph's critical gate" in run.err
    before, after = (graph(each).tuning.gates for each in (tiny_bundle, out))
    assert after.critical < before.critical
    assert (after.ood, after.quality) == (before.ood, before.quality)


def test_new_critical_classes_drop_an_old_bundle_s_gate_and_keep_the_bound(demur, site, out):
    old, flags = Path(__file__).parents[1] / "fixtures/bundle-v1", ("--critical-risk", 0.1)
    run = demur("calibrate", old, site, "--out", out, "--critical", "red,green", *flags)
    assert run.code == 0
    assert "has no critical gate now" in run.err
    assert (graph(out).tuning.gates.critical, graph(out).tuning.sources.deferral) == (None, None)
    bounds = {(c.critical_risk, c.critical_units) for c in certificates(graph(out).calibration)}
    assert bounds == {(0.1, 400)}


def test_every_graph_is_calibrated_and_torchscript_travels_along(demur, site, out, tmp_path):
    graphs = dict.fromkeys(["float32", "int8"], tiny.make_graph())
    provenance = {"about": "Mine.", "splits": {"train": 7, "calibration": 9}}
    old = variant(graphs=graphs, torchscript=b"code", calibration=9, provenance=provenance)
    write_bundle(old, tmp_path / "old")
    assert demur("calibrate", tmp_path / "old", site, "--out", out).code == 0
    new = read_bundle(out)
    assert [sum(g.calibration.class_counts) for g in new.manifest.graphs.values()] == [600, 600]
    assert new.files[new.manifest.torchscript] == b"code"
    assert new.manifest.provenance["splits"] == {"train": 7, "calibration": 600}
    assert b"Mine." in new.files["card.md"]


def test_a_bundle_is_replaced_only_when_asked(calibrate, medmnist, site, out):
    calibrate(medmnist, "--part", "test")
    assert calibrate(site).code == 2
    assert len(splits(out)) == sum(graph(out).calibration.class_counts) == 90
    calibrate(site, "--overwrite")
    assert len(splits(out)) == sum(graph(out).calibration.class_counts) == 600


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--outliers", "x"], "Add --retune"),
        (["--part", "val"], "Only a MedMNIST"),
        (["--critical", "pink"], "names pink"),
        (["--critical", "red,green,blue"], "every class"),
    ],
)
def test_a_wrong_call_exits_with_2(calibrate, site, options, words):
    run = calibrate(site, *options)
    assert run.code == 2
    assert words in run.err


def test_an_audit_export_is_certified_by_a_test_that_may_be_repeated(demur, tiny_bundle, tmp_path):
    def certifies(prefix):
        """A risk of 5% needs 59 images in one look, and 88 in any number of looks."""
        for row in range(75):
            file = tmp_path / prefix / tiny.CLASSES[row % 3] / f"{prefix}-{row:032x}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            noise = rng.normal(0, 4, (16, 16, 3)) + rng.normal(0, 3, 3)
            file.write_bytes(tiny.encode((tiny.CENTRES[row % 3] + noise).astype(np.uint8)))
        flags = "--critical", "", "--out", tmp_path / f"{prefix}-model"
        return demur("calibrate", tiny_bundle, tmp_path / prefix, *flags)

    rng = np.random.default_rng(0)
    once, growing = certifies("cell"), certifies("audit")
    assert (once.code, growing.code == 0) == (0, False)
    assert "needs 88" in " ".join((growing.out + growing.err).split())
