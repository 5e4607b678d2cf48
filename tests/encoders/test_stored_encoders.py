"""One set of checks on the encoder of every kind of bundle."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import demur
from demur.bundle.probes import UNROUNDED
from demur.bundle.store import read_bundle
from demur.encoders.encoder import EMBEDDING, LOGITS
from demur.encoders.stored import encoder_of
from demur.heads.fitting import fit_heads
from demur.runtimes import open_runtime
from demur.schema.errors import ModelError
from demur.scores.ranking import auroc
from demur_training import train
from support import tiny
from support.foreign_models import save_model

ROOT = Path(__file__).parents[2]
DATA, TUNE = tiny.labelled(90, seed=6), tiny.labelled(30, seed=7)
PIXELS = TUNE.pixels(slice(None))
BOTH = ["float32", "int8"]
HEADS = {"appearance", "mahalanobis", "dropout_logits", "quality_logits"}
REFIT_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from pathlib import Path
import numpy as np
from demur.bundle.store import read_bundle
from demur.datasets import read_dataset
from demur.datasets.loading import load_images
from demur.encoders.stored import encoder_of
from demur.heads.fitting import fit_heads
from support import tiny

bundle = read_bundle(Path(sys.argv[1]))
data = load_images(read_dataset(sys.argv[2]), tiny.CLASSES, bundle.manifest.preprocessing)
data, tune = (data.subset(np.arange(first, len(data), 2)) for first in (0, 1))
finished = fit_heads(encoder_of(bundle), data, tune, seed=0)
print(*finished.graphs, *finished.fitted)
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("images"), 150, seed=3)


def built_in(images, out):
    train(images, out=out, size=tiny.SIZE, epochs=2, risk=0.5)


def frozen(images, out):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), weights := out.with_name("w.safetensors"))
    options = {"backbone": "test_vit", "weights": weights, "freeze": True, "cache": out.parent}
    train(images, out=out, size=tiny.SIZE, epochs=2, risk=0.5, **options)


def wrapped(images, out, **saved):
    model = save_model(out.with_name("theirs.onnx"), **saved)
    demur.wrap(model, images, out=out, size=tiny.SIZE, classes=tiny.CLASSES, risk=0.5)


def wrapped_for_one_image(images, out):
    wrapped(images, out, opset=7, batch=1)


@pytest.mark.parametrize(
    ("make", "precisions"),
    [
        pytest.param(built_in, BOTH, marks=pytest.mark.slow),
        pytest.param(frozen, BOTH, marks=pytest.mark.slow),
        (wrapped, ["float32"]),
        (wrapped_for_one_image, ["float32"]),
    ],
)
def test_new_heads_on_a_bundles_encoder_learn_what_is_familiar_now(
    make, precisions, images, tmp_path
):
    make(images, tmp_path / "model")
    bundle = read_bundle(tmp_path / "model")
    data, tune = (each.subset(np.flatnonzero(each.labels != 0)) for each in (DATA, TUNE))
    finished = fit_heads(encoder_of(bundle), data, tune, seed=0)
    assert list(finished.graphs) == precisions
    red = TUNE.labels == 0
    for precision, graph in finished.graphs.items():
        model = demur.load(tmp_path / "model", precision=precision)
        assert model.predict(tiny.STRIPED, channels="rgb").ood.flag
        stored = bundle.files[bundle.manifest.graphs[precision].file]
        old, new = (open_runtime(each, device="cpu").run(PIXELS) for each in (stored, graph))
        assert set(new) - {UNROUNDED} == {LOGITS, *HEADS}
        assert (UNROUNDED in new) == (make is frozen and precision == "int8")
        assert new[LOGITS] == pytest.approx(old[LOGITS], abs=1e-4)
        before, after = (
            auroc(negatives=each["mahalanobis"][~red], positives=each["mahalanobis"][red])
            for each in (old, new)
        )
        assert before < 0.9 < after


@pytest.mark.parametrize("precision", BOTH)
def test_a_bundle_that_names_no_features_has_them_found(precision):
    bundle = read_bundle(ROOT / "models" / "blood")
    stored = bundle.files[bundle.manifest.graphs[precision].file]
    assert b"features/" not in stored, "keep a bundle from before the names, for this test"
    encoder, rng = encoder_of(bundle), np.random.default_rng(0)
    pixels = rng.integers(256, size=(200, 8, 8, 3), dtype=np.uint8).repeat(7, 1).repeat(7, 2)
    found = encoder.session(precision, encoder.outputs).run(pixels)
    assert [found[name].shape[1] for name in encoder.layers] == [32, 48, 96, 192]
    wanted = open_runtime(stored, device="cpu").run(pixels)[LOGITS]
    assert found[LOGITS] == pytest.approx(wanted, abs=1e-4)
    inputs = np.column_stack([found[EMBEDDING], np.ones(len(pixels))])
    assert inputs @ np.linalg.lstsq(inputs, wanted)[0] == pytest.approx(wanted, abs=1e-3)


def test_heads_are_fitted_to_a_stored_bundle_without_torch(images):
    command = [sys.executable, "-c", REFIT_WITHOUT_TORCH, ROOT / "models" / "fashion", images]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT / "tests")
    assert done.stdout.split() == [*BOTH, "appearance", "dropout", "mahalanobis", "quality"], (
        done.stderr
    )


def test_a_bundle_whose_features_cannot_be_found_is_refused():
    with pytest.raises(ModelError, match="has no encoder"):
        encoder_of(read_bundle(ROOT / "tests" / "fixtures" / "bundle-v1"))
