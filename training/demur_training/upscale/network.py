"""A small residual network that corrects bicubic enlargement, with CUPID before its last block.

Every layer is a convolution, so an output depends only on the input pixels within `REACH`.
That is what lets a large image be served in tiles without seams.
"""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle

from demur_training.methods.base import Tensors
from demur_training.methods.plug_in import PlugIn, cupid_loss

_WIDTH = 32
_FRONT_BLOCKS = 3
# The 3x3 convolutions on the longest path: the front, the plug-in's two blocks, and the tail.
REACH = (1 + 2 * _FRONT_BLOCKS) + 4 + 3
# Corrections are a few percent of the range, and the layers learn best near unit size.
_GAIN = 0.1


def to_unit(pixels: Tensor) -> Tensor:
    """uint8 with channels last, to channels first in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = _convolution(_WIDTH, _WIDTH), _convolution(_WIDTH, _WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = features + self.second(self.first(features).relu())
        return total


class Enlarger(nn.Module):
    """The base model, split at the plug-in's cut. Images are in [0, 1]."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.entry = _convolution(3, _WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(_FRONT_BLOCKS + 1)))
        self.exit = _convolution(_WIDTH, 3 * scale**2)
        nn.init.zeros_(self.exit.weight)
        assert self.exit.bias is not None
        nn.init.zeros_(self.exit.bias)
        self.kernels = nn.Buffer(_bicubic_kernels(scale), persistent=False)

    def bicubic(self, small: Tensor) -> Tensor:
        """The skip that crosses the cut, before its pixel shuffle."""
        return conv2d(pad(small, [2] * 4, mode="replicate"), self.kernels)

    def front(self, small: Tensor) -> Tensor:
        features: Tensor = self.blocks[:-1](self.entry((small - 0.5) * 4))
        return features

    def tail(self, features: Tensor, skip: Tensor) -> Tensor:
        return pixel_shuffle(skip + _GAIN * self.exit(self.blocks[-1](features)), self.scale)

    def forward(self, small: Tensor) -> Tensor:
        return self.tail(self.front(small), self.bicubic(small))


class UpscaleNetwork(nn.Module):
    """What is exported: uint8 pixels to the image and its two maps."""

    def __init__(self, base: Enlarger) -> None:
        super().__init__()
        self.base = base
        self.plug_in = PlugIn(_WIDTH, 1, spatial=True, width=_WIDTH)
        self.variance = nn.Conv2d(_WIDTH, 3 * base.scale**2, 1)
        self.plug_in.variance = nn.Sequential(
            _convolution(_WIDTH, _WIDTH), nn.ReLU(), self.variance, nn.PixelShuffle(base.scale)
        )

    def start_variance_at(self, variance: float) -> None:
        """Set the first predicted variance, which would otherwise be a hundred times too high."""
        # The inverse of `bounded_log_var`, short of its floor.
        raw = 7 * math.atanh(max((math.log(variance) + 3) / 7, -0.95))
        assert self.variance.bias is not None
        nn.init.constant_(self.variance.bias, raw)

    def loss(
        self,
        features: Tensor,
        skip: Tensor,
        output: Tensor,
        truth: Tensor,
        *,
        deviation_weight: float,
    ) -> Tensors:
        moved = self.plug_in(features)
        perturbed = self.base.tail(moved.features, skip)
        return cupid_loss(
            output=output,
            perturbed=perturbed,
            residual=truth - perturbed,
            log_var=moved.log_var,
            deviation=moved.deviation,
            deviation_weight=deviation_weight,
        )

    def forward(self, pixels: Tensor) -> Tensors:
        small = to_unit(pixels)
        features, skip = self.base.front(small), self.base.bicubic(small)
        moved = self.plug_in(features)
        return served_outputs(
            output=self.base.tail(features, skip),
            perturbed=self.base.tail(moved.features, skip),
            log_var=moved.log_var,
        )


def served_outputs(*, output: Tensor, perturbed: Tensor, log_var: Tensor) -> Tensors:
    """The graph's outputs, in 8-bit levels: in [0, 1] the maps would be too small to probe."""
    return {
        "image": 255 * output.permute(0, 2, 3, 1),
        "aleatoric": 255**2 * log_var.exp().mean(dim=1),
        "epistemic": 255 * (output - perturbed).abs().mean(dim=1),
    }


def _bicubic_kernels(scale: int) -> Tensor:
    """Pillow's bicubic filter, read off its response to one bright pixel."""
    impulse = Image.fromarray(np.pad(np.ones((1, 1), np.float32), 4))
    enlarged = np.array(impulse.resize((9 * scale, 9 * scale), Image.Resampling.BICUBIC))
    response = torch.tensor(enlarged).view(9, scale, 9, scale)[2:-2, :, 2:-2]
    phases = response.permute(1, 3, 0, 2).flip(2, 3)
    return torch.einsum("oi,abyx->oabiyx", torch.eye(3), phases).reshape(-1, 3, 5, 5)
