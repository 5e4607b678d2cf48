"""Building blocks that several heads share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm


def perceptron(
    widths: Sequence[int], *, dropout: float = 0.0, spectral: bool = False, layer_norm: bool = False
) -> nn.Sequential:
    """Dense layers through `widths`, with leaky ReLUs between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        if layers:
            layers += [nn.LayerNorm(inputs)] * layer_norm
            layers += [nn.LeakyReLU(0.1), nn.Dropout(dropout)]
        dense = nn.Linear(inputs, outputs)
        layers.append(spectral_norm(dense) if spectral else dense)
    return nn.Sequential(*layers)


def side_by_side(perceptrons: Sequence[nn.Module]) -> nn.Sequential:
    """One perceptron that gives the joined outputs of several of one shape, on one input."""
    joined = nn.Sequential()
    for layers in zip(*(each.children() for each in perceptrons), strict=True):
        if dense := [layer for layer in layers if isinstance(layer, nn.Linear)]:
            weights = [layer.weight for layer in dense]
            weight = torch.block_diag(*weights) if joined else torch.cat(weights)
            joined.append(wide := nn.Linear(*reversed(weight.shape)))
            wide.weight = nn.Parameter(weight, requires_grad=False)
            wide.bias = nn.Parameter(torch.cat([layer.bias for layer in dense]), False)
        else:
            joined.append(layers[0])
    return joined


def unit_length(vectors: Tensor) -> Tensor:
    scaled: Tensor = vectors / (torch.linalg.vector_norm(vectors, dim=-1, keepdim=True) + 1e-12)
    return scaled


def fixed_masks(samples: int, width: int, *, rate: float, seed: int) -> Tensor:
    """Dropout masks as constants. A real dropout layer would vanish on export."""
    keep = torch.rand(samples, width, generator=torch.Generator().manual_seed(seed)) >= rate
    return keep / (1 - rate)
