"""Which images count as one unit, and which data is stopped until someone says."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from demur.claims.binomial import ONE_SAMPLE
from demur.datasets import Columns, Example, class_names, copies, read_dataset
from demur.datasets.loading import load_images
from demur.datasets.suspected_groups import check_names
from demur.policy.units import one_per_group
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from support.pictures import encode, noise

RULE = Preprocessing(size=16)


def load(examples):
    return load_images(examples, class_names(examples), RULE)


def write_dicom(path, seed, **tags):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2"
    data.set_pixel_data(noise(16, 16, 3, seed=seed), "RGB", 8)
    data.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)


def partition(data):
    numbers = {}
    return "".join(str(numbers.setdefault(unit, len(numbers))) for unit in data.units)


@pytest.mark.parametrize(
    ("patients", "studies", "groups", "expected"),
    [
        ("a a b b", "1 2 3 4", None, "0011"),
        ("a a a a", "1 2 3 4", None, "0000"),
        ("ANON anonymous - 000", "1 1 2 3", None, "0012"),
        ("a a b c", "1 2 3 4", "w x y y", "0011"),
        ("same same same same", "1 2 3 4", "w x y y", "0122"),
    ],
)
def test_dicom_files_are_grouped_by_what_they_state(tmp_path, patients, studies, groups, expected):
    for n, (patient, study) in enumerate(zip(patients.split(), studies.split(), strict=True)):
        write_dicom(tmp_path / f"x/{n}", n, PatientID=patient, StudyInstanceUID=f"1.{study}")
    if groups:
        rows = [f"x/{n},x,{group}" for n, group in enumerate(groups.split())]
        (tmp_path := tmp_path / "t.csv").write_text("\n".join(["path,label,group", *rows]))
    examples = read_dataset(tmp_path, columns=Columns(independent=True))
    assert partition(load(examples)) == expected


def test_roboflow_copies_are_one_group():
    names = ["a_jpg.rf.01.jpg", "a_jpg.rf.02.jpg", "b_jpg.rf.03.jpg"]
    examples = [Example(name, noise(16, 16, 3, seed=n), "x") for n, name in enumerate(names)]
    assert partition(load(examples)) == "001"


def turned(image, way):
    return np.rot90(image[::-1] if way > 3 else image, way)


@pytest.mark.parametrize("way", range(8))
def test_a_turned_and_re_encoded_copy_joins_its_original_alone(way):
    images = [np.array(Image.fromarray(noise(6, 6, 3, seed=n)).resize((64, 64))) for n in range(60)]
    images += [np.array(Image.open(io.BytesIO(encode(turned(images[7], way), "JPEG"))))]
    data = load([Example(f"{n:02}", image, "x") for n, image in enumerate(images)])
    assert data.groups == [*data.names[:-1], "07"]
    assert data.group_by_name() == {}  # A file's name is no patient's id.


def test_the_pairs_that_are_compared_grow_no_faster_than_the_images(monkeypatch):
    compared = []

    def counting(*arguments, real=copies._neighbours):
        compared.append(sum(map(len, found := [*real(*arguments)])))
        return found

    monkeypatch.setattr(copies, "_neighbours", counting)
    image, rng = noise(16, 16, 3) // 2, np.random.default_rng(0)
    for count in (100, 800):  # Every pair is a pair of copies.
        copies.copy_pairs(image + rng.integers(0, 2, (count, 16, 16, 3), np.uint8))
    assert 0 < compared[1] < 10 * compared[0]


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def named(pattern):
    return [
        f"{label}/" + pattern.format(c=c, label=label, g=c * 6 + g, i=i, n=g * 3 + i) + ".png"
        for c, label in enumerate(["cat", "dog"])
        for g in range(6)
        for i in range(3)
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "Patient{g}_slice{i}",
        "scan{n}-subject-{g}",
        "{g:05}_{i:05}",
        "IM-{g}-{i}",
        "x{g}/{i}",
        "{g} ({i})",
    ],
)
def test_names_that_suggest_groups_stop_the_job(tmp_path, pattern):
    with pytest.raises(DatasetError, match=r"--group-column.*--independent"):
        read_dataset(touch(tmp_path, named(pattern)))
    assert len(read_dataset(tmp_path, columns=Columns(independent=True))) == 36


@pytest.mark.parametrize(
    "pattern",
    [
        *("{n}", "{c}_{n}", "{n}_{c}", "{n}_{label}", "train_{c}_{n}", "BA_{n}", "patient{n}"),
        *("IMG_202401{g:02}_12000{i}", "2024-01-{g:02} 10.11.1{i}", "batch_{g}_{i}", "images/{n}"),
        "{g}_jpg.rf.{i}",
    ],
)
def test_names_that_only_count_images_do_not(tmp_path, pattern):
    assert len(read_dataset(touch(tmp_path, named(pattern)))) == 36


@pytest.mark.parametrize("pattern", ["{top}/{n}", "{top}/{label}/{n}"])
def test_a_table_may_draw_on_two_folders(pattern):
    names = {
        pattern.format(top=("old", "new")[n % 2], label="xyz"[n % 3], n=n): "xyz"[n % 3]
        for n in range(36)
    }
    examples = [Example(name, Path(name), label, None) for name, label in names.items()]
    assert check_names(examples) is None
    tops = [replace(each, name=f"{n % 4}x{each.name}") for n, each in enumerate(examples)]
    with pytest.raises(DatasetError, match="such groups"):
        check_names(tops)


@pytest.mark.parametrize(
    ("heading", "cells", "options", "stops"),
    [
        ("lesion_id", "1 2 2 3", {}, True),
        ("lesion_id", "1 2 2 3", {"other": ("lesion_id",)}, True),
        ("Subject", "1 1 1 1", {}, True),
        ("StudyUID", "1 2 2 3", {}, True),
        ("patient", "1 2 2 3", {"group": "n"}, True),
        ("lesion_id", "1 2 2 3", {"independent": True}, False),
        ("site_id", "1 2 2 3", {}, False),
        ("annotator_id", "1 2 2 3", {}, False),
        ("patient_age", "1 2 2 3", {}, False),
    ],
)
def test_a_column_that_suggests_groups_stops_the_job(tmp_path, heading, cells, options, stops):
    rows = [f"{n},{'xyyx'[n]},{cell},{n}" for n, cell in enumerate(cells.split())]
    table = touch(tmp_path, "0123") / "t.csv"
    table.write_text("\n".join([f"path,label,{heading},n", *rows]))
    if stops:
        with pytest.raises(DatasetError, match=f"--group-column {heading}.*--independent"):
            read_dataset(table, columns=Columns(**options))
    else:
        assert len(read_dataset(table, columns=Columns(**options))) == 4


def test_of_real_class_folders_only_frames_of_one_track_are_stopped(real_data):
    for name in ("blood/test", "signs/test"):
        assert {each.group for each in read_dataset(real_data / name)} == {None}
    with pytest.raises(DatasetError, match="one patient, slide or track"):
        read_dataset(real_data / "signs/train")


def passes(data, trials, risk):
    """For each trial, whether a model that always answers `right` would be certified."""
    counted = one_per_group(data.units, seed=0).astype(bool)
    wrong = np.array(data.classes)[data.labels] != "right"
    trial = np.array([int(name.split("/")[0]) for name in data.names])
    return [
        ONE_SAMPLE.passes(int(wrong[own].sum()), int(own.sum()), risk)
        for own in (counted & (trial == each) for each in range(trials))
    ]


def test_copies_do_not_certify_what_their_originals_cannot():
    """11% are wrong, so each certificate at 10% is a violation. A trial has 30 originals."""
    rng, examples = np.random.default_rng(0), []
    for n in range(100 * 30):
        image, label = noise(16, 16, 3, seed=n), "wrong" if rng.random() < 0.11 else "right"
        examples += [Example(f"{n // 30}/{n}-{w}", turned(image, w), label) for w in (0, 1, 2, 4)]
    data = load(examples)
    assert np.mean(passes(data, 100, 0.1)) <= 0.05
    assert np.mean(passes(replace(data, groups=None), 100, 0.1)) > 0.1


def test_disputed_images_count_against_a_certificate():
    """Two of three graders overrule the model on 16.5%, so 11% of labels do. A trial has 60."""
    rng, examples, agreed = np.random.default_rng(0), [], []
    for n in range(100 * 60):
        image, label = noise(16, 16, 3, seed=n), "wrong" if rng.random() < 0.165 else "right"
        examples += [Example(f"{n // 60}/{n}", image, each) for each in ("right", label, label)]
        agreed += [n] * (label == "right")
    data = load(examples)
    assert (len(data), data.labels.mean()) == (6000, pytest.approx(0.11, abs=0.01))
    assert np.mean(passes(data, 100, 0.1)) <= 0.05
    assert np.mean(passes(data.subset(np.array(agreed)), 100, 0.1)) == 1
    assert load(examples[:900][::-1]).labels.tolist() == data.labels[:300].tolist()[::-1]
