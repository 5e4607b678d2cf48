"""Train, tune and certify one entry as `demur train` does, and keep its scores on the test sets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.comparison.experiments import PREPROCESSING, Experiment
from benchmarks.comparison.plan import SEED, SIZE, Entry
from demur.certify.assembly import certify_draft
from demur.datasets.labelled import LabelledImages
from demur.policy.certificate import certificate_at
from demur.policy.decision import decide
from demur.scores.combine import combine
from demur_training.export.draft import export_draft, tune_graphs
from demur_training.loop.processes import find_worker
from demur_training.loop.run import Run
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.recipe import Recipe
from demur_training.splits import draw_splits, named_shares


def train_and_score(entry: Entry, experiment: Experiment, out: Path) -> None:
    methods = resolve_methods(entry.methods.split(",") if entry.methods else ())
    recipe = Recipe(
        methods=methods,
        options=parse_options(entry.settings, methods),
        backbone="small",
        size=SIZE,
        epochs=entry.epochs,
        augment=experiment.augment,
        seed=SEED,
    )
    data, policy, test = experiment.train, experiment.policy, experiment.test
    shares = named_shares([70, 4, 8, 18])
    splits = draw_splits(data, shares, seed=SEED, long_tail=experiment.long_tail)
    run = Run(
        recipe, replace(splits, data=_mislabelled(data, entry.label_noise)), find_worker("auto")
    )
    trainer = run.trainer()
    trainer.run()
    draft = export_draft(
        run, run.fit_frozen(trainer), PREPROCESSING, torchscript=False, provenance={}
    )
    draft = replace(draft, graphs={"float32": draft.graphs["float32"]})
    tuned = tune_graphs(run, draft, policy)
    bundle = certify_draft(draft, tuned, run.splits.calibration, policy=policy, seed=SEED)

    graph, scorer = bundle.manifest.graphs["float32"], draft.scorer("float32")
    tuning, critical = graph.tuning, policy.critical_mask(test.classes)
    by_method = scorer.score_all(test.batches())
    scores = combine(
        by_method, sources=tuning.sources, temperature=tuning.temperature, critical=critical
    )
    certificate = certificate_at(graph.calibration.certificates, policy.risk)
    threshold = certificate.threshold if certificate else None
    verdicts = decide(scores.evidence, gates=tuning.gates, threshold=threshold, critical=critical)
    arrays = {
        "labels": test.labels,
        "critical": critical,
        "train_counts": np.bincount(run.splits.train.labels),
        "sources": np.array(tuning.sources.model_dump_json()),
        "probabilities": scores.probabilities,
        "accepted": verdicts.accepted,
        **{f"deferral/{name}": score for name, score in scores.deferrals.items()},
    }
    for name, method in by_method.items():
        if method.selection is not None:
            arrays["head"] = method.selection
        if method.ood is not None:
            arrays[f"ood/{name}/known"] = method.ood
        parts_of = method.uncertainty
        for kind in ("aleatoric", "epistemic"):
            score = getattr(parts_of, kind) if parts_of else method.details.get(kind)
            if score is not None:
                arrays[f"uncertainty/{name}/{kind}"] = score
    for tier, pixels in experiment.foreign.items():
        foreign = scorer.score_all(np.array_split(pixels, 1 + len(pixels) // 64))
        arrays |= {f"ood/{n}/{tier}": o.ood for n, o in foreign.items() if o.ood is not None}
    unfinished = out.with_suffix(".new.npz")
    np.savez(unfinished, **arrays)
    unfinished.replace(out)


def _mislabelled(data: LabelledImages, share: float) -> LabelledImages:
    """Give this share of the images another class at random."""
    rng, classes = np.random.default_rng(SEED), len(data.classes)
    step = rng.integers(1, classes, len(data)) * (rng.random(len(data)) < share)
    return replace(data, labels=(data.labels + step) % classes)
