"""Variants of the tiny bundle, and ways to damage one."""

import hashlib
import json
from functools import cache, partial

import onnx

from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.schema.certificates import Certificate
from demur.schema.manifest import Preprocessing
from support import tiny

_labelled = cache(tiny.labelled)


def variant(*, policy=tiny.POLICY, calibration=600, tune=None, **changes):
    """The tiny model with other `Draft` fields, such as `methods`, `graphs` or `provenance`."""
    labelled = partial(_labelled, preprocessing=changes.get("preprocessing", tiny.PREPROCESSING))
    tune = tune or labelled(300, seed=1)
    fields = {
        "classes": tiny.CLASSES,
        "preprocessing": tiny.PREPROCESSING,
        "methods": tiny.METHODS,
        "graphs": {"float32": tiny.make_graph()},
        "seen": Seen.nothing(salt="variant").including(tune),
    }
    draft = Draft(**fields | changes)
    outliers = synthetic_outliers(tune.subset(tune.rows[:30]), seed=0)
    tuned = tune_draft(draft, tune, outliers=outliers, policy=policy)
    held_out = labelled(calibration, seed=2) if isinstance(calibration, int) else calibration
    return certify_draft(draft, tuned, held_out, policy=policy, seed=0)


def oblong():
    """The tiny model with an input 16 high and 32 wide, cut from the picture's centre."""
    model = onnx.load_from_string(tiny.make_graph())
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 2 * tiny.SIZE
    wide = Preprocessing(size=tiny.SIZE, width=2 * tiny.SIZE, fit="crop")
    return variant(graphs={"float32": model.SerializeToString()}, preprocessing=wide)


def rewrite_manifest(folder, change):
    """Apply `change` to the manifest and give it a matching checksum, as another tool might."""
    document = json.loads((folder / "bundle.json").read_text())
    del document["sha256"]
    change(document)
    checksum = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    (folder / "bundle.json").write_text(json.dumps(document | {"sha256": checksum}))


def certificates(calibration):
    return [Certificate.of(each) for each in calibration.certified("label")]
