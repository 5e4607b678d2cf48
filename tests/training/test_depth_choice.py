"""A frozen backbone's depth and pooling are chosen from the train split, or by the user."""

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from threadpoolctl import threadpool_info, threadpool_limits

from demur import load
from demur.bundle.store import read_bundle
from demur.heads import quality
from demur.schema.errors import UsageError
from demur_training import train
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.trainer import Trainer
from demur_training.model.cross_validation import CrossValidation
from demur_training.model.pooling import Pool
from demur_training.workflows import train_classifier
from support import tiny


def features(labels, rng, *, signal):
    """`signal` is how far each class lies from the others."""
    centres = np.eye(labels.max() + 1, 16) * np.reshape(signal, (-1, 1))
    return (centres[labels] + rng.normal(size=(len(labels), 16))).astype(np.float32)


def chosen(labels, layers):
    folds = CrossValidation(labels, [str(row) for row in range(len(labels))])
    return folds.shallowest({d: folds.losses(layers[:d]) for d in range(1, len(layers) + 1)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("signals", "depth"), [((9, 9, 9), 1), ((1, 9, 9), 2), ((1, 1, 9), 3)])
def test_it_stops_where_the_classes_are_told_apart(signals, depth, seed):
    labels, rng = np.arange(400) % 4, np.random.default_rng(seed)
    assert chosen(labels, [features(labels, rng, signal=each) for each in signals]) == depth


@pytest.mark.parametrize(
    ("images", "spread", "loss", "depth"),
    [(10_000, 0.1, 0, 1), (200, 0, 1e-6, 1), (10_000, 0.1, 0.01, 2), (200, 0.5, 0, 2)],
    ids=["no loss", "next to none", "a small loss, beyond chance", "too noisy to tell"],
)
def test_a_loss_must_be_ruled_out(images, spread, loss, depth):
    folds = CrossValidation(np.arange(images) % 2, [str(row) for row in range(images)])
    excess = loss + spread * np.resize([1, 1, -1, -1], images)
    assert folds.shallowest({1: 1 + excess, 2: np.ones(images)}) == depth


def test_common_classes_hide_no_loss_on_a_rare_one():
    labels = (np.arange(2000) < 20).astype(int)
    folds = CrossValidation(labels, [str(row) for row in range(2000)])
    excess = np.where(labels, 0.99, -0.01)
    assert excess.mean() == pytest.approx(0)
    assert folds.shallowest({1: 1 + excess, 2: np.ones(2000)}) == 2


def test_an_image_is_not_predicted_from_its_own_group():
    rng = np.random.default_rng(0)
    labels, noise = rng.integers(2, size=100).repeat(3), rng.normal(size=(100, 16)).repeat(3, 0)
    by_group = CrossValidation(labels, [str(row // 3) for row in range(300)])
    by_image = CrossValidation(labels, [str(row) for row in range(300)])
    assert by_group.losses([noise]).mean() > 0.65 > 0.1 > by_image.losses([noise]).mean()


def test_whole_gives_each_channel_s_mean_and_spread():
    cells = torch.randn(2, 12, 5, generator=torch.Generator().manual_seed(0)) + 100
    wanted = torch.cat([cells.mean(1), cells.std(1, correction=0)], dim=1)
    assert torch.allclose(Pool((3, 4))(cells, ["whole"]), wanted, atol=1e-4)
    assert torch.equal(Pool((3, 4))(cells, ["whole"], cells[:, 0])[:, :5], cells[:, 0])


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """Options for one of timm's smallest transformers, which has six blocks."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("vit")
    save_file(timm.create_model("test_vit").state_dict(), folder / "model.safetensors")
    options = {"backbone": "test_vit", "weights": folder / "model.safetensors", "freeze": True}
    options |= {"size": 16, "cache": folder / "cache", "risk": 0.5, "epochs": 2}
    return options | {"methods": ["softmax", "quality"]}


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("colours"), 330, seed=3)


def trained(model):
    settings = read_bundle(model).manifest.provenance["training"]
    return settings["depth"], settings["pooling"]


@pytest.mark.parametrize(("depth", "words"), [(1, "--depth.* 2"), (7, "test_vit has 6 blocks")])
def test_a_depth_that_the_backbone_lacks_is_named(depth, words, frozen, colours, tmp_path):
    with pytest.raises(UsageError, match=words):
        train(colours, out=tmp_path / "model", depth=depth, **frozen)


@pytest.mark.parametrize("option", [{"depth": 2}, {"pooling": "whole"}])
def test_the_built_in_network_takes_neither(option, colours, tmp_path):
    with pytest.raises(UsageError, match="need a pretrained backbone"):
        train(colours, out=tmp_path / "model", **option)


@pytest.mark.slow
def test_a_flaw_in_a_corner_gets_a_shallow_network_that_pools_all(frozen, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(330):
        pixels = rng.integers(110, 140, (64, 64, 3), dtype=np.uint8)
        if flawed := number % 2:
            pixels[:16, :16] = (255, 0, 0)
        (folder := tmp_path / "data" / ("flawed" if flawed else "sound")).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(folder / f"{rng.bytes(4).hex()}.png")
    options = frozen | {"size": 64, "torchscript": True}
    train(tmp_path / "data", out=tmp_path / "auto", **options)
    train(tmp_path / "data", out=tmp_path / "given", depth=6, pooling="centre", **options)
    depth, pooling = trained(tmp_path / "auto")
    assert (depth < 6, pooling, trained(tmp_path / "given")) == (True, "whole", (6, "centre"))
    for name, blocks in (("auto", depth), ("given", 6)):
        graph = onnx.load(tmp_path / name / "model.int8.onnx").graph
        assert sum(node.op_type == "MatMulIntegerToFloat" for node in graph.node) == 4 * blocks
    for runtime in ("onnx", "torchscript"):
        answer = load(tmp_path / "auto", runtime=runtime).predict(pixels, channels="rgb")
        assert (answer.best_guess, answer.quality is None) == ("flawed", False)


@pytest.mark.slow
def test_a_resumed_run_keeps_its_choice_and_fits_on_one_thread(
    frozen, colours, tmp_path, monkeypatch
):
    threads, epoch, fit = set(), Trainer._epoch, quality.fit_perceptron

    def spy(*arguments, **options):
        threads.update(e["num_threads"] for e in threadpool_info() if e["user_api"] == "blas")
        return fit(*arguments, **options)

    monkeypatch.setattr(quality, "fit_perceptron", spy)
    monkeypatch.setattr(
        Trainer, "_epoch", lambda *a: threads.add(torch.get_num_threads()) or epoch(*a)
    )
    monkeypatch.setattr(train_classifier, "choose_depth_and_pooling", lambda *a: (3, "whole"))
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2, "blas"):
            train(colours, out=tmp_path / "model", tune_only=True, **frozen)
    finally:
        torch.set_num_threads(before)
    assert threads == {1}
    monkeypatch.undo()
    train(colours, out=tmp_path / "model", resume=True, **frozen)
    assert trained(tmp_path / "model") == (3, "whole")


def test_an_earlier_release_s_checkpoint_goes_on_at_full_depth(tmp_path):
    torch.save({"identity": {"seed": "0"}, "state": {}}, tmp_path / "old")
    identity = {"seed": "0", "depth": "None", "pooling": "None"}
    assert Checkpoint(tmp_path / "old", identity).stored_choice() == (None, "centre")
    with pytest.raises(UsageError, match="other depth"):
        Checkpoint(tmp_path / "old", identity | {"depth": "4"}).stored_choice()
