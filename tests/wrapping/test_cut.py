"""Cutting torch models at any layer, and exporting them with the plug-in."""

from collections import Counter

import numpy as np
import onnx
import pytest
import timm
import torch
from torch import nn

from demur.runtimes import open_runtime
from demur.schema.errors import ModelError, UsageError
from demur_training.export.graphs import trace_onnx
from demur_training.wrapping.attached import ModelWithPlugIn, fit_at
from demur_training.wrapping.cut import Cut
from demur_training.wrapping.frozen_model import FrozenModel
from demur_training.wrapping.torch_module import TorchModule
from support import tiny
from support.foreign_models import declared

IMAGES = tiny.draw(5, seed=3)[0]
FEW = tiny.labelled(12, seed=4)


class Awkward(nn.Module):
    """Skips across every cut, changes tensors in place, and puts the batch second for a while."""

    def __init__(self):
        super().__init__()
        self.stem, self.relu = nn.Conv2d(3, 4, 4, stride=4), nn.ReLU(inplace=True)
        self.inner, self.same = nn.Conv2d(4, 4, 3, padding=1), nn.Identity()
        self.attention, self.windows = nn.MultiheadAttention(4, 2), nn.Linear(4, 4)
        self.unused, self.head = nn.Linear(4, 4), nn.Linear(8, 3)

    def forward(self, images):
        first = self.relu(self.stem(images))
        skip = 2 * first
        skip += self.relu(self.inner(self.same(first)))
        tokens = skip.flatten(2).permute(2, 0, 1)
        tokens = (tokens + self.attention(tokens, tokens, tokens)[0]).transpose(0, 1)
        joined = images.new_zeros(len(images), 8)
        joined[:, :4] = self.windows(tokens.reshape(-1, 4, 4)).view(len(images), -1, 4).mean(1)
        joined[:, 4:] = first.mean((2, 3))
        return {"logits": self.head(joined), "embedding": joined}


def frozen(build):
    torch.manual_seed(0)
    return FrozenModel(build(), declared())


def small_vit():
    return timm.models.VisionTransformer(16, 4, num_classes=3, embed_dim=8, depth=3, num_heads=2)


def small_resnet():
    block, widths = timm.models.resnet.BasicBlock, (8, 8, 8, 8)
    return timm.models.ResNet(block, (1,) * 4, 3, channels=widths, zero_init_last=False)


@pytest.mark.slow
@pytest.mark.parametrize("build", [Awkward, small_vit, small_resnet])
def test_at_every_kind_of_layer_the_tail_does_what_the_whole_model_would(build):
    model, pixels = frozen(build), torch.tensor(IMAGES)
    ran = {}
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: ran.setdefault(name))
        for name, layer in list(model.module.named_modules())[1:]
    ]
    logits = model(pixels)
    for hook in hooks:
        hook.remove()
    assert len(ran) > 5
    repeats = ("blocks.0", "blocks.2", "layer1", "layer3", "layer4")
    for name in (name for name in ran if not name.startswith(repeats)):
        halves, calls = Cut(model, name)(pixels), []

        def halve(_layer, _inputs, output, calls=calls):
            calls.append(output)
            if len(calls) > 1:
                return None
            return (output[0] / 2, *output[1:]) if isinstance(output, tuple) else output / 2

        with model.layer(name).register_forward_hook(halve):
            wanted = model(pixels)
        assert len(halves.features) == len(pixels)
        assert torch.equal(halves.logits, logits), name
        assert torch.allclose(halves.tail(halves.features / 2), wanted, atol=1e-6), name
        assert torch.equal(halves.tail(halves.features), logits), name


@pytest.mark.parametrize(
    ("build", "stages"),
    [
        (small_resnet, ["conv1", "layer1", "layer2", "layer3", "layer4"]),
        (small_vit, ["patch_embed", "blocks.0", "blocks.1", "blocks.2"]),
        (Awkward, ["stem", "inner", "attention", "windows"]),
    ],
)
def test_stages_are_the_blocks_with_weights(build, stages):
    assert frozen(build).stages() == stages


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "layer"),
    [(Awkward, "inner"), (Awkward, "attention"), (Awkward, "windows"), (small_vit, "blocks.1.mlp")],
)
def test_the_exported_graph_takes_any_batch(build, layer):
    torch.manual_seed(0)
    wrapped = TorchModule(build(), declared(), layer=layer)
    graph = wrapped.encoder(FEW, seed=0).graphs["float32"].SerializeToString()
    found = open_runtime(graph, device="cpu").run(IMAGES[:4])
    assert found["logits"] == pytest.approx(
        wrapped.model(torch.tensor(IMAGES[:4])).numpy(), abs=1e-5
    )
    assert not np.array_equal(found["cupid_logits"], found["logits"])


def test_the_graph_runs_the_front_once_and_keeps_the_logits_to_the_bit():
    model = frozen(small_resnet)

    class Alone(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixels):
            return {"logits": self.model(pixels)}

    attached = ModelWithPlugIn(Cut(model, "layer3"), classes=3).requires_grad_(False)
    graphs = [trace_onnx(network.eval(), IMAGES[:1]) for network in (Alone(), attached)]
    before, after = (
        Counter(n.op_type for n in onnx.load_from_string(g).graph.node) for g in graphs
    )
    in_tail, in_plug_in = 3, 6
    assert after["Conv"] == before["Conv"] + in_tail + in_plug_in
    own, wrapped = (open_runtime(graph, device="cpu").run(IMAGES)["logits"] for graph in graphs)
    assert np.array_equal(own, wrapped)


@pytest.mark.slow
def test_fitting_runs_the_front_once_an_image_and_changes_no_weight():
    model, seen = frozen(small_resnet), []
    before = {name: value.clone() for name, value in model.state_dict().items()}
    cut = Cut(model, "layer3")
    model.module.conv1.register_forward_hook(lambda _layer, inputs, _: seen.append(len(inputs[0])))
    attached = fit_at(cut, FEW, seed=0)
    assert sum(seen) == len(FEW)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert not attached.has_linear_tail()
    assert fit_at(Cut(model, "layer4"), FEW, seed=0).has_linear_tail()


@pytest.mark.parametrize(
    ("layer", "message"), [("iner", "no layer 'iner'. Try inner"), ("unused", "does not depend on")]
)
def test_a_layer_that_cannot_be_cut_is_named(layer, message):
    with pytest.raises(UsageError, match=message):
        Cut(frozen(Awkward), layer)


def test_a_branch_on_the_images_values_is_refused():
    class Branching(nn.Sequential):
        def forward(self, images):
            return super().forward(images) * (2 if images[:, 0].mean() > images[:, 1].mean() else 1)

    module = Branching(nn.Flatten(), nn.Linear(768, 4), nn.Tanh(), nn.Linear(4, 3))
    with pytest.raises(ModelError, match="branches on an image's values"):
        TorchModule(module, declared()).encoder(tiny.labelled(16, seed=4), seed=0)
