"""The short cuts that the exported heads take give what the plain forms give."""

import pytest
import torch
from torch.testing import assert_close

from demur_training.methods.layers import ClassDistances, perceptron, side_by_side


@pytest.mark.parametrize("widths", [(6, 3), (6, 5, 3), (6, 5, 4, 3)])
def test_perceptrons_side_by_side_give_each_one_s_outputs(widths):
    torch.manual_seed(0)
    parts = [perceptron(widths, dropout=0.5).eval() for _ in range(3)]
    inputs = torch.randn(7, widths[0])
    expected = torch.cat([part(inputs) for part in parts], dim=1)
    assert_close(side_by_side(parts)(inputs), expected)


@pytest.mark.parametrize("spread", [1, 1000])
def test_the_nearest_distance_is_the_least_of_all_however_far_apart_the_classes(spread):
    torch.manual_seed(0)
    means, mixing = spread * torch.randn(5, 8).double(), torch.randn(8, 8).double()
    distances = ClassDistances(8, 5)
    distances.fit(means, mixing @ mixing.T + torch.eye(8))
    points = means.repeat(40, 1).float() + torch.randn(200, 8)
    assert_close(distances.nearest(points)[:, 0], distances(points).amin(dim=1).sqrt())
