"""Three families of torch models, wrapped as their owners would, and `demur layers`."""

from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import demur_training
from demur import UsageError, load
from support import pretrained, tiny

NEW = tiny.draw(40, seed=21)[0]


def as_input(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def fit_head(head, features_of, count=150):
    """Least squares, on images that wrapping never sees."""
    images, labels = tiny.draw(count, seed=20)
    with torch.no_grad():
        features = features_of(images).double()
        mean = features.mean(dim=0)
        centred = features - mean
        ridge = 1e-3 * centred.square().sum() * torch.eye(len(mean))
        weights = torch.linalg.solve(
            centred.T @ centred + ridge, centred.T @ (6 * torch.eye(3).double()[labels])
        )
        head.weight.copy_(weights.T)
        head.bias.copy_(-mean @ weights)


def assert_serves(model, logits, images=NEW):
    answers = model.predict_many(images, channels="rgb")
    assert [a.best_guess for a in answers] == [tiny.CLASSES[i] for i in logits.argmax(dim=1)]
    assert model.info.methods == [
        "softmax",
        "cupid",
        "appearance",
        "dropout",
        "mahalanobis",
        "quality",
    ]
    assert np.ptp([a.methods["cupid"]["epistemic"] for a in answers]) > 0
    assert all(a.uncertainty.per_class and a.ood for a in answers)


class Homemade(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 12, 3, 2), nn.BatchNorm2d(12), nn.Tanh())
        self.block = nn.Sequential(nn.Conv2d(12, 12, 1), nn.Tanh(), nn.Dropout(0.5))
        self.head = nn.Linear(12, 3)

    def features(self, images):
        maps = self.stem(images)
        return (maps + self.block(maps)).mean(dim=(2, 3))

    def forward(self, images):
        return self.head(self.features(images)).softmax(dim=1)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("few"), 60, seed=22)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """The pretrained ResNet-18 with a new head, and its weights file."""
    pretrained.require("timm/resnet18.a1_in1k")
    module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3).eval()
    fit_head(module.fc, lambda x: module.forward_head(module.forward_features(as_input(x)), True))
    file = tmp_path_factory.mktemp("resnet") / "weights.safetensors"
    save_file(module.state_dict(), file)
    return module, file


@pytest.mark.slow
def test_a_users_own_module_is_wrapped_and_left_as_it_was(tmp_path, held_back):
    torch.manual_seed(0)
    module = Homemade().eval()
    fit_head(module.head, lambda images: module.features(as_input(images)))
    probabilities = module(as_input(NEW))
    before = {name: value.clone() for name, value in module.train().state_dict().items()}
    model = demur_training.wrap(
        module,
        held_back,
        out=tmp_path / "own",
        size=16,
        layer="block.0",
        classes=tiny.CLASSES,
        output="probabilities",
        risk=0.2,
    )
    assert_serves(model, probabilities)
    assert 0.2 in [each.risk for each in model.info.certificates]
    assert "after the layer block.0" in next((tmp_path / "own").glob("*.md")).read_text()
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert module.training
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())


@pytest.mark.slow
def test_a_resnet_is_wrapped_from_its_name_and_weights(tmp_path, few, resnet, demur):
    module, file = resnet
    flags = ["--backbone", "resnet18", "--size", 16, "--classes", "red,green,blue"]
    run = demur("wrap", file, few, *flags, "--layer", "layer4.1.conv1", "--out", tmp_path / "out")
    assert run.code == 3, run.err  # 36 images certify nothing
    assert_serves(load(tmp_path / "out"), module(as_input(NEW)))


@pytest.mark.slow
def test_dinov2_with_a_linear_head_is_cut_between_its_blocks(tmp_path, few):
    from transformers import Dinov2ForImageClassification

    pretrained.require("facebook/dinov2-small")
    # The first three of its twelve blocks are enough to tell colours apart.
    module = Dinov2ForImageClassification.from_pretrained(
        "facebook/dinov2-small", num_labels=3, num_hidden_layers=3
    ).eval()
    images = NEW[:, :14, :14]

    def features(images):
        tokens = module.dinov2(as_input(images[:, :14, :14])).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    fit_head(module.classifier, features)
    model = demur_training.wrap(module, few, out=tmp_path / "out", size=14, classes=tiny.CLASSES)
    assert_serves(model, module(as_input(images)).logits, images)
    assert "dinov2.encoder.layer.1." in next((tmp_path / "out").glob("*.md")).read_text()


@pytest.mark.slow
def test_layers_plots_both_scores_beside_the_softmax(tmp_path, few, resnet, demur):
    flags = ["--backbone", "resnet18", "--size", 16, "--classes", "red,green,blue", "--json"]
    cuts = ["layer4", "global_pool"]
    plot = tmp_path / "depth.svg"
    found = demur(
        "layers", resnet[1], few, *flags, "--layers", ",".join(cuts), "--out", plot
    ).json()
    assert found["images"] == 9  # the smallest tune split, which wrap never calibrates on
    assert [each["layer"] for each in found["layers"]] == cuts
    targets = ["errors", "foreign"] if found["errors"] else ["foreign"]
    assert list(found["softmax"]) == list(found["layers"][0]["epistemic"]) == targets
    drawn = [each.get("data-series") for each in ElementTree.parse(plot).iter()]
    assert list(filter(None, drawn)) == ["aleatoric", "epistemic", "softmax"] * len(targets)


@pytest.mark.parametrize(
    "wrong",
    [
        {"risk": 5},
        {"size": 0},
        {"fit": "pad"},
        {"critical": "red"},
        {"output": "odds"},
        {"layout": "chw"},
    ],
)
def test_the_library_checks_what_the_command_would(tmp_path, few, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        demur_training.wrap(Homemade(), few, **{"out": tmp_path / "out", "size": 16} | wrong)
