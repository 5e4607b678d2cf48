"""Networks that turn an image into feature maps, one a stage, shallowest first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from demur.schema.errors import ModelError, UsageError
from demur_training.recipe import SMALL


class Backbone(nn.Module):
    widths: Sequence[int]
    """Channels of each stage's map."""
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None
    """The mean and deviation, on the 0 to 1 scale, that pretrained weights expect."""


class SmallCnn(Backbone):
    """Six convolutions in four stages: 0.33 million weights, 16 million products at 56 px."""

    widths = (32, 48, 96, 192)

    def __init__(self, size: int) -> None:
        super().__init__()
        first, second, third, fourth = self.widths
        self.stages = nn.ModuleList(
            [
                _convolution(3, first, stride=2 if size >= 32 else 1),
                nn.Sequential(_convolution(first, second, stride=2), _convolution(second, second)),
                nn.Sequential(_convolution(second, third, stride=2), _convolution(third, third)),
                _convolution(third, fourth, stride=2),
            ]
        )

    def forward(self, inputs: Tensor, masks: Sequence[Tensor] | None = None) -> list[Tensor]:
        """`masks`, one (batch, channels) a stage, drop whole channels."""
        maps = []
        for depth, stage in enumerate(self.stages):
            inputs = stage(inputs)
            if masks:
                inputs = inputs * masks[depth][:, :, None, None]
            maps.append(inputs)
        return maps


class TimmBackbone(Backbone):
    def __init__(self, name: str, size: int, *, pretrained: bool) -> None:
        import timm

        super().__init__()
        config = timm_config(name)
        options: dict[str, Any] = {"img_size": size} if config.get("fixed_input_size") else {}
        try:
            self.model = timm.create_model(name, pretrained, features_only=True, **options)
        except Exception as error:  # the hub's and timm's errors share no base
            raise ModelError(f"timm cannot load {name} at {size} px: {error}") from error
        self.normalisation = config["mean"], config["std"]
        self._channels_last = str(getattr(self.model, "output_fmt", "")).endswith("NHWC")
        with torch.no_grad():
            self.widths = [each.shape[1] for each in self.eval()(torch.zeros(1, 3, size, size))]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        maps = self.model(inputs)
        return [each.permute(0, 3, 1, 2) if self._channels_last else each for each in maps]


def create_backbone(name: str, size: int, *, pretrained: bool = True) -> Backbone:
    return SmallCnn(size) if name == SMALL else TimmBackbone(name, size, pretrained=pretrained)


def default_size(name: str) -> int:
    # A quarter of 224, which a JPEG decoder produces directly.
    return 56 if name == SMALL else int(timm_config(name)["input_size"][-1])


def timm_config(name: str) -> dict[str, Any]:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known model with an unknown tag
        config = None
    if config is None:
        raise UsageError(
            f"--backbone must be {SMALL} or a timm name such as resnet18.a1_in1k, not {name!r}."
        )
    return dict(config.to_dict())  # type: ignore[no-untyped-call]


def _convolution(inputs: int, outputs: int, *, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
