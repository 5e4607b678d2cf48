import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import demur
from demur.bundle.locate import find_bundle
from demur.bundle.store import read_bundle
from demur.inference.graph_choice import RuntimeChoice
from demur.schema.errors import ImageTooLargeError, InferenceError, WrongTaskError
from demur.upscale.upscaler import Upscaler
from support import tiny


@pytest.fixture(scope="module")
def tiler():
    bundle = read_bundle(find_bundle("blood-x4")[1])
    return Upscaler(bundle, name="x4", choice=RuntimeChoice(device="cpu", threads=1)).tiler


def largest_gaps(first, second):
    return [np.abs(a.astype(float) - b).max() / b.max() for a, b in zip(first, second, strict=True)]


@settings(max_examples=12)
@given(width=st.integers(1, 70), height=st.integers(1, 50), side=st.integers(15, 40))
def test_tiles_give_the_pixels_of_one_whole_pass(tiler, discs, width, height, side):
    pixels = discs(width, height)
    tiled = replace(tiler, tile_side=side).enlarge(pixels)
    image, *maps = largest_gaps(tiled, tiler.enlarge(pixels))
    assert tiled.image.shape == (4 * height, 4 * width, 3)
    assert image < 0.01  # one level, where rounding falls the other way
    assert max(maps) < 1e-3


def test_a_narrow_margin_would_leave_seams(tiler, discs):
    pixels = discs(40, 20)
    seamed = replace(tiler, tile_side=20, reach=1).enlarge(pixels)
    assert min(largest_gaps(seamed, tiler.enlarge(pixels))) > 0.01


def test_the_pngs_hold_the_numbers(model, tiler, discs):
    pixels = discs(30, 21)
    answer, exact = model.upscale(tiny.encode(pixels)), tiler.enlarge(pixels)
    assert (answer.width, answer.height, answer.scale) == (120, 84, 4)
    assert np.array_equal(answer.pixels(), exact.image)
    for name in ("aleatoric", "epistemic"):
        scale, values = getattr(answer.map_scales, name), getattr(exact, name)
        assert np.allclose(answer.values(name), values.clip(scale.low, scale.high), rtol=0.02)
        assert getattr(answer, f"{name}_mean") == pytest.approx(values.mean(), rel=1e-4)
        notes = Image.open(io.BytesIO(getattr(answer, name))).text
        assert (float(notes["low"]), float(notes["high"])) == (scale.low, scale.high)


def test_noise_is_flagged_on_the_scale_that_every_image_has(model):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    answer = model.upscale(noise, channels="rgb")
    assert answer.ood.flag
    assert answer.ood.p_value < 0.01
    assert answer.map_scales == model.info.map_scales


def test_an_image_past_the_limit_is_refused_before_it_is_decoded(model):
    header_only = tiny.encode(np.zeros((1024, 1025), np.uint8))[:100]
    with pytest.raises(ImageTooLargeError, match=r"1025x1024.*1,048,576"):
        model.upscale(header_only)


def test_nan_is_an_error(tiler, discs):
    def run(pixels):
        outputs = dict(tiler.runtime.run(pixels))
        outputs["epistemic"][0, 0, 0] = np.nan
        return outputs

    with pytest.raises(InferenceError, match="NaN"):
        replace(tiler, runtime=SimpleNamespace(run=run)).enlarge(discs(4, 4))


def test_each_model_names_the_call_that_fits_it(model, tiny_bundle):
    with pytest.raises(WrongTaskError, match=r"Call upscale\(\)"):
        model.predict(tiny.encode(tiny.RED))
    with pytest.raises(WrongTaskError, match=r"Call predict\(\)"):
        demur.load(tiny_bundle).upscale(tiny.encode(tiny.RED))


def test_torchscript_agrees_at_a_size_that_was_not_traced(model, discs):
    image = tiny.encode(discs(17, 30))
    found, wanted = (
        demur.load("blood-x4", runtime="torchscript").upscale(image),
        model.upscale(image),
    )
    assert np.abs(found.pixels().astype(int) - wanted.pixels()).max() <= 1
    assert found.epistemic_mean == pytest.approx(wanted.epistemic_mean, rel=1e-3)
