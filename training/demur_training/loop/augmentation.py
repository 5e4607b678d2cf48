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


def augment(pixels: Tensor, kind: Augmentation, *, view: int | None = None) -> Tensor:
    """Take (batch, height, width, 3) uint8 and return the same as floats from 0 to 255.

    `flips` mirrors and turns. `upright` tilts and zooms half of the images a little.
    Both shift by whole pixels, which keeps the picture as sharp as it will be when served.
    Where an image gets only a few views, numbered from 1, each `view` is sure to differ.
    """
    count, height, width = pixels.shape[:3]
    device = pixels.device

    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(count, *shape, device=device) - 1

    if kind == "flips":
        turns = 4 if height == width else 2  # A quarter turn would cut an oblong's ends off.
        turn, mirrored = torch.randint(turns, [count], device=device), uniform() < 0
        if view is not None:
            turn, mirrored = turn.fill_(view // 2), mirrored.fill_(view % 2)
        angle = turn * (2 * math.pi / turns)
        mirror, zoom = torch.where(mirrored, -1, 1), torch.ones_like(angle)
    else:
        chosen = uniform() < (0 if view is None else 1)
        angle, zoom = chosen * uniform() * _TILT, torch.exp(chosen * uniform() * _ZOOM)
        mirror = torch.ones_like(angle)
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    across = (torch.stack([cos, sin], dim=1) * mirror[:, None])[:, None, None]
    down = torch.stack([-sin, cos], dim=1)[:, None, None]
    x, y = (
        (torch.arange(side, device=device) - (side - 1) / 2)[:, None] for side in (width, height)
    )
    reach = torch.cat([x[-1], y[-1]]) + 0.5
    shift = (uniform(1, 1, 2) * (2 * _SHIFT * reach + 0.5)).round()
    moved = grid_sample(
        pixels.permute(0, 3, 1, 2).float(),
        across / reach * x + (down * y[:, None] + shift) / reach,
        mode="nearest" if kind == "flips" else "bilinear",
        padding_mode="reflection",
        align_corners=False,
    )
    gain = torch.exp(1.7 * (_EXPOSURE[kind] * uniform(1, 1, 1) + _TINT * uniform(3, 1, 1)))
    return moved.mul_(gain).clamp_(max=255).permute(0, 2, 3, 1).contiguous()
