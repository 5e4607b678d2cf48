"""A bundle of format 1 must load for ever, with the same version and the same answers.

Never rebuild the fixture to make this pass: users cannot rebuild theirs. A new format gets a
fixture of its own.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import demur
from demur.bundle.store import read_bundle
from demur.evaluation.card import model_card
from demur.evaluation.recalibration import recalibrate
from support import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = [json.loads(line) for line in (FIXTURES / "bundle-v1.jsonl").read_text().splitlines()]


def assert_holds(found, recorded):
    """Answers may gain fields, and the last digits depend on the CPU."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-3, abs=1e-5)
    else:
        assert found == recorded


def test_it_gives_the_recorded_answers_under_the_same_version():
    model = demur.load(FIXTURES / "bundle-v1")
    for case in RECORDED:
        image = np.full((16, 16, 3), case["colour"], dtype=np.uint8)
        answer = model.predict(image, channels="rgb", risk=case["risk"])
        assert_holds(answer.model_dump(), case["answer"])
    actions = {case["answer"]["decision"]["action"] for case in RECORDED}
    assert actions == {"accept", "retake", "refer"}


def test_it_can_be_described_and_calibrated_again():
    bundle = read_bundle(FIXTURES / "bundle-v1")
    assert f"version {RECORDED[0]['answer']['version']}" in model_card(bundle)
    renewed = recalibrate(bundle, tiny.labelled(600, seed=7), policy=tiny.POLICY, seed=0)
    assert renewed.manifest.graphs["float32"].calibration.certificates[-1].units == 600
