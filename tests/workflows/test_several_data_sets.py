"""A first data set and a review export, with no file edited in between."""

import csv
from collections import Counter

import pytest

import demur
import demur_training
from demur.bundle.store import read_bundle
from demur.datasets.exports import AUDIT_PREFIX, SELECTED_PREFIX
from support import tiny

QUICK = {"size": 16, "epochs": 1, "methods": ["softmax", "mahalanobis"], "device": "cpu"}
COLUMNS = {"path_column": "scan", "label_column": "dx", "group_column": "lesion_id"}


def write_export(folder, prefix, count, *, seed, group="g"):
    """A tenth is labelled other, and some cases name no site."""
    lines = ["path,label,source,audit,case,request_id,group"]
    for n, (image, index) in enumerate(zip(*tiny.draw(count, seed=seed), strict=True)):
        label, case = tiny.CLASSES[index] if n % 10 else "other", f"{seed}{n:031x}"
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / (path := f"./{label}/{prefix}{case}.png")).write_bytes(tiny.encode(image))
        lines.append(f"{path},{label},{'north' * bool(n % 7)},False,{case},r,{group}{n}")
    (folder / "labels.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    files = sorted(tiny.write_class_folders(root / "store", 300, seed=3).glob("*/*"))
    rows = [f"{f.stem};{f.parent.name};L{n // 2};north" for n, f in enumerate(files)]
    (root / "t.csv").write_text("\n".join(["Scan;dx;lesion_id;Clinic", *rows]))
    return root / "t.csv", COLUMNS | {"images": root / "store"}


def test_exports_go_into_train_calibrate_and_evaluate(first, tmp_path):
    table, options = first
    referred = write_export(tmp_path / "rest", SELECTED_PREFIX, 60, seed=4)
    audit = write_export(tmp_path / "audit", AUDIT_PREFIX, 150, seed=5, group="h")
    data, out = [table, referred, audit / "labels.csv"], tmp_path / "m"
    result = demur_training.train(data, out=out, strata="clinic", risk=0.3, **options, **QUICK)
    with (tmp_path / "m.splits.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert Counter(row["split"] for row in rows if SELECTED_PREFIX in row["path"]) == {"train": 54}
    assert {row["split"] for row in rows if row["label"] == "other"} == {"calibration"}
    assert {row["group"][0] for row in rows} == {"L", "g", "h"}
    manifest = read_bundle(out).manifest
    assert (manifest.classes, manifest.policy.sites) == (("blue", "green", "red"), ("north",))
    assert sum(manifest.provenance["left_out"].values()) + sum(result.splits.values()) == 510

    later = write_export(tmp_path / "later", AUDIT_PREFIX, 150, seed=6, group="i")
    assert demur.evaluate(out, later).unit == "group"
    assert demur.calibrate(out, later, out=tmp_path / "new", **options).splits == {
        "calibration": 150
    }
    with pytest.raises(demur.DatasetError, match="no random sample"):
        demur.calibrate(out, referred, out=tmp_path / "biased")


def test_referred_cases_leave_the_other_splits_as_they_were(tmp_path):
    audit = write_export(tmp_path / "audit", AUDIT_PREFIX, 200, seed=5)
    referred = write_export(tmp_path / "rest", SELECTED_PREFIX, 100, seed=4)  # the same groups
    alone, both = (
        demur_training.train(data, out=tmp_path / "m", dry_run=True).splits
        for data in (audit, [audit, referred])
    )
    assert alone["train"] < both["train"] < alone["train"] + 90
    assert alone | {"train": 0} == both | {"train": 0}
    with pytest.raises(demur.DatasetError, match="all referred cases"):
        demur_training.train(referred, out=tmp_path / "m")


def test_folders_go_beside_a_table_and_slips_are_named(first, tmp_path):
    table, options = first
    more = tiny.write_class_folders(tmp_path / "more", 30, seed=8)
    dry = {"out": tmp_path / "m", "dry_run": True, **options}
    result = demur_training.train([more, table], strata="clinic", **dry)
    assert sum(result.splits.values()) == 330
    with pytest.raises(demur.UsageError, match="none of the data sets has it"):
        demur_training.train([more, table], **dry | {"group_column": "eye", "independent": True})
    (more / "red").rename(more / "Red")
    with pytest.raises(demur.DatasetError, match="'Red', 'red' may be one or several"):
        demur_training.train([more, table], **dry)
