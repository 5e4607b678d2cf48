from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from demur.bundle.store import read_bundle
from demur.certify.gate_check import blind_gates, strict_gates
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.inference.scorer import Scorer
from demur.runtimes import open_runtime

MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize(
    ("opened", "expected"),
    [
        ((), []),
        (("quality",), ["THE QUALITY GATE IS BLIND: it flags 0 of 48"]),
        (("ood", "quality"), ["THE OUT-OF-DISTRIBUTION GATE IS BLIND", "THE QUALITY GATE"]),
    ],
)
def test_working_gates_pass_and_each_one_that_is_wide_open_is_named(opened, expected):
    bundle = read_bundle(MODELS / "fashion")
    manifest, graph = bundle.manifest, bundle.manifest.graphs["float32"]
    known = load_images(read_unlabelled(MODELS / "samples"), UNLABELLED, manifest.preprocessing)
    scorer = Scorer(open_runtime(bundle.files[graph.file], device="cpu"), manifest.methods)
    gates = graph.tuning.gates.model_copy(update=dict.fromkeys(opened, 1e30))
    tuning = graph.tuning.model_copy(update={"gates": gates})
    critical = manifest.policy.critical_mask(manifest.classes)
    warnings = blind_gates(scorer, tuning, known, critical=critical)
    assert all(w.startswith(start) for w, start in zip(warnings, expected, strict=True))


def test_a_gate_that_stops_many_familiar_images_is_named():
    bundle = read_bundle(MODELS / "blood")
    assert strict_gates(bundle, "float32") is None
    graph, ood = (
        bundle.manifest.graphs["float32"],
        bundle.scores("float32", "calibration").evidence.ood,
    )
    gates = graph.tuning.gates.model_copy(update={"ood": np.sort(ood)[-201], "quality": None})
    graph = graph.model_copy(update={"tuning": graph.tuning.model_copy(update={"gates": gates})})
    strict = replace(
        bundle, manifest=bundle.manifest.model_copy(update={"graphs": {"float32": graph}})
    )
    assert f"take 200 of {len(ood):,} calibration images" in strict_gates(strict, "float32")
