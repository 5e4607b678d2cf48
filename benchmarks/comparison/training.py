"""Train, tune and certify one entry as `demur train` does, and keep its scores on the test sets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.comparison.experiments import PREPROCESSING, Experiment
from benchmarks.comparison.plan import SIZE, Entry
from demur.certify.assembly import certify_draft
from demur.policy.decision import decide
from demur.schema.manifest import Policy
from demur.scores.appearance import APPEARANCE
from demur.scores.combine import ood_score, tuned_scores
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.processes import find_worker
from demur_training.loop.run import Run
from demur_training.methods.options import resolve_methods
from demur_training.recipe import Recipe
from demur_training.workflows.draft import export_draft, tune_graphs


def train_and_score(entry: Entry, experiment: Experiment, out: Path) -> None:
    """The arrays are named `SET/SCORE`, where the set is `test` or a foreign one."""
    recipe = Recipe(
        methods=resolve_methods(entry.methods.split(",") if entry.methods else ()),
        backbone="small",
        shape=(SIZE, SIZE),
        epochs=entry.epochs,
        augment="flips",
        seed=entry.seed,
    )
    run, policy, test = (
        Run(recipe, experiment.splits, find_worker("auto")),
        Policy(),
        experiment.test,
    )
    trainer = run.trainer(Checkpoint(out.with_suffix(".checkpoint"), {"entry": repr(entry)}))
    trainer.run()
    draft = export_draft(
        run, run.fit_frozen(trainer), PREPROCESSING, torchscript=False, provenance={}
    )
    draft = replace(draft, graphs={"float32": draft.graphs["float32"]})
    tuned = tune_graphs(run, draft, policy)
    bundle = certify_draft(draft, tuned, run.splits.calibration, policy=policy, seed=0)

    graph, scorer = bundle.manifest.graphs["float32"], draft.scorer("float32")
    tuning, critical = graph.tuning, policy.critical_mask(test.classes)
    source = tuning.sources.ood
    claims = graph.calibration.in_force("label", policy.risk)
    threshold = claims[None].cuts["accept_from"] if claims else None
    arrays = {
        "labels": test.labels,
        "classes": np.array(test.classes),
        "train_counts": np.bincount(run.splits.train.labels),
    }
    for name, pixels in {"test": test.pixels(slice(None)), **experiment.foreign}.items():
        by_method = scorer.score_all(np.array_split(pixels, 1 + len(pixels) // 64))
        scores = tuned_scores(by_method, tuning, critical)
        evidence = scores.evidence
        verdicts = decide(evidence, gates=tuning.gates, threshold=threshold, critical=critical)
        found = {
            "probabilities": scores.probabilities,
            "accepted": verdicts.accepted,
            "selection": evidence.selection,
            # The method's own score. The appearance head, which every bundle has, is left out.
            "ood": ood_score(by_method, source) if source != APPEARANCE else 1 - scores.confidence,
        }
        if (parts := scores.uncertainty) and parts.per_class:
            found |= {"aleatoric": parts.aleatoric, "epistemic": parts.epistemic}
            found |= {"c": parts.per_class.c, "cupid": by_method["cupid"].details["aleatoric"]}
        arrays |= {f"{name}/{score}": values for score, values in found.items()}
    unfinished = out.with_suffix(".new.npz")
    np.savez(unfinished, **arrays)
    unfinished.replace(out)
