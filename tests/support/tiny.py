"""A small, real, certified model that needs neither torch nor a data set.

Its classes are colours. The graph is written by hand and has every head of the default network.
"""

import io

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets import Example
from demur.datasets.loading import load_images
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.reporting.card import model_card
from demur.schema.manifest import Policy, Preprocessing

CLASSES = ("red", "green", "blue")
GRADES = ("green", "red", "blue")
"""An order that is neither that of the outputs nor that of the alphabet."""
SIZE = 16
PREPROCESSING = Preprocessing(size=SIZE)
POLICY = Policy(risk=0.05, critical=("blue",), critical_risk=0.1, false_alarm_risk=0.05)
METHODS = ("sync", "dropout", "gem", "marvel", "cupid", "mahalanobis", "quality")
CENTRES = 90 + 70 * np.eye(3)


def flat(colour, size=SIZE):
    return np.full((size, size, 3), colour, dtype=np.uint8)


def encode(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


RED, GREEN, BLUE = (flat(centre) for centre in CENTRES)  # accepted
AMBIGUOUS = flat((125, 125, 90))  # refer: low_confidence
FOREIGN = flat((255, 255, 0))  # refer: out_of_distribution
DARK = flat((50, 25, 25))  # retake: poor_quality
STRIPED = flat(CENTRES[0])  # red's mean colour, which is all that some models read
STRIPED[:, ::2] += 60
STRIPED[:, 1::2] -= 60
POISON = flat(255)  # the graph of `make_bundle(nan_on_white=True)` returns NaN


def draw(count, *, seed):
    """Images and labels. The colours overlap, so about 7% cannot be told apart."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    colours = CENTRES[labels] + rng.normal(0, 28, (count, 3))
    images = colours[:, None, None] + rng.normal(0, 4, (count, SIZE, SIZE, 3))
    return images.clip(0, 254).astype(np.uint8), labels


def labelled(count, *, seed, classes=CLASSES, preprocessing=PREPROCESSING):
    examples = [
        Example(name=f"{seed}/{row}", image=image, label=classes[label], group=None)
        for row, (image, label) in enumerate(zip(*draw(count, seed=seed), strict=True))
    ]
    return load_images(examples, classes, preprocessing)


def write_class_folders(root, count, *, seed, classes=CLASSES):
    for row, (image, label) in enumerate(zip(*draw(count, seed=seed), strict=True)):
        (root / classes[label]).mkdir(parents=True, exist_ok=True)
        (root / classes[label] / f"{row}.png").write_bytes(encode(image))
    return root


def make_graph(*, nan_on_white=False):
    rng = np.random.default_rng(0)
    nodes, constants, outputs = [], [], []

    def op(kind, *inputs, name=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                value = np.asarray(value)
                value = value.astype(np.float32) if value.dtype.kind == "f" else value
                constants.append(numpy_helper.from_array(value, f"constant{len(constants)}"))
                value = constants[-1].name
            names.append(value)
        result = name or f"value{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [result], **attributes))
        if name:
            outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        return result

    colour = op("ReduceMean", op("Cast", "pixels", to=TensorProto.FLOAT), [1, 2], keepdims=0)
    if nan_on_white:
        colour = op("Add", colour, op("Mul", op("Sqrt", op("Sub", 254.5, colour)), 0.0))

    def linear(weights, bias=0.0, name=None):
        weights = np.asarray(weights, dtype=float)
        flat_output = op("MatMul", colour, weights.reshape(3, -1))
        return op("Add", op("Reshape", flat_output, [-1, *weights.shape[1:]]), bias, name=name)

    def noisy(*shape):
        return classifier[:, None] + rng.normal(0, 0.002, (3, *shape, 3))

    classifier = (np.eye(3) - 1 / 3) * 70 / 23**2
    logits = linear(classifier, name="logits")
    top = op("ReduceMax", logits, [1], keepdims=0, name="sync_logit")
    linear(noisy(8), name="dropout_logits")
    op("Softmax", logits, name="gem_probabilities")
    op("Exp", op("Clip", linear(noisy(2)), -10.0, 10.0), name="gem_alpha")
    op("Softmax", linear(np.zeros((3, 2))), name="gem_pi")
    op("Sigmoid", top, name="gem_rho")
    op("Neg", top, name="gem_energy")
    linear(np.pad(noisy(3), [(0, 0), (0, 0), (0, 1)]), name="marvel_logits")
    linear(np.zeros((3, 2)), name="marvel_outlier_logits")
    linear(0.99 * classifier, name="cupid_logits")
    linear(np.zeros((3, 3)), -3.0, name="cupid_log_var")
    linear(np.zeros(3), 0.1, name="cupid_deviation")
    offsets = linear(np.repeat(np.eye(3)[:, None], 3, axis=1) / 23, -CENTRES / 23)
    op("ReduceMin", op("ReduceL2", offsets, [2], keepdims=0), [1], keepdims=0, name="mahalanobis")
    linear([[0, -0.05, 0.05]] * 3, [0.0, 10.0, -24.0], name="quality_logits")

    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", SIZE, SIZE, 3])
    graph = helper.make_graph(nodes, "tiny", [pixels], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


def make_bundle(*, classes=CLASSES, policy=POLICY, calibration=900, nan_on_white=False):
    """Tuned on `draw(300, seed=1)` and calibrated on seed 2. Other seeds are new to it."""
    tune = labelled(300, seed=1, classes=classes)
    draft = Draft(
        classes=classes,
        preprocessing=PREPROCESSING,
        methods=METHODS,
        graphs={"float32": make_graph(nan_on_white=nan_on_white)},
        seen=Seen.nothing(salt="tiny").including(tune),
    )
    outliers = {name: s.clip(0, 254) for name, s in synthetic_outliers(tune, seed=0).items()}
    tuned = tune_draft(draft, tune, outliers={"foreign": outliers["foreign"]}, policy=policy)
    held_out = labelled(calibration, seed=2, classes=classes)
    bundle = certify_draft(draft, tuned, held_out, policy=policy, seed=0)
    return bundle.with_card(model_card(bundle))
