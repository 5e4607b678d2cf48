"""What every backbone offers, and the built-in one."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages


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
        # By whole rows, which ONNX Runtime computes twenty times as fast as pixel by pixel.
        height, width = map(int, pixels.shape[1:3])
        rows = pixels.float().reshape(-1, height, 3 * width)
        mean, std = (each.expand(3).repeat(width) for each in (self.mean, self.std))
        return ((rows - mean) / std).view(-1, height, width, 3).permute(0, 3, 1, 2)

    def read(self, inputs: Tensor) -> list[Tensor]:
        raise NotImplementedError


class ConvBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, *, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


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
                ConvBlock(3, first, stride=2 if min(sample.shape[1:3]) >= 32 else 1),
                nn.Sequential(ConvBlock(first, second, stride=2), ConvBlock(second, second)),
                nn.Sequential(ConvBlock(second, third, stride=2), ConvBlock(third, third)),
                ConvBlock(third, fourth, stride=2),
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


def channel_means(stage: Tensor) -> Tensor:
    return stage.float().mean(dim=(2, 3)) if stage.ndim > 2 else stage.float()
