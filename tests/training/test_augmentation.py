import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import SPOILERS, soften, spoil
from demur_training.loop.augmentation import augment
from demur_training.splits import draw_splits, named_shares
from support import tiny
from support.pictures import noise


def corners_reached(kind):
    torch.manual_seed(0)
    pixels = torch.zeros(200, 32, 32, 3, dtype=torch.uint8)
    pixels[:, 6:10, 6:10] = 200
    quarters = augment(pixels, kind).view(200, 2, 16, 2, 16, 3).sum(dim=(2, 4, 5))
    return set(quarters.flatten(1).argmax(dim=1).tolist())


def test_flips_reach_every_corner_and_upright_stays_upright():
    assert corners_reached("flips") == {0, 1, 2, 3}
    assert corners_reached("upright") == {0}


@pytest.mark.parametrize(("shape", "count"), [((24, 24), 8), ((24, 40), 4)])
def test_numbered_views_are_every_flip_that_keeps_the_shape(shape, count):
    pixels = torch.zeros(1, *shape, 3, dtype=torch.uint8)
    pixels[:, 5:8, 5:8, 0] = pixels[:, 5:8, -8:-5, 1] = 200
    seen = set()
    for view in range(count):
        varied = augment(pixels, "flips", view=view)
        assert (varied > 0).sum() == 18  # Nothing is stretched or cut off.
        quarters = varied.view(2, shape[0] // 2, 2, shape[1] // 2, 3).sum(dim=(1, 3))
        seen.add(tuple(quarters.view(4, 3).argmax(dim=0)[:2].tolist()))
    assert len(seen) == count


@given(st.integers(8, 40), st.integers(0, 1000))
def test_synthetic_shifts_keep_the_shape_at_any_size(size, seed):
    image, rng = noise(size, size, 3, seed=seed), np.random.default_rng(seed)
    for made in (spoil(image, rng), make_foreign(image, rng), soften(image, rng.random(), rng)):
        assert (made.shape, made.dtype) == (image.shape, np.uint8)


@pytest.mark.parametrize("kind", SPOILERS)
def test_the_weakest_fault_is_still_visible(kind):
    image = noise(56, 56, 3)
    spoilt = SPOILERS[kind](image, 0.0, np.random.default_rng(0))
    assert np.abs(spoilt.astype(int) - image).mean() > 4


def test_a_long_tail_thins_only_the_train_split():
    data, shares = tiny.labelled(600, seed=0), named_shares([50, 10, 20, 20])
    full, thin = (draw_splits(data, shares, seed=0, long_tail=r).positions for r in (1, 25))
    assert sorted(np.bincount(data.labels[thin["train"]])) == [4, 20, 100]
    assert set(thin["train"]) < set(full["train"])
    assert all(np.array_equal(full[name], thin[name]) for name in ("tune", "calibration"))
