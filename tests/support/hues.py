"""A certified model with any number of classes, which are colours on a grid."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets import Example
from demur.datasets.loading import load_images
from demur.schema.manifest import Preprocessing

PREPROCESSING = Preprocessing(size=2)
CENTRES = 40.0 + 55 * np.array(list(np.ndindex(4, 4, 4)))
SPREAD = 13


def draw(count, classes, *, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(classes)
    colours = CENTRES[labels] + rng.normal(0, SPREAD, (count, 3))
    images = colours[:, None, None] + rng.normal(0, 2, (count, 2, 2, 3))
    return images.clip(0, 255).astype(np.uint8), labels


def labelled(count, classes, *, seed):
    examples = [
        Example(name=str(row), image=image, label=classes[label])
        for row, (image, label) in enumerate(zip(*draw(count, classes, seed=seed), strict=True))
    ]
    return load_images(examples, classes, PREPROCESSING)


def write_npz(file, count, classes, *, seed):
    images, labels = draw(count, classes, seed=seed)
    np.savez(file, test_images=images, test_labels=labels, class_names=np.array(classes))
    return file


def make_graph(count):
    """Six jittered nearest-centre classifiers, as dropout samples."""
    centres = CENTRES[:count] + np.random.default_rng(0).normal(0, 2, (6, count, 3))
    constants = {
        "weights": np.tile(centres.reshape(-1, 3).T, (4, 1)).astype("f") / 4 / SPREAD**2,
        "bias": -(centres**2).sum(axis=2).ravel().astype("f") / 2 / SPREAD**2,
        "shape": np.array([-1, 6, count]),
    }
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weights", "bias"], ["scores"]),
        helper.make_node("Reshape", ["scores", "shape"], ["dropout_logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "hues",
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", 2, 2, 3])],
        [helper.make_tensor_value_info("dropout_logits", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


def make_bundle(classes, policy, *, wrapped=False):
    """Tuned on seed 1 and calibrated on seed 2."""
    tune = labelled(400, classes, seed=1)
    draft = Draft(
        classes=classes,
        preprocessing=PREPROCESSING,
        methods=["dropout"],
        graphs={"float32": make_graph(len(classes))},
        seen=Seen.nothing(salt="hues").including(tune),
        provenance={"wrapped": wrapped},
    )
    tuned = tune_draft(draft, tune, outliers={"grey": tune.store // 2}, policy=policy)
    return certify_draft(draft, tuned, labelled(1200, classes, seed=2), policy=policy, seed=0)
