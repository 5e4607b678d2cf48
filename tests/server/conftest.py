import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from demur.bundle.contents import Bundle
from demur.bundle.store import write_bundle
from support import tiny
from support.server import serve


@pytest.fixture(scope="session")
def log_path(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "decisions.jsonl"


@pytest.fixture(scope="session")
def server(tiny_bundle, tmp_path_factory, log_path):
    """Default limits, two models, and a decision log."""
    twin = shutil.copytree(tiny_bundle, tmp_path_factory.mktemp("twin") / 'é "2"')
    with serve(tiny_bundle, twin, "--decision-log", log_path) as running:
        yield running


@pytest.fixture(scope="session")
def slow_bundle(tmp_path_factory):
    """`tiny`, but it takes about 20 ms an image, returns NaN on white and raises on black."""
    bundle = tiny.make_bundle(nan_on_white=True)
    model = onnx.load_from_string(bundle.files["model.onnx"])
    constants = {
        "axes": np.array([1, 2, 3]),
        "zero": np.float32(0),
        "only_entry": np.ones(1, np.float32),
        "shape": np.array([-1, 1, 1]),
        "matrix": np.eye(448, dtype=np.float32),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    node = helper.make_node
    model.graph.node.extend(
        [
            node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
            node("ReduceMax", ["floats", "axes"], ["brightest"], keepdims=0),
            node("Equal", ["brightest", "zero"], ["is_black"]),
            node("Cast", ["is_black"], ["index"], to=TensorProto.INT64),
            node("Gather", ["only_entry", "index"], ["entry"]),
            node("Reshape", ["entry", "shape"], ["scale"]),
            node("Mul", ["scale", "matrix"], ["product0"]),
            *(node("MatMul", [f"product{i}", "matrix"], [f"product{i + 1}"]) for i in range(8)),
            node("ReduceMax", ["product8"], ["ballast"], keepdims=0),
        ]
    )
    model.graph.output.append(helper.make_tensor_value_info("ballast", TensorProto.FLOAT, None))
    folder = tmp_path_factory.mktemp("slow") / "tiny"
    files = {**bundle.files, "model.onnx": model.SerializeToString()}
    write_bundle(Bundle(bundle.manifest, files).sealed(), folder)
    return folder


@pytest.fixture(scope="session")
def strict(slow_bundle):
    """The slow model behind low limits."""
    limits = {
        "DEMUR_MAX_BODY_BYTES": "100000",
        "DEMUR_MAX_BYTES_IN_FLIGHT": "250000",
        "DEMUR_MAX_PIXELS": "10000",
        "DEMUR_MAX_BATCH_IMAGES": "40",
        "DEMUR_MAX_QUEUE": "40",
        "DEMUR_READ_TIMEOUT": "3",
    }
    with serve(slow_bundle, "--batch-size", 4, "--threads", 1, env=limits) as running:
        yield running
