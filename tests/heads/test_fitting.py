"""`fit_heads` on a small encoder whose layers are an image's own colours."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from scipy.special import softmax

from demur.encoders.encoder import LAYER, LOGITS, Encoder
from demur.encoders.graphs import Session, Shortcut
from demur.heads import fitting
from demur.heads.builder import Builder
from demur.heads.fitting import fit_heads
from demur.heads.job import HeadJob
from demur.heads.quality import add_colour
from demur.progress import SILENT
from demur.runtimes import open_runtime
from demur.scores.quality import FOREIGN
from support import tiny

DATA, TUNE = tiny.labelled(90, seed=2), tiny.labelled(30, seed=3)
PIXELS = TUNE.pixels(slice(None))


def small_encoder(*, layers=2, logits=True, opset=13):
    like = helper.make_model(
        onnx.GraphProto(), opset_imports=[helper.make_opsetid("", opset)], ir_version=8
    )
    build = Builder.blank(like, shape=tiny.PREPROCESSING.shape, scope="test")
    flat = build.op("Flatten", build.op("Cast", "pixels", to=TensorProto.FLOAT))
    for depth in range(layers):
        build.output(
            f"{LAYER}{depth}", build.op("Gather", flat, np.arange(6) + 6 * depth, axis=1), [6]
        )
    if logits:
        build.output(
            LOGITS, build.op("Div", build.op("Gather", flat, [0, 1, 2], axis=1), 50.0), [3]
        )
    return Encoder({"float32": build.model})


def run(finished, pixels=PIXELS):
    return open_runtime(finished.graphs["float32"], device="cpu").run(pixels)


@pytest.mark.parametrize(
    ("has", "outputs"),
    [
        ({}, {LOGITS, "mahalanobis", "dropout_logits", "quality_logits"}),
        ({"opset": 9}, {LOGITS, "mahalanobis", "dropout_logits", "quality_logits"}),
        ({"logits": False}, {"mahalanobis", "quality_logits"}),
        ({"layers": 1}, {LOGITS, "mahalanobis", "dropout_logits"}),
        ({"layers": 0}, {LOGITS}),
    ],
    ids=str,
)
def test_an_encoder_gets_every_head_that_its_features_allow(has, outputs):
    finished = fit_heads(small_encoder(**has), DATA, TUNE, seed=0)
    onnx.checker.check_model(finished.graphs["float32"], full_check=True)
    assert set(run(finished)) == {*outputs, "appearance"}


def test_a_layer_that_no_head_reads_is_not_computed():
    finished = fit_heads(small_encoder(layers=3), DATA, TUNE, heads={"mahalanobis": {}}, seed=0)
    made = {node.output[0] for node in onnx.load_from_string(finished.graphs["float32"]).graph.node}
    assert {name for name in made if name.startswith(LAYER)} == {f"{LAYER}0", f"{LAYER}2"}


def test_a_shortcut_stands_in_for_the_layers_and_a_head_may_still_read_the_pixels(monkeypatch):
    def add_brightness(job):
        flat = job.build.op("Flatten", job.build.op("Cast", "pixels", to=TensorProto.FLOAT))
        mean = job.build.reduce("ReduceMean", flat, 1)
        job.build.op("Sub", mean, job.reader([mean])(job.sample.batches())[0].mean())
        job.build.output_last("brightness", [])
        return True

    monkeypatch.setitem(fitting.HEADS, "brightness", add_brightness)
    plain = small_encoder()
    # Of other images, so that the outputs show where the layers came from.
    flipped = Shortcut(lambda pixels: Session(plain.graphs["float32"]).run(pixels[::-1].copy()))
    finished = fit_heads(replace(plain, shortcuts={"float32": flipped}), DATA, TUNE, seed=0)
    quick, whole = finished.runtimes["float32"].run(PIXELS), run(finished)
    assert quick["mahalanobis"] == pytest.approx(whole["mahalanobis"][::-1], rel=1e-4)
    wanted = PIXELS.mean(axis=(1, 2, 3)) - DATA.pixels(slice(None)).mean()
    assert quick["brightness"] == pytest.approx(wanted, abs=1e-2)


def test_the_mean_colour_keeps_darkness_apart_from_tint():
    encoder = small_encoder()
    build = Builder.blank(encoder.graphs["float32"], shape=tiny.PREPROCESSING.shape, scope="head")
    job = HeadJob(encoder, build, DATA, TUNE, None, 0, SILENT)
    images = np.stack([tiny.flat(each) for each in [(199, 99, 49), (99, 49, 24)]]).astype(np.uint8)
    (found,) = job.reader([add_colour(job)])([images])
    assert found == pytest.approx(np.log([[100, 2, 0.5], [50, 2, 0.5]]), abs=1e-4)


def test_real_outliers_teach_the_quality_head_what_is_foreign():
    reds = DATA.pixels(np.flatnonzero(DATA.labels == 0))
    others = DATA.subset(np.flatnonzero(DATA.labels != 0))

    def foreign(outliers):
        heads = {"quality": {}}
        finished = fit_heads(small_encoder(), others, TUNE, heads=heads, outliers=outliers, seed=0)
        return softmax(run(finished, reds)["quality_logits"], axis=1)[:, FOREIGN].mean()

    assert foreign(reds) > max(foreign(None), 0.5)
