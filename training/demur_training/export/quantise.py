"""An int8 copy of the built-in network, for CPUs.

It is written here, not by ONNX Runtime's quantiser, so that pixels enter the first convolution
as they are and each stage's channel means are summed exactly, in integers.
"""

import numpy as np
import torch
from onnx import ModelProto, TensorProto
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from demur.encoders.encoder import LAYER
from demur.encoders.graphs import part
from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels
from demur_training.model.backbones import ConvBlock, SmallCnn

# 7 bits: without VNNI, x86 sums pairs of 8-bit products in 16 bits, and CPUs would disagree.
WEIGHT_LIMIT = 63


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
    value = build.op("Transpose", INPUT_NAME, perm=[0, 3, 1, 2])
    scale, zero = np.float32(1 / backbone.std.item()), np.uint8(round(backbone.mean.item()))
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
            value = build.op(
                "QLinearConv",
                *(value, scale, zero),
                *(rounded, steps, np.zeros(len(weights), np.int8)),
                *(next_scale, next_zero),
                np.rint(bias / (scale * steps)).astype(np.int32),
                strides=list(convolution.stride),
                pads=[1] * 4,
            )
            scale, zero = next_scale, next_zero
        channels, area = activations.shape[1], activations[0, 0].numel()
        channels_last = build.op("Transpose", value, perm=[0, 2, 3, 1])
        rows = build.op("Reshape", channels_last, [-1, area, channels])
        sums = build.op("MatMulInteger", np.ones(area, np.uint8), rows)
        build.op("Mul", build.op("Cast", sums, to=TensorProto.FLOAT), scale / area, name=layer)
