"""The inputs and endings that Keras, scikit-learn, TFLite, torch and quantisers really write."""

import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from scipy.special import softmax

from demur.runtimes import open_runtime
from demur.schema.errors import DemurError, ModelError, UsageError
from demur.wrapping.onnx_file import supply_onnx
from support import tiny
from support.foreign_models import WEIGHTS, expected_logits, opened, save_model

FEW = tiny.labelled(5, seed=3)
IMAGES = tiny.draw(7, seed=3)[0]
EXPECTED = softmax(expected_logits(IMAGES), axis=1)
CONSTANTS = {
    "weights": np.float32(255 * WEIGHTS),
    "whole_weights": np.int8(np.eye(3) * 3 - 1),
    "weight_step": np.float32(255 * 70 / 23**2 / 3),
    "rows": np.array([-1, 256, 3]),
    "step": np.float32(1 / 255),
    "coarse": np.float32(0.02),
    "u0": np.uint8(0),
    "u128": np.uint8(128),
    "middle": np.float32(128 / 255),
    "i128": np.int8(-128),
    "i10": np.int8(-10),
    "two": np.array([2]),
    "hundred": np.float32(100),
    "quarter": np.float32(0.25),
    "half": np.float32(0.5),
    "names": np.array(["red", "green", "blue"], object),
}
POOL = "tokens = Reshape(x, rows) \n pooled = ReduceMean<axes=[1], keepdims=0>(tokens) \n"
LOGITS = POOL + "logits = MatMul(pooled, weights) \n"
SHARES = LOGITS + "p = Softmax(logits) \n"
IMAGE = "float[N,16,16,3] x"
PROBABILITIES = {"output": "probabilities"}


@pytest.fixture
def export(tmp_path):
    def save(inputs, outputs, body, functions=""):
        head = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 1, "own": 1]>'
        model = parser.parse_model(
            f"{head} theirs ({inputs}) => ({outputs}) {{{body}}} {functions}"
        )
        tensors = (numpy_helper.from_array(np.asarray(v), k) for k, v in CONSTANTS.items())
        model.graph.initializer.extend(tensors)
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


def run(path, images=IMAGES, **told):
    encoder = opened(path, **{"layout": "nhwc"} | told).encoder(FEW, seed=0)
    found = open_runtime(encoder.graphs["float32"].SerializeToString(), device="cpu").run(images)
    return found | ({"last layer": found[encoder.layers[-1]]} if encoder.layers else {})


def probabilities(path, **told):
    return softmax(run(path, **told)["logits"], axis=1)


ZIPMAP = 'y = ai.onnx.ml.ZipMap<classlabels_strings=["red","green","blue"]>(p)'
LABEL = "best = ArgMax<axis=1>(p) \n label = ai.onnx.ml.ArrayFeatureExtractor(names, best) \n"
ROUNDED = SHARES + "q = QuantizeLinear(p, step, i128) \n d = DequantizeLinear(q, step, i128) \n"
ENDINGS = {
    "zipmap": ("string[N] label, seq(map(string,float)) y", SHARES + LABEL + ZIPMAP),
    "label only": ("int64[N,1] y", SHARES + "y = ArgMax<axis=1>(p)"),
    "top two": ("float[N,2] v, int64[N,2] i", SHARES + "v, i = TopK(p, two)"),
    "keras": ("float[N,3] y", SHARES + "y = Identity(p)"),
    "rounded": ("float[N,3] d", ROUNDED),
    "bytes": ("uint8[N,3] y", ROUNDED + "y = QuantizeLinear(d, step, u0)"),
    "percent": ("float[N,3] y", SHARES + "y = Mul(p, hundred)"),
}


@pytest.mark.parametrize(("outputs", "body"), ENDINGS.values(), ids=ENDINGS)
def test_each_ending_gives_the_scores_before_it_and_never_passes_for_logits(export, outputs, body):
    path = export(IMAGE, outputs, body)
    assert probabilities(path, **PROBABILITIES) == pytest.approx(EXPECTED, abs=1e-4)
    with pytest.raises(UsageError, match="Pass --output probabilities"):
        opened(path, layout="nhwc")


@pytest.mark.parametrize("ending", [ZIPMAP, LABEL + "y = Identity(label)"])
def test_labels_in_the_graph_are_the_classes(export, ending):
    assert supply_onnx(export(IMAGE, "float y", SHARES + ending)).classes.names == tiny.CLASSES


def test_a_scikit_learn_classifier_on_flat_pixels_keeps_its_gate(export):
    weights = np.tile(WEIGHTS.T * 255 / 256, 256).ravel().tolist()
    node = f"""label, p = ai.onnx.ml.LinearClassifier<coefficients={weights},
        intercepts=[0.0,0.0,0.0], classlabels_ints=[7,8,9], post_transform="SOFTMAX">(x)"""
    path = export("float[N,768] x", "int64[N] label, float[N,3] p", node)
    assert supply_onnx(path).classes.names == ("7", "8", "9")
    assert probabilities(path, **PROBABILITIES) == pytest.approx(EXPECTED, abs=1e-3)
    assert run(path, **PROBABILITIES)["last layer"].shape == (7, 768)


