"""A wrapped model is fed what its own tool would feed it."""

import hashlib
import io
import json

import numpy as np
import pytest
import timm
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from torchvision import transforms

from demur import ModelError, UsageError, load, wrap
from demur.images import open_image, read_pixels
from demur.images.resize import covered_box
from demur.schema.manifest import Preprocessing, Scaling
from demur.workflows.model_input import describe
from demur.workflows.options import ForeignModelOptions
from demur.wrapping.onnx_file import supply_onnx
from demur.wrapping.stated_input import StatedInput, from_timm, from_transformers, input_beside
from demur_training.wrapping.torch_module import supply_module
from support import tiny
from support.foreign_models import save_model
from support.pictures import distance, encode, noise, picture
from support.progress import Listener

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHAPES = [(75, 101), (103, 64), (20, 33), (64, 64)]
CROPPING = {"size": {"shortest_edge": 32}, "crop_size": 16, "do_center_crop": True}


def described(stated, size=None, progress=None, **flags):
    options = dict.fromkeys(ForeignModelOptions.__annotations__) | flags
    return describe(stated, size, options, classes="ab", progress=progress or Listener())


def assert_feeds(declared, tool, *, levels=0.01):
    form = declared.form
    for shape in SHAPES:
        pixels = noise(*shape, 3)
        ours = read_pixels(encode(pixels), declared.preprocessing) @ form.mixing
        theirs = np.asarray(tool(Image.fromarray(pixels))).transpose(1, 2, 0)
        np.testing.assert_allclose(ours, (theirs * form.std + form.mean) * 255, atol=levels)


def cropping(side, edge, interpolation="bicubic"):
    scaling = Scaling(height=edge, width=edge, interpolation=interpolation)
    return Preprocessing(size=side, fit="crop", scaling=scaling)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop_pct": 1.0, "interpolation": "bilinear"},
        {"crop_pct": 0.9, "crop_mode": "squash", "interpolation": "nearest"},
        {"input_size": (3, 24, 40), "interpolation": "lanczos", "mean": (0.1, 0.2, 0.3)},
    ],
    ids=str,
)
def test_timm_s_transform_is_followed_exactly(changes):
    config = timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict() | {"input_size": (3, 32, 32)}
    tool = timm.data.create_transform(**timm.data.resolve_data_config(config | changes))
    assert_feeds(described(from_timm(config | changes, "timm")), tool)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *[(kind, {}) for kind in ("Beit", "Bit", "CLIP", "ConvNext", "DeiT", "EfficientNet")],
        *[(kind, {}) for kind in ("Levit", "MobileNetV2", "PoolFormer", "Siglip", "ViT")],
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.9}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": [124, 116, 104], "image_std": [58, 57, 57]}),
    ],
    ids=str,
)
def test_a_transformers_processor_is_followed_exactly(tmp_path, kind, changes):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**changes)
    processor.save_pretrained(tmp_path)
    declared = described(input_beside(tmp_path / "model.onnx"))
    assert_feeds(declared, lambda image: processor(image)["pixel_values"][0])


@pytest.mark.parametrize(
    ("kind", "fit", "edge"), [("ConvNext", "crop", 256), ("ViT", "resize", 224)]
)
def test_an_old_processor_s_one_number_means_what_it_did(kind, fit, edge):
    config = {"feature_extractor_type": f"{kind}FeatureExtractor", "size": 224, "resample": 3}
    stated = from_transformers(config, "file")
    assert (stated.size, stated.fit, stated.resize) == ((224, 224), fit, (edge, edge))


@pytest.mark.parametrize("resize", [37, (37, 44)])
def test_the_flags_are_torchvision_s_resize_and_centre_crop(resize):
    steps = [transforms.Resize(resize), transforms.CenterCrop(32), transforms.ToTensor()]
    assert_feeds(described(StatedInput(), (32, 32), resize=resize), transforms.Compose(steps))


def test_a_flag_wins_but_never_silently():
    stated, listener = from_transformers(CROPPING | {"resample": 3}, "the file"), Listener()
    declared = described(stated, (32, 32), listener, fit="crop", mean=[0, 0, 0])
    assert (declared.scaling.height, declared.scaling.interpolation) == (64, "bicubic")
    assert listener.warnings == ["--size is followed, but the file states (16, 16)."]
    assert described(stated, fit="resize").scaling.height == 16


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"do_pad": True}, UsageError, "do_pad, which demur cannot follow"),
        ({"do_center_crop": False}, UsageError, "varying shape"),
        ({"crop_size": 48}, UsageError, "does not pad"),
        ({"size": {"shortest_edge": 10**6}}, UsageError, "no usable size"),
        ({"crop_size": 0}, UsageError, "no usable size"),
        ({"resample": 9}, ModelError, "9 is no interpolation"),
        ({"image_mean": [None, 0, 0], "image_std": 1}, ModelError, "not all numbers"),
        ({"do_normalize": True}, ModelError, "image_mean"),
        ({"size": "big"}, ModelError, "missing or wrong"),
    ],
    ids=str,
)
def test_what_cannot_be_followed_is_refused_by_name(changes, error, words):
    with pytest.raises(error, match=words):
        described(from_transformers(CROPPING | changes, "the file"))


