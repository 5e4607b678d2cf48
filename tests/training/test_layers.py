"""The short cuts that the exported heads take give what the plain forms give."""

import pytest
import torch
from torch.testing import assert_close

from demur_training.methods.layers import perceptron, side_by_side


@pytest.mark.parametrize("widths", [(6, 3), (6, 5, 3), (6, 5, 4, 3)])
def test_perceptrons_side_by_side_give_each_one_s_outputs(widths):
    torch.manual_seed(0)
    parts = [perceptron(widths, dropout=0.5).eval() for _ in range(3)]
    inputs = torch.randn(7, widths[0])
    expected = torch.cat([part(inputs) for part in parts], dim=1)
    assert_close(side_by_side(parts)(inputs), expected)
