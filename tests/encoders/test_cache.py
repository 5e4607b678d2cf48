import numpy as np
import pytest

from demur.encoders.cache import FeatureCache, in_memory
from demur.schema.errors import ModelError
from support import tiny


def test_the_cache_computes_only_what_it_has_not_seen(tmp_path):
    computed = []

    def compute(pixels):
        computed.append(len(pixels))
        return pixels.mean(axis=(1, 2), dtype=np.float32)

    pixels = tiny.draw(6, seed=0)[0]
    FeatureCache.of(b"graph", compute, tmp_path)(pixels[:4])
    found = FeatureCache.of(b"graph", compute, tmp_path)(pixels[::-1])
    FeatureCache.of(b"other graph", compute, tmp_path)(pixels)
    assert computed == [4, 2, 6]
    assert np.array_equal(found, compute(pixels[::-1]))


def test_a_damaged_cache_is_named(tmp_path):
    cache = FeatureCache.of(b"graph", np.zeros_like, tmp_path)
    cache.file.write_bytes(b"not a database" * 100)
    with pytest.raises(ModelError, match=r"feature cache .* delete the file"):
        cache(tiny.draw(1, seed=0)[0])


def test_memory_holds_only_the_first_batches():
    computed = []
    read = in_memory(lambda pixels: computed.append(1) or pixels.sum(axis=1))
    batches = np.random.default_rng(0).integers(256, size=(300, 2, 8), dtype=np.uint8)
    for _ in range(2):
        assert all(np.array_equal(read(each), each.sum(axis=1)) for each in batches)
    assert len(computed) == 300 + 44