def test_onnx_metadata_is_followed(tmp_path):
    metadata = {"author": "Ultralytics", "task": "classify", "imgsz": "[16, 16]"}
    metadata |= {"Image.NominalPixelRange": "Normalized_1_1", "license": "AGPL-3.0"}
    supplied = supply_onnx(save_model(tmp_path / "m.onnx", metadata=metadata))
    steps = [transforms.Resize(16), transforms.CenterCrop(16), transforms.ToTensor()]
    assert_feeds(
        described(supplied.input), transforms.Compose([*steps, transforms.Normalize(0.5, 0.5)])
    )
    assert supplied.origin["licence"] == "AGPL-3.0"


def test_a_timm_module_states_its_input_unless_it_was_trained_at_another_size():
    module = timm.create_model("test_resnet")
    tool = timm.data.create_transform(**timm.data.resolve_data_config(model=module))
    assert_feeds(described(supply_module(module).input), tool)
    assert supply_module(module, size=(32, 32)).input.mean is None


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize(
    ("shape", "reduced"), [((64, 64), 0), ((101, 131), 0), ((803, 1201), 0), ((800, 1208), 1)]
)
def test_a_jpeg_is_cut_where_the_tool_cuts_it(orientation, shape, reduced):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(picture(*shape) // 2 + noise(*shape, 3) // 4, "JPEG", exif=exif)
    tool = transforms.Compose([transforms.Resize(37, Image.BICUBIC), transforms.CenterCrop(32)])
    theirs = np.asarray(tool(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))
    assert distance(read_pixels(data, cropping(32, 37)), theirs) <= 0.7 * reduced
    peaks = [open_image(data).peak_bytes(cropping(32, 37, each)) for each in ("box", "nearest")]
    assert (peaks[0] < peaks[1]) == reduced


def test_a_thin_strip_is_not_enlarged_whole():
    strip = np.zeros((2, 60_000), np.uint8)
    strip[:, 29_990:30_010] = 200
    assert (
        read_pixels(encode(strip), cropping(896, 1024)) == 200
    ).all()  # Whole, it would be 31 GB.


@given(
    st.integers(40, 250), st.integers(40, 250), st.sampled_from(["crop", "resize"]), st.booleans()
)
def test_the_covered_box_is_what_the_input_shows(width, height, fit, is_scaled):
    scaling = Scaling(height=50, width=70, interpolation="bilinear") if is_scaled else None
    rule = Preprocessing(size=32, width=48, fit=fit, scaling=scaling)
    y, x = np.mgrid[:height, :width].astype(np.uint8)
    seen = read_pixels(np.dstack([x, y, y]), rule, channels="rgb")
    left, top, right, bottom = covered_box(width, height, rule)
    across = width * (left + (right - left) * (np.arange(48) + 0.5) / 48) - 0.5
    down = height * (top + (bottom - top) * (np.arange(32) + 0.5) / 32) - 0.5
    np.testing.assert_allclose(seen[0, :, 0], across, atol=1.5)
    np.testing.assert_allclose(seen[:, 0, 1], down, atol=1.5)


def test_a_folder_s_crop_and_origin_reach_the_bundle_and_outlive_calibration(
    tmp_path, held_back, demur
):
    folder = tmp_path / f"models--someone--colours/snapshots/{'a' * 40}"
    (folder / "onnx").mkdir(parents=True)
    save_model(folder / "onnx/model.onnx", depth="shallow", mean=0.5, std=0.25)
    stated = CROPPING | {"image_mean": [0.5] * 3, "image_std": 0.25}
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    (folder / "README.md").write_bytes(b"---\r\ntags: [a]\r\nlicense: cc-by-nc-4.0\r\n---\r\n")
    result = wrap(folder, held_back, out=tmp_path / "first", classes=tiny.CLASSES, risk=0.1)
    assert any("may forbid commercial use" in each for each in result.warnings)
    fresh = tiny.write_class_folders(tmp_path / "fresh", 150, seed=13)
    assert demur("calibrate", tmp_path / "first", fresh, "--out", tmp_path / "second").code == 0

    framed = np.pad(tiny.RED, [(12, 12), (20, 20), (0, 0)])
    framed[:6] = framed[-6:] = framed[:, :12] = framed[:, -12:] = (0, 0, 255)
    assert load(tmp_path / "second").predict(encode(framed)).best_guess == "red"
    card = (tmp_path / "second/card.md").read_text().replace("\\", "")
    digest = hashlib.sha256((folder / "onnx/model.onnx").read_bytes()).hexdigest()
    for fact in ("someone/colours", "a" * 40, digest, "cc-by-nc-4.0", "cover 32x32 (bilinear)"):
        assert fact in card
    assert str(tmp_path) not in card + (tmp_path / "second/bundle.json").read_text()


def test_an_assumed_scale_that_costs_a_few_points_stops_the_command(tmp_path, held_back, demur):
    model = save_model(tmp_path / "m.onnx", depth="shallow", mean=MEAN, std=STD)
    flags = ["--size", 16, "--classes", "red,green,blue", "--risk", 0.3, "--out", tmp_path / "out"]
    run = demur("wrap", model, held_back, *flags)
    assert (run.code, "--mean 0.485,0.456,0.406 --std 0.229" in run.err) == (1, True), run.err
    assert demur("wrap", model, held_back, *flags, "--mean", 0, "--std", 1).code == 0
