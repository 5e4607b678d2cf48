"""What the int8 graphs fold together, they still compute."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from demur.encoders.graphs import Session
from demur.heads.builder import Builder
from demur.runtimes import open_runtime
from demur_training.export import quantise
from demur_training.export.graphs import export_onnx
from demur_training.export.quantise_pretrained import quantise_pretrained
from demur_training.model.frozen import freeze

PIXELS = np.random.default_rng(0).integers(256, size=(16, 6, 8, 3), dtype=np.uint8)


class Block(nn.Module):
    """A layer norm, a dense layer and a scale. `also` names a tensor that something else reads."""

    def __init__(self, also):
        super().__init__()
        self.norm, self.dense, self.also = nn.LayerNorm(24), nn.Linear(24, 24), also
        self.scale = nn.Parameter(torch.randn(24))
        self.norm.weight.data, self.norm.bias.data = torch.randn(24).exp(), torch.randn(24)
        self.dense.bias.data = torch.randn(24)

    def forward(self, pixels):
        normed = self.norm(pixels.float().flatten(2))
        product = self.dense(normed)
        return {
            "result": product * self.scale
            + {"normed": normed, "product": product}.get(self.also, 0)
        }


@pytest.mark.parametrize(("also", "factors"), [("nothing", 0), ("normed", 1), ("product", 1)])
def test_a_scale_is_folded_only_where_nothing_else_reads_its_tensor(also, factors):
    torch.manual_seed(0)
    freeze(block := Block(also))
    graph = quantise_pretrained(export_onnx(block, PIXELS[:3]), PIXELS)
    kinds = [node.op_type for node in onnx.load_from_string(graph).graph.node]
    assert (kinds.count("MatMulIntegerToFloat"), kinds.count("Mul")) == (1, factors)
    exact = block(torch.tensor(PIXELS))["result"].numpy()
    errors = open_runtime(graph, device="cpu").run(PIXELS)["result"] - exact
    assert np.abs(errors).mean() < 0.02 * exact.std((0, 1)).mean()
    assert np.abs(errors.mean((0, 1))).max() < 0.01


def test_four_pixels_at_once_give_the_same_sums():
    rng, like = np.random.default_rng(0), onnx.helper.make_model(onnx.GraphProto(), ir_version=9)
    like.opset_import[0].version = 18
    weights = rng.integers(-63, 64, (5, 3, 3, 3), np.int8)
    bias = rng.integers(-999, 999, 5, np.int32)
    kernel = quantise._Kernel(weights, rng.random(5) / 200, bias, [2, 2], [1] * 4)
    build = Builder.blank(like, shape=PIXELS.shape[1:3], scope="test")
    scales = np.float32(1), np.uint8(100), np.float32(1), np.uint8(128)
    fours = build.op("Reshape", "pixels", [-1, 6, 2, 12])
    for value, each in (("pixels", kernel), (fours, quantise._for_four_pixels(kernel))):
        result = quantise._convolve(build, value, each, scales=scales)
        build.graph.output.append(onnx.helper.make_empty_tensor_value_info(result))
    plain, wide = Session(build.model).run(PIXELS).values()
    assert plain.std() > 10
    assert np.array_equal(plain, wide.reshape(plain.shape))
