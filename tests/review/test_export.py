"""`demur review export`, and what the other commands make of its output."""

import csv
import io
import shutil
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import ExifTags, Image

from demur.bundle.store import write_bundle
from demur.datasets import read_dataset
from demur.images import read_pixels
from support import pictures, tiny
from support.bundles import variant
from support.review import Store, fresh


@pytest.fixture
def export(demur, tmp_path):
    return lambda store, *flags: demur("review", "export", store, "--out", tmp_path / "out", *flags)


def pixels(file):
    return read_pixels(file, tiny.PREPROCESSING).tobytes()


def contents(data):
    return {example.image.read_bytes(): example.label for example in read_dataset(data)}


def test_each_file_comes_out_with_its_pixels_under_its_last_label(
    store, location, export, tmp_path
):
    files = [fresh(tiny.AMBIGUOUS), tiny.encode(tiny.RED, "TIFF"), tiny.encode(tiny.BLUE, "JPEG")]
    ids = [store.add(file, source="=lab")[0] for file in files]
    store.add()
    store.label(ids, "red")
    store.labelling.label(ids[2], "other", reviewer="Bo")
    assert "Wrote 3 images" in export(location).out
    table = tmp_path / "out/labels.csv"
    found = {label: pixels(file) for file, label in contents(table).items()}
    assert found == {"red": pixels(files[1]), "other": pixels(files[2])}
    assert contents(table.parent) == contents(table)
    assert {oct(file.stat().st_mode)[-1] for file in table.parent.rglob("*")} == {"0"}
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert [(row["reviewer"], row["source"]) for row in rows][1:] == [
        ("Ada", "'=lab"),
        ("Bo", "'=lab"),
    ]
    assert "not an empty folder" in export(location).err


def test_a_frame_and_a_bgr_array_come_out_as_the_model_saw_them(sqlite, export, tmp_path):
    np.save(array := io.BytesIO(), tiny.RED[..., ::-1])
    stack = tiny.encode(tiny.RED, "TIFF", save_all=True, append_images=[Image.fromarray(tiny.BLUE)])
    sqlite.label(sqlite.add(array.getvalue(), channels="bgr"), "red")
    sqlite.label(sqlite.add(stack, frame=1), "blue")
    assert export(tmp_path / "cases.db").code == 0
    found = {label: file for file, label in contents(tmp_path / "out").items()}
    for label, pixels in (("red", tiny.RED), ("blue", tiny.BLUE)):
        assert np.array_equal(read_pixels(found[label], tiny.PREPROCESSING), pixels)


def exported(tmp_path, column="case"):
    lines = (tmp_path / "out/labels.csv").read_text("utf-8-sig").splitlines()
    return [row[column] for row in csv.DictReader(lines)]


def test_the_audit_sample_ends_at_a_case_that_was_skipped(sqlite, export, tmp_path):
    ids = sqlite.add(tiny.RED, 7, audit=True)
    for _ in range(6):
        sqlite.labelling.lease()
    sqlite.label([*sqlite.add(), *ids[1:3], *ids[4:]], "red")
    assert "No audit case" in export(tmp_path / "cases.db", "--audit-only").err
    sqlite.label(ids[:1], "red")
    assert ids[3] in export(tmp_path / "cases.db", "--audit-only").err
    assert exported(tmp_path) == ids[:3]


def test_labelled_cases_whose_images_made_room_are_counted_aloud(export, tiny_bundle, tmp_path):
    room = 3 * len(fresh(tiny.AMBIGUOUS))
    with Store(tmp_path / "cases.db", tiny_bundle, max_bytes=room) as store:
        store.label(store.add(count=2), "red")
        store.label(later := store.add(count=3), "red")
    warning = export(tmp_path / "cases.db").err
    assert ("Left out 2 labelled" in warning, "--max-review-bytes" in warning) == (True, True)
    assert exported(tmp_path) == later


def test_a_time_parts_the_groups_to_train_on_from_those_to_certify_on(
    store, location, export, tmp_path, let_days_pass
):
    for patients in (range(2), range(1, 6)):  # One of them comes back.
        for group in patients:
            store.label(store.add(count=3, audit=True, group=f"patient {group}"), "red")
        let_days_pass(2)
    time = f"{datetime.now(UTC) + timedelta(1):%Y-%m-%dT%H:%M:%S}"
    groups = []
    for part in (("--audit-only", "--since"), ("--before",)):
        assert export(location, *part, time).code == 0
        groups.append(Counter(exported(tmp_path, "group")))
        shutil.rmtree(tmp_path / "out")
    assert [sorted(each.values()) for each in groups] == [[1] * 4, [3, 6]]
    assert not groups[0] & groups[1]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "DICOM"])
