"""Trains, fits, exports and tunes one network with demur's own code, and keeps its scores."""

from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
import onnx
import torch

from benchmarks.comparison.features import BACKBONE
from benchmarks.comparison.tasks import Experiment
from demur.certify.tuning import tune
from demur.encoders.encoder import Encoder
from demur.heads.fitting import HEADS, finish
from demur.heads.job import HeadJob
from demur.progress import SILENT
from demur.runtimes import open_runtime
from demur.scores import score_methods
from demur.scores.combine import Scores, tuned_scores
from demur.scores.numerics import softmax
from demur_training.export.encoder import OnSummaries
from demur_training.export.graphs import trace_onnx
from demur_training.loop.inputs import StoredViews
from demur_training.loop.processes import find_worker
from demur_training.loop.trainer import Trainer
from demur_training.methods import DEFAULT_METHODS
from demur_training.methods.network import Network
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.frozen import FrozenTrunk, freeze
from demur_training.recipe import Recipe

# The quality head reads pixels, and supplies none of these scores.
_DEFAULT = ",".join(name for name in DEFAULT_METHODS if name != "quality")
NETWORKS = {
    "default": _DEFAULT,
    "no-margin": f"{_DEFAULT} marvel.share_margin=false",
    "plain": "softmax,energy",
    "cupid-pooled": "cupid cupid.cut=pooled",
    "evidential": "gem gem.variant=core gem.gate=false",
    "gem-core": "gem gem.variant=core",
    "gem-mix": "gem gem.variant=mix",
}
"""Each one's `--methods`, then what `--set` takes. Any other name is a method alone."""
_OUTLIERS_IN_TUNE = 50


def train_and_score(name: str, experiment: Experiment, seed: int) -> dict[str, np.ndarray]:
    """The arrays are named `SET/SCORE`. Of two images, the less sure has the higher score."""
    network, splits = _train(name, experiment, seed), experiment.splits
    graph = trace_onnx(OnSummaries(network), splits.train.pixels(slice(2)))
    encoder = Encoder({"float32": onnx.load_from_string(graph)})
    job, heads = HeadJob.begin(encoder, splits.train, splits.tune, seed=seed), network.heads_to_fit
    fitted = [name for name, add in HEADS.items() if name in heads and add(job, **heads[name])]
    runtime = open_runtime(finish(job, fitted).graphs["float32"], device="cpu")

    def run(features: np.ndarray) -> dict[str, np.ndarray]:
        batches = np.array_split(features, 1 + len(features) // 64)
        parts = [{k: v.copy() for k, v in runtime.run(batch).items()} for batch in batches]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    methods = network.score_names(fitted=True)
    tuning = tune(
        score_methods(run(splits.tune.pixels(slice(None))), methods),
        splits.tune.labels,
        outliers={"foreign": score_methods(run(experiment.outliers[:_OUTLIERS_IN_TUNE]), methods)},
        critical=experiment.critical,
        critical_risk=None,
    )
    arrays = {}
    for part, images in experiment.judged.items():
        outputs = run(images.features)
        scores = tuned_scores(score_methods(outputs, methods), tuning, experiment.critical)
        found = _named(scores, outputs, experiment.class_counts)
        arrays |= {f"{part}/{score}": values for score, values in found.items()}
    return arrays


def _train(name: str, experiment: Experiment, seed: int) -> Network:
    names, *settings = NETWORKS.get(name, name).split()
    methods, splits, worker = (
        resolve_methods(names.split(",")),
        experiment.splits,
        find_worker("cpu"),
    )
    recipe = Recipe(
        methods=methods,
        options=parse_options(settings, methods),
        backbone=BACKBONE,
        freeze=True,
        shape=(0, 0),
        epochs=experiment.task.epochs,
        seed=seed,
    )
    torch.manual_seed(seed)
    # Of a frozen backbone, a network needs to know only the widths.
    network = Network(recipe, splits.train, SimpleNamespace(widths=experiment.widths))
    known = (split.pixels(slice(None)) for split in (splits.train, splits.tune))
    train, held_out, outliers = (
        StoredViews(torch.tensor(each[None]), worker.device)
        for each in (*known, experiment.outliers[_OUTLIERS_IN_TUNE:])
    )
    outliers = outliers if network.needs_outliers else None
    Trainer(network, recipe, splits, train, held_out, outliers, worker).run()
    freeze(network)
    frozen = FrozenTrunk(network.trunk, np.asarray, splits, SILENT)
    with torch.no_grad():
        for method in network.methods.values():
            method.fit_frozen(frozen)
    return network


def _named(
    scores: Scores, outputs: Mapping[str, np.ndarray], class_counts: np.ndarray
) -> dict[str, np.ndarray]:
    balanced = scores.probabilities / class_counts
    found = {
        "probabilities": scores.probabilities,
        "equal priors": balanced / balanced.sum(axis=1, keepdims=True),
        "top probability": -scores.confidence,
        "ood": scores.evidence.ood,
        **scores.deferrals,
    }
    for name, method in scores.by_method.items():
        found |= {f"{name}.{detail}": values for detail, values in method.details.items()}
        if method.selection is not None:
            found[f"{name}.selection"] = -method.selection
    if "gem" in scores.by_method:
        found["gem.evidence"] = -found["gem.evidence"]
    if "cupid" in scores.by_method:
        found["perturbed"] = softmax(outputs["cupid_logits"].astype(np.float64))
    return {name: values for name, values in found.items() if values is not None}
