import hashlib
import tracemalloc
from functools import partial

import numpy as np
import pytest

from demur.bundle.seen import Seen
from demur.datasets import Example, decode_all, loading
from demur.datasets.loading import load_images
from demur.images import read_pixels
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from support.pictures import encode, noise
from support.progress import Listener

RULE = Preprocessing(size=8)


def examples(*rows):
    """Each row is (which picture, label, group)."""
    return [
        Example(str(place), noise(8, 8, 3, seed=seed), label, group)
        for place, (seed, label, group) in enumerate(rows)
    ]


@pytest.mark.parametrize("budget", [0, 10**6])
def test_pixels_are_those_that_serving_reads(tmp_path, budget):
    paths = [tmp_path / format for format in ("JPEG", "PNG", "BMP")]
    for seed, path in enumerate(paths):
        path.write_bytes(encode(noise(33, 47, 3, seed=seed), path.name))
    listener, cache = Listener(), tmp_path / "cache"
    pixels = decode_all(paths, RULE, memory_budget=budget, cache_dir=cache, progress=listener)
    np.testing.assert_array_equal(pixels, [read_pixels(path.read_bytes(), RULE) for path in paths])
    assert isinstance(pixels, np.memmap) == (budget == 0)
    assert not list(cache.glob("*"))
    assert listener.steps_left == {"Reading images": 0}


def test_every_unreadable_file_is_listed(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes(encode(noise(20, 20))[:99])
    images = [tmp_path / "empty.png", noise(4, 4), tmp_path / "cut.png", tmp_path / "gone.png"]
    with pytest.raises(DatasetError, match=r"3 of 4.*\n.*empty.png.*\n.*cut.png.*\n.*gone.png"):
        decode_all(images, RULE)


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DatasetError, match=r"Cannot cache.*file"):
        decode_all([noise(4, 4)], RULE, memory_budget=0, cache_dir=tmp_path / "file")


@pytest.mark.parametrize("budget", [0, 10**6])
def test_repeats_are_dropped_and_disputed_images_kept_once(budget, monkeypatch):
    given = examples(
        *[(seed, label, None) for seed, label in zip([0, 0, 1, 2, 1, 3, 0], "aaabbba", strict=True)]
    )
    monkeypatch.setattr(loading, "decode_all", partial(decode_all, memory_budget=budget))
    data = load_images(given, "ab", RULE, listener := Listener())
    assert (data.names[:1], data.names[2:]) == (["0"], ["3", "5"])
    assert (data.names[1], data.labels[1]) in [("2", 0), ("4", 1)]
    assert listener.notes == ["Exact copies of other images, dropped: 2."]
    assert "labels that differ: 1 ('2')" in listener.warnings[0]
    images = [given[int(name)].image for name in data.names]
    np.testing.assert_array_equal(data.store, images)
    assert data.digests == [hashlib.sha256(image).digest() for image in images]


def test_groups_that_share_an_image_become_one_even_through_a_third():
    pairs = [(0, "c"), (0, "b"), (1, "b"), (1, "a"), (2, "c"), (3, "d"), (3, "d")]
    data = load_images(examples(*[(seed, "x", group) for seed, group in pairs]), "x", RULE)
    assert data.groups == ["a", "a", "a", "d"]


def test_a_merged_group_is_seen_under_each_of_its_names():
    def images(*pairs):
        return load_images(examples(*[(seed, "x", group) for seed, group in pairs]), "x", RULE)

    fitted = images((0, "a"), (0, "b"), (1, "y"), (1, "z")).subset(np.array([0]))
    seen = Seen.nothing().including(fitted)
    assert seen.matches(images((2, "a"), (3, "b"), (4, "z"))).tolist() == [True, True, False]
    assert seen.matches(images((5, "B"), (5, "b"), (6, "B"))).all()


def test_dropping_repeats_makes_no_second_array():
    given = examples(*[(seed // 2, "x", None) for seed in range(100)])
    tracemalloc.start()
    load_images(given, "x", Preprocessing(size=256))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * 100 * 256 * 256 * 3
