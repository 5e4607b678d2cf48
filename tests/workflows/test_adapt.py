import csv
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest

import demur
from demur.bundle.store import read_bundle, write_bundle
from demur.certify import adaptation
from demur.datasets.decoding import digest_of
from demur.encoders import graphs
from demur.encoders.encoder import LAYER
from demur.encoders.stored import encoder_of
from demur.schema.manifest import Policy
from support import tiny, tracks
from support.new_sites import BLOOD, wrapped, write_site
from support.server import serve

# Each class now has the colour of the next, in a dimmer light.
SWAPPED = np.roll(tiny.CENTRES, 1, axis=0) - 30
WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, timm=None, demur_training=None); "
    "from demur.cli import main; main()"
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return wrapped(tmp_path_factory.mktemp("home"), critical=["blue"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site") / "site.npz", 600, seed=2, centres=SWAPPED)


@pytest.fixture(scope="module")
def adapted(home, site):
    return demur.adapt(home, site, out=site.with_name("adapted"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new"


def picture(colour):
    noise = np.random.default_rng(0).normal(0, 4, (tiny.SIZE, tiny.SIZE, 3))
    return (colour + noise).astype(np.uint8)


def splits_of(folder):
    with folder.with_name(f"{folder.name}.splits.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_wrapped_and_an_adapted_model_each_find_their_own_evidence(home, adapted):
    halves = np.hstack([picture(tiny.CENTRES[0])[:, :8], picture(tiny.CENTRES[1])[:, :8]])
    # The class `green` is the right half's colour at home, and the left half's at the new site.
    for folder, side in ((home, 1), (adapted.folder, 0)):
        maps = demur.load(folder).explain(halves, channels="rgb", class_name="green").maps
        assert np.reshape(maps.evidence, (24, 2, 12)).sum(axis=(0, 2)).argmax() == side
        assert np.shape(maps.unfamiliar) == (24, 24)


def test_the_new_model_keeps_the_policy_and_every_field(home, adapted):
    assert (adapted.certified, adapted.next_step) == (True, "serve")
    assert adapted.splits == {"fit": 300, "calibration": 300}
    assert adapted.report.is_file()
    assert read_bundle(adapted.folder).manifest.policy == read_bundle(home).manifest.policy
    with serve(adapted.folder) as server:
        red, blue, odd = (
            server.predict(tiny.encode(each), model="adapted").json()
            for each in (picture(SWAPPED[0]), picture(SWAPPED[2]), tiny.FOREIGN)
        )
    assert (red["label"], red["triage"]["call"]) == ("red", "clear")
    assert (blue["label"], blue["triage"]["call"]) == ("blue", "urgent")
    assert set(red["uncertainty"]["per_class"]) >= set(tiny.CLASSES)
    assert (red["ood"]["flag"], red["quality"]["flag"], odd["ood"]["flag"]) == (False, False, True)


def test_the_certificate_holds_on_new_images_of_the_site(adapted, tmp_path):
    more = write_site(tmp_path / "more.npz", 900, seed=3, centres=SWAPPED)
    found = demur.evaluate(adapted.folder, more, part="val")
    assert found.bounds["errors"].upper_bound < 0.05
    assert found.answered > 0.9


def test_old_and_new_are_compared_on_the_calibration_images(adapted):
    title, (header, rows), _ = adapted.summary[0]
    assert (title.split()[2], header) == ("300", ["", "Old", "New"])
    figures = {name: [each.partition("%")[0] for each in pair] for name, *pair in rows}
    for name in ("Accuracy", "AUROC for the critical classes"):
        old, new = map(float, figures[name])
        assert old < 50 < 95 < new


def test_what_either_model_was_fitted_on_is_refused(home, site, adapted, out):
    for job in (demur.adapt, demur.calibrate):
        with pytest.raises(demur.DatasetError, match="fitted or tuned on 120 of these 600"):
            job(adapted.folder, home.with_name("home.npz"), out=out)
    with pytest.raises(demur.DatasetError, match=r"300 of these.*the model that it came from"):
        demur.adapt(adapted.folder, site, out=out)


def test_an_adapted_model_adapts_again_to_other_classes(adapted, tmp_path, out):
    classes, centres = ("dark", "light"), [[70] * 3, [150] * 3]
    shades = write_site(tmp_path / "shades.npz", 200, seed=4, centres=centres, classes=classes)
    result = demur.adapt(adapted.folder, shades, out=out)
    model = demur.load(out)
    assert (result.certified, model.info.classes, model.info.critical) == (True, [*classes], [])
    assert model.predict(picture(centres[1]), channels="rgb").label == "light"
    assert result.summary[0].table.rows[0][:2] == ["Accuracy", "-"]
    before, after = (encoder_of(read_bundle(each)).layers for each in (adapted.folder, out))
    assert before == after


def test_a_critical_class_is_never_dropped_unasked(home, tmp_path, out):
    data = write_site(tmp_path / "two.npz", 200, seed=4, classes=tiny.CLASSES[:2])
    with pytest.raises(demur.UsageError, match=r"No image is labelled 'blue'.*--critical"):
        demur.adapt(home, data, out=out)
    result = demur.adapt(home, data, out=out, critical=[])
    assert any("the new model lacks that class" in each for each in result.warnings)


@pytest.mark.parametrize(
    ("count", "risk", "fit"), [(600, 0.05, 300), (600, 0.01, 270), (400, 0.01, 200)]
)
def test_half_is_fitted_on_unless_less_brings_the_risk_within_reach(count, risk, fit):
    data, policy = tiny.labelled(count, seed=5), Policy(risk=risk)
    assert adaptation.split(data, tiny.CLASSES, policy, fit_share=None, seed=0).sizes["fit"] == fit
    chosen = adaptation.split(data, tiny.CLASSES, policy, fit_share=0.7, seed=0)
    assert chosen.sizes["fit"] == round(0.7 * count)


def test_too_few_labels_end_the_job_at_once(home, tmp_path, out):
    result = demur.adapt(home, write_site(tmp_path / "few.npz", 45, seed=4), out=out)
    assert (result.certified, result.next_step, out.exists()) == (False, "label", False)
    with pytest.raises(demur.DatasetError, match="9 images are too few to split"):
        demur.adapt(home, write_site(tmp_path / "fewer.npz", 9, seed=4), out=out)


def test_groups_strata_series_and_other_combine(home, tmp_path, out):
    listed = tracks.examples(500, seed=5, frames=2)
    listed = [
        replace(e, label="other") if row // 2 % 50 == 49 else e for row, e in enumerate(listed)
    ]
    table = tracks.write_table(tmp_path / "tracks", listed)
    lax = {"risk": 0.2, "critical_risk": 0.3, "false_alarm_risk": 0.3}
    assert demur.adapt(home, table, out=out, strata="site", series=2, **lax).certified
    assert (
        max(Counter(g for g, _ in {(r["group"], r["split"]) for r in splits_of(out)}).values()) == 1
    )
    model = demur.load(out)
    assert (model.info.classes, model.info.class_counts["other"]) == ([*tiny.CLASSES], 5)
    series = model.series(source=tracks.SITES[0])
    verdict = series.add(picture(tiny.CENTRES[2]), channels="rgb")
    assert (verdict.label, verdict.triage.call) == ("blue", "urgent")

    # A model for series keeps the gates that the held-out scores placed.
    fresh = tracks.examples(300, seed=6, frames=2)
    answers = model.predict_many([each.image for each in fresh], channels="rgb")
    assert np.mean([each.ood.flag or each.quality.flag for each in answers]) < 0.06
    assert demur.evaluate(out, tracks.write_table(tmp_path / "fresh", fresh)).series.answered > 0.5
    same_patients = [replace(a, group=b.group) for a, b in zip(fresh, listed, strict=False)]
    with pytest.raises(demur.DatasetError, match="or on others of their groups"):
        demur.adapt(out, tracks.write_table(tmp_path / "again", same_patients), out=tmp_path / "x")


@pytest.mark.parametrize("saved", [{"opset": 7, "batch": 1}, {"depth": "shallow"}], ids=str)
def test_unusual_wrapped_models_adapt(saved, site, tmp_path, out):
    result = demur.adapt(wrapped(tmp_path, saved=saved), site, out=out)
    assert result.certified
    assert any("no quality gate" in each for each in result.warnings) == ("depth" in saved)
    assert any("new to the wrapped model" in each for each in result.warnings)


def test_the_one_layer_of_an_earlier_releases_wrapped_model_is_found(tmp_path):
    bundle = read_bundle(wrapped(tmp_path, saved={"depth": "shallow"}))
    model = onnx.load_from_string(bundle.files["model.onnx"])
    for names in (each for node in model.graph.node for each in (node.input, node.output)):
        names[:] = [name.replace(f"{LAYER}0", "tap/features") for name in names]
    older = replace(bundle, files={"model.onnx": model.SerializeToString()})
    assert encoder_of(older).layers == [f"{LAYER}0"]


def test_a_model_without_an_encoder_is_refused_by_name(site, tmp_path, out):
    with pytest.raises(demur.ModelError, match=r"has no encoder.*--features"):
        demur.adapt(wrapped(tmp_path, saved={"depth": "none"}), site, out=out)
    with pytest.raises(demur.UsageError, match="needs a model that classifies"):
        demur.adapt("blood-x4", site, out=out)


def test_the_encoder_reads_each_image_once_in_each_precision(tmp_path, out, monkeypatch):
    reads, run = Counter(), graphs.Session.run
    start = graphs.Session.__init__

    def started(self, model, shortcut=None):
        start(self, model, shortcut)
        self.encodes = any("Conv" in node.op_type for node in model.graph.node)

    def counted(self, pixels):
        reads.update(map(digest_of, np.ascontiguousarray(pixels)) if self.encodes else ())
        return run(self, pixels)

    monkeypatch.setattr(graphs.Session, "__init__", started)
    monkeypatch.setattr(graphs.Session, "run", counted)
    demur.adapt(BLOOD, write_site(tmp_path / "site.npz", 90, seed=4), out=out, risk=0.2)
    assert len(reads) > 90
    assert max(reads.values()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("model", ["blood", "fashion"])  # formats 2 and 1, each with int8
def test_a_shipped_model_learns_other_classes_without_torch(model, real_data, tmp_path, out):
    data = tmp_path / "signs.csv"
    folders = sorted((real_data / "signs" / "test").iterdir())[:4]
    # The split follows the names, so they must not hold the temporary folder's.
    files = [file for folder in folders for file in sorted(folder.iterdir())[:75]]
    rows = [f"{file.parent.name}/{file.name},{file.parent.name}" for file in files]
    data.write_text("\n".join(["path,label", *rows]))
    command = ["adapt", model, data, "--out", out, "--risk", "0.45", "--independent"]
    command += ["--images", real_data / "signs" / "test"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *command], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The old model does not know these classes" in done.stdout
    assert demur.load(out).info.classes == [folder.name for folder in folders]


def test_an_adapted_model_is_calibrated_again_like_any_other(adapted, tmp_path, out):
    more = write_site(tmp_path / "more.npz", 450, seed=3, centres=SWAPPED)
    grades = {"grades": tiny.CLASSES, "within": 1}
    assert demur.calibrate(adapted.folder, more, out=out, retune=True, **grades).certified
    # Its encoder was wrapped, but the guess is no longer someone else's.
    assert "median" in read_bundle(out).manifest.graphs["float32"].tuning.contest["guess"]


def test_a_mark_for_no_label_does_not_become_a_class(home, tmp_path, out):
    listed = tracks.examples(30, seed=5, frames=1)
    table = tracks.write_table(tmp_path, [*listed[1:], replace(listed[0], label="nan")])
    with pytest.raises(demur.DatasetError, match=r"'nan' often means unsure.* a class\.$"):
        demur.adapt(home, table, out=out)


def test_referred_cases_only_fit_and_any_that_cannot_are_counted(home, tmp_path, out):
    listed = tracks.examples(200, seed=5, frames=2)
    referred = [replace(e, name=f"reviewed-{n:032x}.png") for n, e in enumerate(listed[1::2])]
    with pytest.raises(demur.DatasetError, match="no random sample"):
        demur.adapt(home, tracks.write_table(tmp_path / "alone", referred), out=out)

    table = tracks.write_table(tmp_path / "both", listed[::2] + referred)
    result = demur.adapt(home, table, out=out, risk=0.2, critical=[])
    bundle, calibrated = read_bundle(out), result.splits["calibration"]
    assert result.splits["fit"] == 2 * (200 - calibrated)
    assert len(bundle.scores("float32", "tune").labels) == 200 - calibrated
    assert [*bundle.manifest.provenance["left_out"].values()] == [calibrated]


def test_an_adapted_model_still_names_the_backbone_that_it_keeps(home, site, tmp_path, out):
    old = read_bundle(home)
    training = {"backbone": "dinov2-small", "epochs": 2, "depth": 4, "pooling": "whole"}
    provenance = old.manifest.provenance | {"training": training}
    named = replace(old, manifest=old.manifest.model_copy(update={"provenance": provenance}))
    write_bundle(named, tmp_path / "named")
    demur.adapt(tmp_path / "named", site, out=out)
    card = (out / "card.md").read_text(encoding="utf-8")
    assert "| backbone | dinov2-small |\n| depth | 4 |\n| pooling | whole |" in card
    assert "epochs" not in card
