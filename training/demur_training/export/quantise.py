"""An int8 copy of the built-in network, for CPUs.

It is written here, not by ONNX Runtime's quantiser, so that pixels enter the first convolution
as they are and each stage's channel means are summed exactly, in integers.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, TensorProto
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from demur.encoders.encoder import LAYER
from demur.encoders.graphs import part
from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels, Vectors
from demur_training.model.backbones import ConvBlock, SmallCnn

# 7 bits: without VNNI, x86 sums pairs of 8-bit products in 16 bits, and CPUs would disagree.
WEIGHT_LIMIT = 63


class _Kernel(NamedTuple):
    weights: NDArray[np.int8]
    steps: Vectors
    bias: NDArray[np.int32]
    strides: Sequence[int]
    pads: Sequence[int]


def quantise(encoder: ModelProto, backbone: SmallCnn, samples: Pixels) -> ModelProto | None:
    """The ranges are measured on `samples`. None if a head reads more than channel means."""
    outputs = [each.name for each in encoder.graph.output]
    layers = [f"{LAYER}{depth}" for depth in range(len(backbone.stages))]
    heads = part(encoder, outputs, given=layers).graph
    if any(INPUT_NAME in node.input for node in heads.node):
        return None
    build = Builder.blank(encoder, shape=samples.shape[1:3], scope="int8")
    _add_backbone(build, backbone, samples, layers)
    return part(build.model, outputs, then=heads)


@torch.no_grad()
def _add_backbone(build: Builder, backbone: SmallCnn, samples: Pixels, layers: list[str]) -> None:
    value, scale = INPUT_NAME, np.float32(1 / backbone.std.item())
    zero = np.uint8(round(backbone.mean.item()))
    activations = backbone.normalise(torch.tensor(samples))
    for layer, stage in zip(layers, backbone.stages, strict=True):
        for block in (each for each in stage.modules() if isinstance(each, ConvBlock)):
            activations, (convolution, norm, _) = block(activations), block
            assert isinstance(convolution, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            fused = fuse_conv_bn_eval(convolution, norm).state_dict()
            weights, bias = fused["weight"].numpy(), fused["bias"].numpy()
            steps = np.abs(weights).max(axis=(1, 2, 3)).clip(min=1e-6) / WEIGHT_LIMIT
            rounded = np.rint(weights / steps[:, None, None, None]).astype(np.int8)
            # The images' largest values vary far more than their typical ones: the rare peak goes.
            ceiling = max(activations.amax(dim=(1, 2, 3)).quantile(0.99).item(), 1e-6)
            # With a zero point of 0, the output's own clamp is the ReLU.
            next_scale, next_zero = np.float32(ceiling / 255), np.uint8(0)
            rounded_bias = np.rint(bias / (scale * steps)).astype(np.int32)
            kernel = _Kernel(rounded, steps, rounded_bias, convolution.stride, [1] * 4)
            add = partial(_convolve, build, scales=(scale, zero, next_scale, next_zero))
            if value == INPUT_NAME and convolution.stride == (2, 2) and samples.shape[2] % 4 == 0:
                fours = build.op(
                    "Reshape", value, [-1, samples.shape[1], samples.shape[2] // 4, 12]
                )
                pairs = add(fours, _for_four_pixels(kernel))
                value = build.op("Reshape", pairs, [-1, *activations.shape[2:], len(weights)])
            else:
                value = add(value, kernel)
            scale, zero = next_scale, next_zero
        channels, area = activations.shape[1], activations[0, 0].numel()
        rows = build.op("Reshape", value, [-1, area, channels])
        sums = build.op("MatMulInteger", np.ones(area, np.uint8), rows)
        build.op("Mul", build.op("Cast", sums, to=TensorProto.FLOAT), scale / area, name=layer)


def _convolve(build: Builder, value: str, kernel: _Kernel, *, scales: Sequence[np.generic]) -> str:
    """Channels come last. ONNX Runtime works that way too, so it drops both transposes."""
    weights, steps, bias, strides, pads = kernel
    value, zeros = build.op("Transpose", value, perm=[0, 3, 1, 2]), np.zeros(len(weights), np.int8)
    inputs: list[ArrayLike] = [*scales[:2], weights, steps, zeros, *scales[2:], bias]
    result = build.op("QLinearConv", value, *inputs, strides=list(strides), pads=pads)
    return build.op("Transpose", result, perm=[0, 2, 3, 1])


def _for_four_pixels(kernel: _Kernel) -> _Kernel:
    """The same sums, with four pixels as one of 12 channels, which gives two results side by side.

    ONNX Runtime's quickest kernel needs a multiple of four channels.
    """
    filters = len(kernel.weights)
    wide = np.zeros((2, filters, 3, 8, 3), np.int8)  # Over these four pixels and the four before.
    wide[0, :, :, 3:6] = wide[1, :, :, 5:8] = kernel.weights.transpose(0, 2, 3, 1)
    weights = wide.reshape(2 * filters, 3, 2, 12).transpose(0, 3, 1, 2)
    return _Kernel(weights, np.tile(kernel.steps, 2), np.tile(kernel.bias, 2), [2, 1], [1, 1, 1, 0])
