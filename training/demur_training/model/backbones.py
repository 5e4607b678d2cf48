"""What every backbone offers, and the built-in one."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages

SUMMARY = "summary"
"""All that heads read of an image, as one vector: each stage's means, then the mean colour."""


class Backbone(nn.Module):
    """Turns pixels into one feature map, or one vector, a stage, shallowest first."""

    widths: Sequence[int]
    """Channels of each stage."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are on the 0 to 1 scale."""
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor(mean, dtype=torch.float32))
        self.std = nn.Buffer(255 * torch.tensor(std, dtype=torch.float32))

    def forward(self, pixels: Tensor, *masks: Tensor) -> list[Tensor]:
        """`pixels` is (batch, height, width, 3), from 0 to 255."""
        inputs = self.normalise(pixels)
        # Only the backbone is mixed precision: the heads take differences of close numbers.
        mixed = self.training and inputs.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast("cuda", torch.bfloat16) if mixed else nullcontext():
            return self.read(inputs, *masks)

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)

    def read(self, inputs: Tensor) -> list[Tensor]:
        raise NotImplementedError


class SmallCnn(Backbone):
    """Six convolutions in four stages: 0.33 million weights, 16 million products at 56 px."""

    widths = (32, 48, 96, 192)

    def __init__(self, train: LabelledImages) -> None:
        # One whole-number mean for all channels, so that int8 can take pixels as they are.
        sample = train.pixels(slice(None, None, 1 + len(train) // 256))
        super().__init__([round(sample.mean()) / 255], [max(float(sample.std()), 1) / 255])
        first, second, third, fourth = self.widths
        self.stages = nn.ModuleList(
            [
                _convolution(3, first, stride=2 if min(sample.shape[1:3]) >= 32 else 1),
                nn.Sequential(_convolution(first, second, stride=2), _convolution(second, second)),
                nn.Sequential(_convolution(second, third, stride=2), _convolution(third, third)),
                _convolution(third, fourth, stride=2),
            ]
        )

    def read(self, inputs: Tensor, *masks: Tensor) -> list[Tensor]:
        """`masks`, one (batch, channels) a stage, drop whole channels."""
        maps = []
        for depth, stage in enumerate(self.stages):
            inputs = stage(inputs)
            if masks:
                inputs = inputs * masks[depth][:, :, None, None]
            maps.append(inputs)
        return maps


class AbsentBackbone(Backbone):
    """Holds a frozen backbone's place in a network that is given summaries, never pixels."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__([0], [1])
        self.widths = widths


class Summariser(nn.Module):
    """A backbone as a network of its own, from pixels to their summary."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.train(backbone.training)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        means = [channel_means(each) for each in self.backbone(pixels)]
        return {SUMMARY: torch.cat([*means, mean_colour(pixels)], dim=1)}


def channel_means(stage: Tensor) -> Tensor:
    return stage.float().mean(dim=(2, 3)) if stage.ndim > 2 else stage.float()


def mean_colour(pixels: Tensor) -> Tensor:
    # Every seventh row is enough, and beside a small backbone the rest would cost time.
    return pixels[:, 2::7].float().mean(dim=1).mean(dim=1)


def _convolution(inputs: int, outputs: int, *, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
