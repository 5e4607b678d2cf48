"""The quality head: known, spoilt or foreign, from the mean colour and each stage's means.

It is fitted after the trunk is frozen, so spoilt and foreign images cost the classifier nothing.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from demur.datasets.synthetic.quality_examples import altered_copies
from demur.scores.quality import FOREIGN, KNOWN
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.layers import perceptron
from demur_training.model.frozen import Frozen
from demur_training.model.trunk import Features

_MAX_SYNTHETIC = 8000
_BATCH = 256
_EPOCHS = 25
_MIN_STEPS = 200
# Keeps the head from leaning on differences as small as a re-encoding or int8 rounding makes.
_FEATURE_NOISE = 0.1
# Green, and how far red and blue are from it.
_COLOUR_AXES = ((0.0, 1.0, 0.0), (1.0, -1.0, 0.0), (0.0, -1.0, 1.0))


class Quality(Method):
    classifies = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        width = sum(setup.trunk.backbone.widths) + 3
        self.colour_axes = nn.Buffer(torch.tensor(_COLOUR_AXES).T)
        self.mean = nn.Buffer(torch.zeros(width), persistent=False)
        self.head = perceptron((width, 64, 32, 3))

    def forward(self, features: Features) -> Tensors:
        return {"quality_logits": self.head(self._summary(features) - self.mean)}

    def fit_frozen(self, frozen: Frozen) -> None:
        data = frozen.train.data
        count = min(2 * len(data), _MAX_SYNTHETIC)
        examples = [(frozen.gather(frozen.train, self._summary)[0], KNOWN)]
        for batches, label in altered_copies(data, count=count, batch=128, rng=frozen.rng):
            examples.append((frozen.gather_pixels(batches, self._summary), label))
        if (real := frozen.real_outliers) is not None:
            chunks = np.array_split(real[:count], 1 + min(len(real), count) // 128)
            examples.append((frozen.gather_pixels(chunks, self._summary), FOREIGN))
        summaries = torch.cat([each for each, _ in examples])
        labels = torch.cat([torch.full([len(each)], label) for each, label in examples])
        self.mean.copy_(summaries.mean(dim=0))
        spread = summaries.std(dim=0) + 1e-3
        self._fit_head((summaries - self.mean) / spread, labels.to(summaries.device))
        # The first layer takes over the scaling. Centring there too would cost float32 digits.
        self.head[0].get_parameter("weight").div_(spread)

    def _summary(self, features: Features) -> Tensor:
        # The mean colour as logarithms, where darkness is one direction and a tint is across it.
        # The backbone, which never saw a dark picture, confuses the two.
        colour = features.pixels[:, 2::7].float().mean(dim=1).mean(dim=1)
        return torch.cat([*features.stage_means, (colour + 1).log() @ self.colour_axes], dim=1)

    def _fit_head(self, inputs: Tensor, labels: Tensor) -> None:
        steps = max(_EPOCHS * len(inputs) // _BATCH, _MIN_STEPS)
        optimiser = torch.optim.AdamW(self.head.parameters(), weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
        self.head.requires_grad_(True)
        with torch.enable_grad():
            for rows in torch.randint(len(inputs), (steps, _BATCH)):
                batch = inputs[rows]
                logits = self.head(batch + _FEATURE_NOISE * torch.randn_like(batch))
                optimiser.zero_grad()
                cross_entropy(logits, labels[rows], label_smoothing=0.01).backward()
                optimiser.step()
                schedule.step()
        self.head.requires_grad_(False)
