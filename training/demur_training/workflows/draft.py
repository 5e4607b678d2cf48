"""Exports a trained network, fits the remaining heads, and tunes each of its graphs."""

from collections.abc import Mapping

import numpy as np
from pydantic import JsonValue

from demur.bundle.seen import Seen
from demur.certify.assembly import tune_draft
from demur.certify.calibration import Tuned
from demur.certify.draft import Draft
from demur.datasets.labelled import LabelledImages
from demur.heads.fitting import fit_heads
from demur.inference.dataset_scores import score_images
from demur.runtimes import open_runtime
from demur.schema.manifest import Policy, Precision, Preprocessing
from demur_training.export.encoder import export_encoder
from demur_training.export.finished import FinishedNetwork
from demur_training.export.graphs import check_parity, export_torchscript
from demur_training.loop.run import Run
from demur_training.methods.network import Network

# int8 is kept unless its error rate or log loss on tune is higher by this much, and beyond chance.
_INT8_ERRORS = 0.003
_INT8_LOSS = 0.02


def export_draft(
    run: Run,
    network: Network,
    preprocessing: Preprocessing,
    *,
    torchscript: bool,
    provenance: Mapping[str, JsonValue],
) -> Draft:
    splits, backbone = run.splits, run.exported_backbone
    finished = fit_heads(
        export_encoder(network, backbone, splits.train, run.worker.device),
        splits.train,
        splits.tune,
        heads=network.heads_to_fit,
        outliers=run.real_outliers()[1],
        seed=run.recipe.seed,
        progress=run.progress,
    )
    whole = FinishedNetwork(network, backbone.summariser if backbone else None, finished)
    # TorchScript shares the ONNX graph's certificates, so both are then held to torch on more.
    count = min(64 if torchscript else 5, len(splits.train))
    samples = splits.train.pixels(slice(None, None, len(splits.train) // count))
    check_parity(whole, open_runtime(finished.graphs["float32"], device="cpu"), samples)
    seen = Seen.nothing()
    if run.outliers is not None:
        seen = seen.including(run.outliers)
    return Draft(
        classes=splits.train.classes,
        preprocessing=preprocessing,
        methods=list(dict.fromkeys([*network.score_names(fitted=True), *finished.fitted])),
        graphs=finished.graphs,
        seen=seen.including(splits.fitted_on),
        torchscript=export_torchscript(whole, samples) if torchscript else None,
        provenance=provenance,
        cached=finished.runtimes,
    )


def tune_graphs(run: Run, draft: Draft, policy: Policy) -> dict[Precision, Tuned]:
    """Tune each graph, and leave out an int8 one that lost accuracy."""
    data, outliers = run.splits.tune, run.tuning_outliers()
    tuned = tune_draft(draft, data, outliers=outliers, policy=policy, progress=run.progress)
    if "int8" in tuned and not _int8_holds(draft, tuned, data, policy):
        run.progress.note("int8 does worse than float32 on the tune split, so it is left out.")
        del tuned["int8"]
    return tuned


def _int8_holds(
    draft: Draft, tuned: Mapping[Precision, Tuned], data: LabelledImages, policy: Policy
) -> bool:
    critical, wrong, loss = policy.critical_mask(data.classes), {}, {}
    for name, each in tuned.items():
        scores = score_images(draft.scorer(name), each.tuning, data, critical)
        wrong[name] = scores.evidence.guess != data.labels
        loss[name] = -np.log(scores.probabilities[np.arange(len(data)), data.labels] + 1e-6)
    errors = wrong["int8"].astype(float) - wrong["float32"]
    changes = ((errors, _INT8_ERRORS), (loss["int8"] - loss["float32"], _INT8_LOSS))
    return all(
        each.mean() <= max(most, 2 * each.std() / len(each) ** 0.5) for each, most in changes
    )
