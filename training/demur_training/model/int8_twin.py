"""A float copy of the built-in trunk that rounds and clips as its int8 graph will."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from demur.datasets.labelled import LabelledImages
from demur_training.model.backbones import SmallCnn
from demur_training.model.trunk import Trunk

# 7 bits: without VNNI, x86 sums pairs of 8-bit products in 16 bits, and CPUs would disagree.
WEIGHT_LIMIT = 63


@torch.no_grad()
def int8_twin(trunk: Trunk, train: LabelledImages) -> Trunk | None:
    """Copy `trunk`, with ranges measured on `train`. None if this trunk is never quantised."""
    if not isinstance(trunk.backbone, SmallCnn) or trunk.channel_dropout:
        return None
    twin = copy.deepcopy(trunk)
    pixels = torch.tensor(train.pixels(slice(None, None, 1 + len(train) // 256)))
    activations = twin.backbone.normalise(pixels.to(twin.backbone.mean))
    for block in blocks(twin):
        activations = block(activations)
        convolution, norm = block[0], block[1]
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        fused = fuse_conv_bn_eval(convolution, norm)
        steps = weight_steps(fused.weight)
        fused.weight.copy_((fused.weight / steps).round() * steps)
        # The images' largest values vary far more than their typical ones, so the rare peak goes.
        ceiling = max(activations.amax(dim=(1, 2, 3)).quantile(0.99).item(), 1e-6)
        block[0], block[1] = fused, nn.Hardtanh(0, ceiling)
        del block[2]
    return twin


def weight_steps(weights: Tensor) -> Tensor:
    return weights.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-6) / WEIGHT_LIMIT


def blocks(trunk: Trunk) -> list[nn.Sequential]:
    """Each convolution with the layers that follow it."""
    sequences = [each for each in trunk.backbone.modules() if isinstance(each, nn.Sequential)]
    return [each for each in sequences if isinstance(each[0], nn.Conv2d)]
