import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from demur.upscale.figures import sparsification_error
from demur.upscale.maps import grey_levels, scale_around
from demur_training.methods.plug_in import cupid_loss
from demur_training.upscale.network import REACH, Enlarger, UpscaleNetwork, served_outputs, to_unit


def two_pixels(*values):
    return torch.tensor(values).view(1, 1, 1, 2)


WORKED = {
    "output": two_pixels(0.3, 0.6),
    "perturbed": two_pixels(0.25, 0.7),
    "log_var": two_pixels(0.01, 0.04).log(),
}


def random_network(scale=2):
    torch.manual_seed(0)
    network = UpscaleNetwork(Enlarger(scale)).requires_grad_(False)
    for layer in (network.base.exit, network.plug_in.reconstruct):
        layer.weight.normal_(std=0.1)
    return network


def test_the_worked_losses():
    residual = two_pixels(0.2, 0.8) - WORKED["perturbed"]
    terms = cupid_loss(**WORKED, residual=residual, deviation=torch.tensor([0.5]))
    found = [terms[name].item() for name in ("epistemic", "aleatoric", "loss")]
    assert found == pytest.approx([0.07, -1.831012, 0.053521], abs=1e-5)


def test_the_worked_maps():
    served = served_outputs(**WORKED)
    assert (served["epistemic"] / 255).flatten().tolist() == pytest.approx([0.05, 0.1], abs=1e-5)
    assert (served["aleatoric"] / 255**2).flatten().tolist() == pytest.approx([0.01, 0.04])


def test_the_difference_is_taken_before_clipping():
    beyond = {"output": two_pixels(1.2, -0.1), "perturbed": two_pixels(1.1, -0.3)}
    epistemic = served_outputs(**WORKED | beyond)["epistemic"]
    assert (epistemic / 255).flatten().tolist() == pytest.approx([0.1, 0.2], abs=1e-5)


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_an_untrained_network_is_bicubic(scale):
    small = np.random.default_rng(0).integers(80, 170, (1, 9, 11, 3), np.uint8)
    found = Enlarger(scale)(to_unit(torch.tensor(small)))[0].permute(1, 2, 0).detach() * 255
    wanted = Image.fromarray(small[0]).resize((11 * scale, 9 * scale), Image.Resampling.BICUBIC)
    inner = slice(2 * scale, -2 * scale)
    assert np.abs(found.numpy() - np.array(wanted))[inner, inner].max() < 1.2


def test_the_plug_in_leaves_the_image_alone_and_without_a_step_has_no_doubt(discs):
    network, pixels = random_network(), torch.tensor(discs(12, 9)[None])
    served = network(pixels)
    assert torch.equal(served["image"], 255 * network.base(to_unit(pixels)).permute(0, 2, 3, 1))
    assert served["epistemic"].min() > 0
    network.plug_in.eps = 0
    assert not network(pixels)["epistemic"].any()


def test_the_reach_is_exactly_how_far_a_pixel_acts():
    pixels = torch.full((1, 1, 41, 3), 100.0)
    pixels[0, 0, 0] = torch.nan  # spreads to everything that depends on it, however weakly
    touched = [
        each[0, 0].isnan().nonzero()[:, 0].max() for each in random_network()(pixels).values()
    ]
    assert max(touched) // 2 == REACH


def test_sparsification_error_by_hand():
    error = np.float32([1, 2, 3])
    assert sparsification_error(score=error**2, error=error) == 0
    # Keeping 1, 2 and 3 pixels leaves means of 3, 2.5 and 2, where the best are 1, 1.5 and 2.
    assert sparsification_error(score=-error, error=error) == pytest.approx(0.5)


@given(typical=st.floats(1e-4, 1e4), ratio=st.floats(0.1, 100))
def test_a_grey_level_is_within_two_percent_of_its_value(typical, ratio):
    scale = scale_around(typical)
    [level] = grey_levels(np.float32([typical * ratio]), scale)
    decoded = scale.low * (scale.high / scale.low) ** (level / 255)
    assert decoded == pytest.approx(typical * ratio, rel=0.02)
