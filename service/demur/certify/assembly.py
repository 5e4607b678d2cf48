"""Tunes and calibrates graphs, and packs them as a bundle: for train, wrap and calibrate."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from demur.bundle import contents
from demur.bundle.contents import Bundle, pack_arrays
from demur.bundle.probes import probe_pixels
from demur.certify.calibration import Tuned, calibrate_graph, score_table
from demur.certify.draft import Draft
from demur.certify.gate_check import blind_gates
from demur.certify.guards import refuse_seen
from demur.certify.tuning import tune
from demur.datasets.labelled import LabelledImages
from demur.policy.scored import ScoreTable
from demur.progress import SILENT, Progress, counted
from demur.schema.arrays import Floats, Outputs, Pixels
from demur.schema.manifest import Graph, Manifest, Policy, Precision
from demur.scores.combine import tuned_scores

# int8 is kept unless its error rate or log loss on tune is higher by this much, and beyond chance.
_INT8_ERRORS = 0.003
_INT8_LOSS = 0.02


def tune_draft(
    draft: Draft,
    data: LabelledImages,
    *,
    outliers: Mapping[str, Pixels],
    policy: Policy,
    progress: Progress = SILENT,
) -> dict[Precision, Tuned]:
    """Make every choice for each graph, on the tune split `data`."""
    critical, tuned = policy.critical_mask(draft.classes), {}
    familiar = data.without_other(draft.classes)
    for precision in draft.graphs:
        scorer = draft.scorer(precision)
        score, size = scorer.score_all, scorer.batch_size(draft.preprocessing.shape)
        total = len(familiar) + sum(map(len, outliers.values()))
        with progress.steps(f"Tuning the {precision} graph", total) as advance:
            known = score(counted(familiar.batches(size), advance))
            foreign = {
                name: score(counted(np.split(pixels, range(size, len(pixels), size)), advance))
                for name, pixels in outliers.items()
            }
        tuning = tune(
            known,
            familiar.labels,
            outliers=foreign,
            critical=critical,
            critical_risk=policy.critical_risk,
            contenders=draft.allowed,
            scale=policy.scale(draft.classes),
        )
        for warning in blind_gates(scorer, tuning, familiar, critical=critical):
            progress.warn(warning if precision == "float32" else f"In {precision}: {warning}")
        # Images of no class set no gate, but their errors show where to start the tests.
        every = known if len(familiar) == len(data) else score(data.batches(size))
        scores = tuned_scores(every, tuning, critical)
        table = score_table(scores.evidence, scores.probabilities, data, policy)
        tuned[precision] = Tuned(tuning, table)
    return tuned


def without_weak_int8(tuned: dict[Precision, Tuned], progress: Progress) -> dict[Precision, Tuned]:
    """Leave out an int8 graph that lost accuracy."""

    def faults(table: ScoreTable) -> Floats:
        assert table.probabilities is not None
        rows = np.flatnonzero(table.labels < table.probabilities.shape[1])
        labels, guesses = table.labels[rows], table.evidence.guess[rows]
        return np.array([guesses != labels, -np.log(table.probabilities[rows, labels] + 1e-6)])

    if "int8" not in tuned:
        return tuned
    changes = faults(tuned["int8"].table) - faults(tuned["float32"].table)
    by_chance = 2 * changes.std(axis=1) / changes.shape[1] ** 0.5
    if (changes.mean(axis=1) <= np.maximum([_INT8_ERRORS, _INT8_LOSS], by_chance)).all():
        return tuned
    progress.note("int8 does worse than float32 on these images, so it is left out.")
    return {"float32": tuned["float32"]}


def certify_draft(
    draft: Draft,
    tuned: Mapping[Precision, Tuned],
    data: LabelledImages,
    *,
    policy: Policy,
    seed: int,
    progress: Progress = SILENT,
) -> Bundle:
    """Calibrate each graph in `tuned` as itself, and pack the bundle. It has no card yet."""
    refuse_seen(draft.seen, data)
    if policy.series:  # No certificate covers a series that is longer than all that were tried.
        longest = max(Counter(data.units).values())
        policy = policy.model_copy(update={"series": min(policy.series, longest)})
    pixels = probe_pixels(*draft.preprocessing.shape)
    probes: dict[str, Outputs] = {"input": {"pixels": pixels}}
    tables: dict[str, Outputs] = {}
    graphs: dict[Precision, Graph] = {}
    seen, groups = draft.seen.calibrated_on(data).pack()
    files = {contents.SEEN: seen}
    for precision, choices in tuned.items():
        scorer = draft.scorer(precision)
        tuning, calibration, table = calibrate_graph(
            scorer,
            choices,
            data,
            classes=draft.classes,
            policy=policy,
            seed=seed,
            progress=progress,
        )
        file = contents.GRAPH_FILES[precision]
        files[file] = draft.graphs[precision]
        graphs[precision] = Graph(file=file, tuning=tuning, calibration=calibration)
        probes[precision] = draft.runtime(precision).run(pixels)
        tables[f"{precision}/tune"] = choices.table.arrays()
        tables[f"{precision}/calibration"] = table.arrays()
    files |= {contents.PROBES: pack_arrays(probes), contents.SCORES: pack_arrays(tables)}
    if draft.torchscript:
        files[contents.TORCHSCRIPT] = draft.torchscript
    manifest = Manifest(
        classes=tuple(draft.classes),
        preprocessing=draft.preprocessing,
        methods=tuple(draft.methods),
        policy=policy,
        graphs=graphs,
        torchscript=contents.TORCHSCRIPT if draft.torchscript else None,
        salt=draft.seen.salt,
        provenance=dict(draft.provenance),
        files={},
    )
    return Bundle(manifest, files, groups).sealed()
