"""Random changes that keep the label, made on the device a batch at a time."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from demur_training.recipe import Augmentation

_SHIFT = 0.07
_TILT = math.radians(10)
_ZOOM = 0.1
_EXPOSURE = {"flips": 0.03, "upright": 0.08}
_TINT = 0.01


def augment(pixels: Tensor, kind: Augmentation) -> Tensor:
    """Take (batch, side, side, 3) uint8 and return the same as floats from 0 to 255.

    `flips` mirrors and turns by quarters. `upright` tilts and zooms half of the images a little.
    Both shift by whole pixels, which keeps the picture as sharp as it will be when served.
    """
    count, side = pixels.shape[:2]
    device = pixels.device

    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(count, *shape, device=device) - 1

    if kind == "flips":
        angle = torch.randint(4, [count], device=device) * (math.pi / 2)
        mirror, zoom = torch.where(uniform() < 0, -1, 1), torch.ones_like(angle)
    else:
        chosen = uniform() < 0
        angle, zoom = chosen * uniform() * _TILT, torch.exp(chosen * uniform() * _ZOOM)
        mirror = torch.ones_like(angle)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    across = (torch.stack([cos, sin], dim=1) * mirror[:, None])[:, None, None]
    down = torch.stack([-sin, cos], dim=1)[:, None, None]
    shift = (uniform(1, 1, 2) * (_SHIFT * side + 0.5)).round() * 2 / side
    line = ((torch.arange(side, device=device) + 0.5) * 2 / side - 1)[:, None]
    moved = grid_sample(
        pixels.permute(0, 3, 1, 2).float(),
        across * line + (down * line[:, None] + shift),
        mode="nearest" if kind == "flips" else "bilinear",
        padding_mode="reflection",
        align_corners=False,
    )
    gain = torch.exp(1.7 * (_EXPOSURE[kind] * uniform(1, 1, 1) + _TINT * uniform(3, 1, 1)))
    return moved.mul_(gain).clamp_(max=255).permute(0, 2, 3, 1).contiguous()
