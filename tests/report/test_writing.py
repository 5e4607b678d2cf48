import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from demur.bundle.migrations import migrated
from demur.bundle.store import read_bundle, write_bundle
from demur.reporting.bundle_tables import NEW_DATA
from demur.schema.manifest import Policy
from demur.workflows import publishing
from support import tiny
from support.bundles import certificates, variant


@pytest.fixture
def report(demur, tmp_path):
    def run(*arguments):
        done = demur("evaluate", *arguments, "--report", tmp_path / "new" / "report.html")
        assert done.code == 0, done.err
        return (tmp_path / "new" / "report.html").read_text()

    return run


@pytest.fixture
def calibrate(demur, tiny_bundle, colours, tmp_path):
    out = tmp_path / "site"
    return lambda *more: demur(
        "calibrate", tiny_bundle, colours, "--part=test", "--out", out, *more
    )


def test_pictures_and_file_names_stay_out_unless_asked_for(report, tiny_bundle, colours):
    private = report(tiny_bundle, colours)
    errors = int(re.search(r"accepted and misclassified: (\d+)", private)[1])
    assert "<img" not in private
    assert "test/" not in private
    pictured = report(tiny_bundle, colours, "--thumbnails")
    assert pictured.count("<img") == pictured.count(">test/") == errors > 0


def test_the_claim_is_for_the_risk_that_was_evaluated(report, tiny_bundle, colours):
    assert "at most 10% are misclassified" in report(tiny_bundle, colours, "--risk", 0.2)


def test_seen_images_are_no_ground_to_sign(report, tiny_bundle, tmp_path):
    tuned_on = tiny.write_class_folders(tmp_path / "seen", 300, seed=1)
    page = report(tiny_bundle, tuned_on, "--allow-seen")
    assert "tuned on 300 of the images" in page
    assert "<h2>Do not sign.</h2>" in page


def test_calibration_images_do_not_confirm_their_own_certificate(report, tiny_bundle, tmp_path):
    page = report(tiny_bundle, tiny.write_class_folders(tmp_path / "own", 900, seed=2))
    assert "certified on 900 of these 900 images" in page
    assert re.search(r"Do not sign yet. Evaluate about \d+ new images", page)


def test_wrong_labels_contradict_the_claim(report, tiny_bundle, tmp_path):
    swapped = tiny.write_class_folders(tmp_path / "x", 30, seed=9, classes=tiny.CLASSES[::-1])
    assert "disproves the claim" in report(tiny_bundle, swapped)


def test_a_bare_uncertified_model_and_one_image_still_make_a_report(report, tmp_path):
    bare = variant(methods=["sync"], policy=Policy(), calibration=12, provenance={"wrapped": True})
    write_bundle(bare, tmp_path / "bare")
    one = tiny.write_class_folders(tmp_path / "one", 1, seed=9)
    page = report(tmp_path / "bare", one, "--ood", f"same={one}", "--prevalence", "red=1")
    assert "1%, is not certified" in page
    assert "<h2>Do not sign.</h2>" in page
    front = page.partition("</footer>")[0]
    assert NEW_DATA in front
    assert "no out-of-distribution gate" in front
    assert not re.search(r"\b(nan|None)\b", page)


@pytest.mark.parametrize(
    ("splits", "warned"),
    [
        ({"plugin": 120, "tune": 120, "calibration": 360}, True),
        ({"train": 900, "plugin": 120, "tune": 120, "calibration": 360}, False),
    ],
    ids=["as the first release wrapped", "as it trained"],
)
def test_an_older_wrapped_bundle_is_known_by_its_splits(report, colours, tmp_path, splits, warned):
    old = json.loads((Path(__file__).parents[1] / "fixtures/bundle-v1/bundle.json").read_text())
    provenance = migrated(old | {"provenance": {"splits": splits}})["provenance"]
    write_bundle(variant(provenance=provenance), tmp_path / "old")
    assert (NEW_DATA in report(tmp_path / "old", colours).partition("</footer>")[0]) == warned


@pytest.mark.slow
def test_serving_loads_no_template_engine():
    modules = "demur.cli, demur.cli.serve, demur.server.app"
    check = (
        f"import sys, {modules}; demur.cli._build_app('serve'); sys.exit('jinja2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("flags", [["--report", "labels.csv"], ["--thumbnails"]])
def test_a_wrong_call_is_refused_before_any_image_is_read(demur, tiny_bundle, flags):
    run = demur("evaluate", tiny_bundle, "no-such-data", *flags)
    assert (run.code, ".html" in run.err) == (2, True)


def test_figures_are_still_printed_if_the_report_cannot_be_written(demur, tiny_bundle, colours):
    run = demur("evaluate", tiny_bundle, colours, "--report", colours / "report.html")
    assert (run.code, "Accuracy" in run.out, "Cannot write the report" in run.err) == (
        1,
        True,
        True,
    )


def test_a_report_that_cannot_be_written_whole_leaves_the_old_one(tiny_bundle, colours, tmp_path):
    resource = pytest.importorskip("resource")
    (file := tmp_path / "report.html").write_text("signed")
    done = subprocess.run(
        [sys.executable, "-Bm", "demur.cli", "evaluate", tiny_bundle, colours, "--report", file],
        capture_output=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
    )
    assert b"Cannot write the report" in done.stderr
    assert (file.read_text(), [*tmp_path.iterdir()]) == ("signed", [file])


def test_a_calibration_report_counts_what_the_certificate_counted(demur, tiny_bundle, tmp_path):
    files = sorted(tiny.write_class_folders(tmp_path, 400, seed=7).glob("*/*.png"))
    rows = [f"{f.parent.name}/{f.name},{f.parent.name},g{i // 2}" for i, f in enumerate(files)]
    (tmp_path / "table.csv").write_text("\n".join(["path,label,group", *rows]))
    flags = "--risk", 0.1, "--critical", "", "--seed", 3, "--out", tmp_path / "site"
    assert demur("calibrate", tiny_bundle, tmp_path / "table.csv", *flags).code == 0

    page = (tmp_path / "site.report.html").read_text()
    bundle = read_bundle(tmp_path / "site")
    certificate = certificates(bundle.manifest.graphs["float32"].calibration)[-1]
    assert "certified on 200 of these 200 images" in page
    assert f"{certificate.errors}/{certificate.accepted} = " in page
    assert bundle.version("float32") in page
    assert "confirmed" not in page.lower()


def test_a_bundle_that_is_not_certified_has_a_report_too(calibrate, tmp_path):
    assert calibrate("--risk", 0.001).code == 3
    assert "0.1% is not certified." in (tmp_path / "site.report.html").read_text()


def test_a_failed_report_keeps_the_bundle_and_drops_the_old_report(
    calibrate, tmp_path, monkeypatch
):
    (tmp_path / "site.report.html").write_text("about an earlier bundle")
    monkeypatch.setattr(publishing, "write_report", lambda *_: 1 / 0)
    run = calibrate("--risk", 0.1)
    assert (run.code, "has no report" in run.err) == (0, True)
    assert read_bundle(tmp_path / "site").manifest.policy.risk == 0.1
    assert not (tmp_path / "site.report.html").exists()
