"""The head that reads only pixels, and its veto on the OOD score."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets import Example, class_names, read_dataset
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.datasets.synthetic.spoilt import soften
from demur.encoders.encoder import Encoder
from demur.heads.fitting import fit_heads
from demur.policy.gates import familiar_gate
from demur.progress import WarningRecorder
from demur.runtimes import open_runtime
from demur.schema.manifest import Policy, Preprocessing
from demur.scores.appearance import APPEARANCE, RARE, fit_veto, with_veto
from demur.scores.ranking import auroc
from support import tiny

POLICY = Policy(risk=0.3)
TUNE = tiny.labelled(200, seed=1)


def mean_colour_model(shape=tiny.PREPROCESSING.shape):
    """Every output of the tiny graph comes from the mean colour, so it is blind to patterns."""
    model = onnx.load_from_string(tiny.make_graph())
    for axis, side in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], shape, strict=False):
        axis.dim_value = side
    return Encoder({"float32": model})


def appearance_of(data):
    finished = fit_heads(mean_colour_model(data.store.shape[1:3]), data, data, heads={}, seed=0)
    runtime = open_runtime(finished.graphs["float32"], device="cpu")
    return lambda pixels: runtime.run(pixels)[APPEARANCE]


def tuned_with(graphs, methods):
    draft = Draft(tiny.CLASSES, tiny.PREPROCESSING, methods, graphs, Seen.nothing())
    progress, outliers = WarningRecorder(None), {"foreign": tiny.FOREIGN[None]}
    tuned = tune_draft(draft, TUNE, outliers=outliers, policy=POLICY, progress=progress)
    return draft, tuned, progress.warnings


def test_gates_that_are_blind_to_patterns_are_named_and_the_head_makes_them_see():
    graphs = fit_heads(mean_colour_model(), tiny.labelled(300, seed=4), TUNE, heads={}, seed=0)[0]
    assert "BLIND to stripes" in "".join(tuned_with(graphs, tiny.METHODS)[2])
    draft, tuned, warnings = tuned_with(graphs, [*tiny.METHODS, APPEARANCE])
    assert not warnings
    assert tuned["float32"].tuning.sources.ood != APPEARANCE

    def version(**changes):
        choices = replace(each := tuned["float32"], tuning=each.tuning.model_copy(update=changes))
        data = tiny.labelled(100, seed=2)
        bundle = certify_draft(draft, {"float32": choices}, data, policy=POLICY, seed=0)
        return bundle.version("float32")

    veto = tuned["float32"].tuning.veto
    assert version() != version(veto=veto.model_copy(update={"limit": 1e6}))


@pytest.mark.parametrize("blind", ["source", "appearance"])
@pytest.mark.parametrize("tune_images", [60, 300])
def test_a_blind_score_does_not_drown_the_one_that_sees(blind, tune_images):
    """The blind one has the far heavier tail. Foreign images are 6 deviations out on the other."""
    rng, stopped, summed = np.random.default_rng(0), [], []

    def draw(count, shift=0):
        sees, noise = 6 + shift + rng.standard_normal(count), rng.lognormal(0, 1, count)
        return (noise, sees) if blind == "source" else (sees, noise)

    for _ in range(200):
        unit = np.array([[1], [np.quantile(draw(3000)[1], 1 - RARE)]])
        tune, known, foreign = draw(tune_images) / unit, draw(1000) / unit, draw(200, 6) / unit
        veto = fit_veto(*tune)
        stopped.append((with_veto(*foreign, veto) > familiar_gate(with_veto(*known, veto))).mean())
        typical = np.median(tune, axis=1, keepdims=True)
        summed.append(((foreign / typical).sum(0) > familiar_gate((known / typical).sum(0))).mean())
    assert np.mean(stopped) > 0.9
    assert np.mean(summed) < 0.1


def test_the_veto_leaves_the_sources_ranking_of_near_outliers_alone():
    rng = np.random.default_rng(0)
    tune, known, near = (rng.standard_normal((2, 4000)) / 10 + 0.74 for _ in range(3))
    near[0] += 0.15
    veto = fit_veto(*tune)
    plain = auroc(negatives=known[0], positives=near[0])
    both = auroc(negatives=with_veto(*known, veto), positives=with_veto(*near, veto))
    assert both == pytest.approx(plain, abs=0.005)


def test_at_another_instrument_the_limit_moves_up_with_the_images():
    rng = np.random.default_rng(0)
    ood, distance = rng.standard_normal(500), rng.normal(5, 1, 500)
    assert (with_veto(ood, distance, fit_veto(ood, distance)) != ood).mean() <= 0.01


@pytest.mark.parametrize(("count", "shape"), [(2, (8, 8)), (9, (8, 30)), (40, (70, 9))])
def test_few_flat_or_oblong_images_give_a_finite_score_that_sees(count, shape):
    images = [np.full((*shape, 3), 100 + shade, np.uint8) for shade in range(count)]
    examples = [Example(name=str(i), image=x, label="a", group=None) for i, x in enumerate(images)]
    score = appearance_of(
        load_images(examples, ["a"], Preprocessing(size=shape[0], width=shape[1]))
    )
    noise = np.random.default_rng(0).integers(256, size=(5, *shape, 3), dtype=np.uint8)
    assert score(np.stack(images)).max() < 1.2 < score(noise).min() < np.inf


def test_on_real_cells_it_stops_photographs_and_passes_other_cells(real_data):
    size, rng = Preprocessing(size=56), np.random.default_rng(0)
    examples = read_dataset(real_data / "blood" / "test")
    cells = load_images(examples, class_names(examples), size)
    score = appearance_of(cells.subset(np.arange(0, len(cells), 2)))
    others = cells.pixels(slice(1, None, 2))
    photos = load_images(read_unlabelled(real_data / "photos" / "test"), UNLABELLED, size).store
    gate = familiar_gate(score(others))
    assert (score(photos[:]) > gate).mean() > 0.98
    assert (score(np.stack([soften(each, 1, rng) for each in others[::4]])) > gate).mean() < 0.05
