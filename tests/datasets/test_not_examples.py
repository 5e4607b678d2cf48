"""Folders that are no classes, and files that are no examples."""

import numpy as np
import pytest

from demur.datasets import Example, read_dataset
from demur.datasets.loading import load_images
from demur.datasets.unlabelled import refuse_doubtful
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from support.pictures import picture
from support.progress import Listener


def read(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    examples = read_dataset(root, progress=(listener := Listener()))
    return [each.name for each in examples], " ".join(listener.warnings)


@pytest.mark.parametrize(
    "tops",
    [
        "training_set test_set",
        "seg_train seg_test seg_pred",
        "TrainData ValData",
        "trainset testset",
        "train2017 val2017",
        "1-Training 2-Validation",
        "ISIC_2019_Training_Input ISIC_2019_Test_Input",
        "training_set",
    ],
)
def test_splits_under_any_name_are_refused(tmp_path, tops):
    with pytest.raises(DatasetError, match="look like splits"):
        read(tmp_path, *(f"{top}/cat/1.png" for top in tops.split()))


@pytest.mark.parametrize(
    "tops", ["images masks", "JPEGImages SegmentationClass", "img Ground-Truth"]
)
def test_images_beside_their_annotations_are_refused(tmp_path, tops):
    with pytest.raises(DatasetError, match="images and their annotations"):
        read(tmp_path, *(f"{top}/1.png" for top in tops.split()))


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        ("lernen/cat/1 lernen/dog/1 prüfen/cat/1 prüfen/dog/1", "splits or sites"),
        ("test_1/1 test_2/1", "'test_1', 'test_2' in"),
        ("fold0/1 fold1/1", "'fold0', 'fold1' in"),
        ("HAM_images_part_1/1 HAM_images_part_2/1", "splits, parts or annotations"),
        ("cat/1 dog/1 test/1", "'test' in"),
        ("cat/1 dog/1 masks/1", "'masks' in"),
        ("cat/1 dog/1 later/cat/1 later/dog/1", "'later' in"),
        ("cat/train/1 cat/test/1 dog/train/1 dog/test/1", "all of them are used"),
        ("cat/1 dog/1 labels.csv", "'labels.csv' is not read"),
    ],
)
def test_folders_that_may_be_no_classes_get_a_warning(tmp_path, names, warning):
    assert warning in read(tmp_path, *names.split())[1]


@pytest.mark.parametrize("folder", ["Unlabeled", "_unlabeled", "not labelled", "unsorted_images"])
def test_a_folder_of_unlabelled_images_is_left_out(tmp_path, folder):
    (tmp_path / folder).mkdir()
    assert read(tmp_path, "cat/1") == (["cat/1"], "")
    names, warning = read(tmp_path, f"{folder}/1", f"{folder}/2")
    assert (names, warning.startswith("Left out 2 images")) == (["cat/1"], True)


@pytest.mark.parametrize("name", ["-1", "-1.0", "nan", "N/A", "?", "no_label"])
def test_no_model_learns_a_label_that_may_mean_unsure(name):
    refuse_doubtful([name, "1"])
    refuse_doubtful(["-2", "-1", "0"])
    with pytest.raises(DatasetError, match="unsure or unlabelled"):
        refuse_doubtful([name, "0", "1"])


@pytest.mark.parametrize("names", ["images/1.jpg labels/1.txt", "JPEGImages/1 Annotations/1.xml"])
def test_a_detection_layout_is_refused_by_name(tmp_path, names):
    with pytest.raises(DatasetError, match="YOLO, Pascal VOC"):
        read(tmp_path, *names.split())


@pytest.mark.parametrize(
    "names",
    [
        "labeled/1 unlabeled/1",
        "freight_train/1 bullet_train/1 test_tube/1",
        "mask/1.jpg mask/1_mask.jpg no_mask/1.jpg no_mask/1_no_mask.jpg",
        "cat/1.jpg dog/1_mask.jpg",
        "cat/p1/1 cat/p2/1 dog/p3/1 dog/p4/1",
        "grade_1/1 grade_2/1",
        "chart/1 label/1 photo/1 text/1",
    ],
)
def test_classes_that_only_sound_like_those_pass_in_silence(tmp_path, names):
    assert read(tmp_path, *names.split()) == (sorted(names.split()), "")


@pytest.mark.parametrize(
    ("image", "annotations"),
    [
        ("a (1).png", ["a (1)_mask.png", "a (1)_mask_1.png"]),
        ("ISIC_01.jpg", ["ISIC_01_Segmentation.png", "ISIC_01_superpixels.png"]),
        ("images/1.png", ["masks/1.png", "GroundTruth/1.png", "thumbnails/1.jpg"]),
        ("img_7.tif", ["mask_7.tif", "img_7_cp_masks.png", "img_7_seg.npy", "img_7.gt.png"]),
        ("7_json/img.png", ["7_json/label.png", "7_json/label_viz.png"]),
    ],
)
def test_masks_beside_their_images_are_left_out_and_named(tmp_path, image, annotations):
    kept, warning = read(tmp_path, *(f"cat/{name}" for name in (image, *annotations)))
    assert kept == [f"cat/{image}"]
    assert all(name in warning for name in annotations)


@pytest.mark.parametrize(("photos", "is_named"), [(4, True), (0, False)])
def test_masks_under_any_name_are_known_by_their_looks(photos, is_named):
    images = [picture(seed=seed) for seed in range(photos)]
    for side, tone in ((30, 255), (40, 1)):
        images.append(np.pad(np.full((side, side), tone, np.uint8), 30))
    examples = [Example(f"n{row}", image, "x") for row, image in enumerate(images)]
    load_images(examples, ["x"], Preprocessing(size=56), listener := Listener())
    assert ["as masks are, unlike the rest: 'n4', 'n5'." in w for w in listener.warnings] == (
        [True] * is_named
    )