def test_a_files_tags_stay_behind_and_its_picture_stays_upright(sqlite, export, tmp_path, format):
    picture = tiny.draw(1, seed=0)[0][0]
    if format == "DICOM":
        file = pictures.dicom(picture, "RGB", PatientName="Novak^Jan")
    else:
        (exif := Image.Exif()).update({ExifTags.Base.Artist: "Novak", ExifTags.Base.Orientation: 6})
        file = tiny.encode(picture, format, exif=exif, comment="Novak") + b"Novak"
    sqlite.label(sqlite.add(file), "red")
    assert export(tmp_path / "cases.db").code == 0
    (written,) = contents(tmp_path / "out")
    assert (b"Novak" in file, b"Novak" in written, pixels(written)) == (True, False, pixels(file))


def test_versions_with_other_classes_are_never_mixed(sqlite, export, tmp_path):
    write_bundle(variant(classes=("rust", "moss", "blue")), tmp_path / "tiny")
    sqlite.label(old := sqlite.add(), "other")
    with Store(tmp_path / "cases.db", tmp_path / "tiny") as renamed:
        renamed.label(new := renamed.add(), "moss")
    assert "--version" in export(tmp_path / "cases.db").err
    assert exported(tmp_path) == new
    shutil.rmtree(tmp_path / "out")
    assert export(tmp_path / "cases.db", "--version", sqlite.model.info.version).code == 0
    assert exported(tmp_path) == old


def test_an_export_that_is_stopped_leaves_nothing_behind(sqlite, tmp_path):
    sqlite.label(sqlite.add(count=3), "red")
    script = (
        "import os, signal, demur.cli, demur.review.export as export\n"
        "export._record = lambda *_: os.kill(os.getpid(), signal.SIGTERM)\n"
        "demur.cli.main()"
    )
    command = [sys.executable, "-c", script, "review", "export", "cases.db", "--out", "out"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGTERM
    assert not (tmp_path / "out").exists()


def test_calibrate_takes_the_audit_sample_as_advised(sqlite, export, demur, tiny_bundle, tmp_path):
    sqlite.label(sqlite.add(fresh(tiny.RED), audit=True), "red")
    advice = export(tmp_path / "cases.db", "--audit-only").out
    data = advice.partition("calibrate takes ")[2].strip().removesuffix(".")
    run = demur("calibrate", tiny_bundle, data, "--out", tmp_path / "new")
    assert (run.code, "is not read" in run.err) == (3, False)


def test_calibrate_refuses_referrals_wherever_they_are_copied(
    sqlite, export, demur, tiny_bundle, tmp_path
):
    sqlite.label(sqlite.add(count=3), "red")
    export(tmp_path / "cases.db")
    mixed = tiny.write_class_folders(tmp_path / "mixed", 30, seed=7)
    shutil.copytree(tmp_path / "out/red", mixed / "red", dirs_exist_ok=True)
    for data in (tmp_path / "out", tmp_path / "out/labels.csv", mixed):
        run = demur("calibrate", tiny_bundle, data, "--out", tmp_path / "new")
        assert (run.code, "no random sample" in run.err, "--audit-only" in run.err) == (
            1,
            True,
            True,
        )
    assert "no random sample" in demur("evaluate", tiny_bundle, mixed).err


def test_a_class_that_is_no_folder_name_stays_in_the_table(export, tmp_path):
    classes = ("../up", ".hidden", "blue")
    write_bundle(variant(classes=classes), tmp_path / "odd")
    with Store(tmp_path / "cases.db", tmp_path / "odd") as store:
        for name, colour in zip(classes, (tiny.RED, tiny.GREEN, tiny.BLUE), strict=True):
            store.label(store.add(colour, call="unsure"), name)
    assert "labels.csv" in export(tmp_path / "cases.db").out
    assert sorted(contents(tmp_path / "out/labels.csv").values()) == sorted(classes)
    assert not (tmp_path / "up").exists()


def test_several_models_cases_are_never_mixed(sqlite, export, tiny_bundle, tmp_path):
    with Store(tmp_path / "cases.db", shutil.copytree(tiny_bundle, tmp_path / "second")) as second:
        second.label(second.add(), "blue")
    sqlite.label(sqlite.add(), "red")
    assert "'second', 'tiny'" in export(tmp_path / "cases.db").err
    assert export(tmp_path / "cases.db", "--model", "second").code == 0
    assert [*contents(tmp_path / "out").values()] == ["blue"]


def test_a_mistyped_store_is_not_created(export, tmp_path):
    run = export(tmp_path / "case.db")
    assert (run.code, "Check the path" in run.err, [*tmp_path.iterdir()]) == (1, True, [])
