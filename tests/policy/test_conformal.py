import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demur.policy.conformal import p_values, set_threshold


@pytest.mark.parametrize(("count", "level"), [(100, 0.99), (100, 0.9), (250, 0.99), (20, 0.95)])
def test_sets_cover_at_their_level_and_barely_more(count, level):
    """Among exchangeable images each is as likely to be the new one, so the average is exact."""
    truths = np.random.default_rng(0).random(count)
    covered = [truths[i] >= set_threshold(np.delete(truths, i), level=level) for i in range(count)]
    assert level <= np.mean(covered) < level + 1 / count


def test_too_few_images_for_the_level_put_every_class_in_the_set():
    assert set_threshold(np.full(98, 0.9), level=0.99) == 0
    assert set_threshold(np.full(99, 0.9), level=0.99) == 0.9


@given(arrays(float, st.integers(1, 30), elements=st.sampled_from([0, 1, 2]) | st.floats(0, 9)))
def test_p_values_are_valid_even_with_ties(scores):
    found = np.concatenate(
        [
            p_values(scores[i : i + 1], sorted_reference=np.sort(np.delete(scores, i)))
            for i in range(len(scores))
        ]
    )
    assert found.tolist() == [np.mean(scores >= score) for score in scores]
    assert all(np.mean(found <= p) <= p for p in found)