INPUTS = {
    "no batch": ("float[16,16,3] x", "", {}),
    "flat": ("float[N,768] x", "", {}),
    "flat, no batch": ("float[768] x", "", {}),
    "half": ("float16[1,16,16,3] h", "x = Cast<to=1>(h)", {}),
    "uint8": ("uint8[1,16,16,3] q", "x = DequantizeLinear(q, step, u0)", {}),
    "int8": ("int8[1,16,16,3] q", "x = DequantizeLinear(q, step, i128)", {}),
    "uint8, centred": (
        "uint8[1,16,16,3] q",
        "n = DequantizeLinear(q, step, u128) \n x = Add(n, middle)",
        {},
    ),
    "int8, normalised": (
        "int8[1,16,16,3] q",
        "r = Identity(q) \n n = DequantizeLinear(r, coarse, i10) \n"
        "m = Mul(n, quarter) \n x = Add(m, half)",
        {"mean": (0.5,), "std": (0.25,)},
    ),
}


@pytest.mark.parametrize(("inputs", "start", "told"), INPUTS.values(), ids=INPUTS)
def test_each_input_gets_the_pixels_that_it_expects(export, inputs, start, told):
    features = run(export(inputs, "float[N,3] logits", f"{start}\n{LOGITS}"), **told)
    assert 255 * features["last layer"] == pytest.approx(IMAGES.mean(axis=(1, 2)), abs=0.1)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ("N,28,28", "--size 28 --layout nchw --channels grey"),
        ("N,784", "--size 28 --layout nchw --channels grey"),
        ("N,3072", "--size 32 --layout nchw --channels rgb"),
        ("3,64,64", "--size 64 --layout nchw --channels rgb"),
        ("N,H,W,3", "--size 16 --layout nhwc --channels rgb"),
        ("1,96,128,1", "--size 96x128 --layout nhwc --channels grey"),
        ("N,4,16,16", "one grey or colour image"),
        ("N,1,16,16,16", "not features or a volume"),
    ],
)
def test_the_advice_on_an_input_is_the_one_that_fits(export, shape, advice):
    with pytest.raises((UsageError, ModelError), match=advice):
        opened(export(f"float[{shape}] x", "float[N,3] logits", LOGITS))


def test_dynamic_quantisation_is_tapped_as_its_float_twin_and_ignores_the_batch(export):
    body = """q, scale, zero = DynamicQuantizeLinear(pooled)
        whole = MatMulInteger(q, whole_weights, zero)
        real = Cast<to=1>(whole) \n both = Mul(scale, weight_step) \n logits = Mul(real, both)"""
    path = export(IMAGE, "float[N,3] logits", POOL + body)
    together = run(path)
    assert 255 * together["last layer"] == pytest.approx(IMAGES.mean(axis=(1, 2)), abs=0.01)
    assert (together["logits"][:1] == run(path, IMAGES[:1])["logits"]).all()


def test_layers_inside_a_function_are_found(export):
    head = '<domain: "own", opset_import: ["": 17]> Head (a, w) => (b) {b = MatMul(a, w)}'
    path = export(IMAGE, "float[N,3] y", POOL + "y = own.Head(pooled, weights)", head)
    assert 255 * run(path)["last layer"] == pytest.approx(IMAGES.mean(axis=(1, 2)), abs=0.01)


def test_a_cache_of_links_is_followed_but_no_link_out_of_it(tmp_path):
    for name in ("blobs", "snapshot", "private"):
        (tmp_path / name).mkdir()
    model = save_model(tmp_path / "snapshot/m.onnx", external=True, layout="nhwc")
    weights = model.with_name("weights.bin")
    for file, blob in ((model, "aa"), (weights, "bb")):
        file.rename(tmp_path / "blobs" / blob)
        file.symlink_to(f"../blobs/{blob}")
    assert probabilities(model) == pytest.approx(EXPECTED, abs=1e-4)
    (tmp_path / "blobs/bb").rename(tmp_path / "private/bb")
    (tmp_path / "blobs/bb").symlink_to("../private/bb")
    with pytest.raises(ModelError, match="leads to another folder"):
        opened(model)


def test_weights_that_are_cut_short_are_named(tmp_path):
    model = save_model(tmp_path / "m.onnx", external=True)
    model.with_name("weights.bin").write_bytes(bytes(10))
    with pytest.raises(ModelError, match="is cut short"):
        opened(model)


def test_a_damaged_file_opens_or_gives_one_of_our_errors(export):
    start, outputs, body = INPUTS["int8, normalised"][1], *ENDINGS["zipmap"]
    path = export("int8[1,16,16,3] q", outputs, f"{start}\n{body}")
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(120):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 8, 255, rng.randrange(256)])
        path.write_bytes(data)
        with suppress(DemurError):
            wrapped = opened(path, layout="nhwc", **PROBABILITIES)
            assert wrapped.encoder(FEW, seed=0).outputs[0] == "logits"
