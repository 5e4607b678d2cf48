"""The shipped model on real images. With -rP, this prints its figures."""

import json
import random

import numpy as np
import pytest
from PIL import Image

from demur.datasets import find_images

pytestmark = pytest.mark.slow


def some(folder, count):
    return random.Random(0).sample(find_images([folder]), count)


@pytest.fixture
def drift(demur):
    def run(*paths):
        report = json.loads(demur("drift", "blood", *paths, "--json").out)
        print({name: value for name, value in report.items() if name != "class_mix"})
        return report

    return run


def test_the_test_set_is_quiet(drift, real_data):
    assert drift(real_data / "blood/test")["verdict"] == "quiet"


def test_a_fifth_from_another_lab_is_drift_within_500_images(drift, real_data):
    report = drift(*some(real_data / "blood/test", 400), *some(real_data / "blood/other-lab", 100))
    assert (report["verdict"], report["images"]) == ("drift", 500)


@pytest.mark.parametrize(
    ("cast", "verdict", "most_are_accepted"),
    [(0, "quiet", True), (0.04, "drift", True), (0.05, "drift", True), (0.08, "drift", False)],
)
def test_a_colour_cast_is_drift_before_the_gates_stop_most_images(
    drift, real_data, tmp_path, cast, verdict, most_are_accepted
):
    gains = 1 + cast * np.array([-1, -1, 1])
    for number, file in enumerate(some(real_data / "blood/test", 500)):
        with Image.open(file) as image:
            pixels = (np.asarray(image) * gains).round().clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{number}.jpg", quality=95)
    report = drift(tmp_path)
    assert (report["verdict"], report["accept_rate"]["now"] > 0.5) == (verdict, most_are_accepted)
