"""Exports a trained network, fits the remaining heads, and tunes each of its graphs."""

from collections.abc import Mapping

from pydantic import JsonValue

from demur.bundle.seen import Seen
from demur.certify.assembly import tune_draft, without_weak_int8
from demur.certify.calibration import Tuned
from demur.certify.draft import Draft
from demur.heads.fitting import fit_heads
from demur.runtimes import open_runtime
from demur.schema.manifest import Policy, Precision, Preprocessing
from demur_training.export.encoder import export_encoder
from demur_training.export.finished import FinishedNetwork
from demur_training.export.graphs import check_parity, export_torchscript
from demur_training.loop.run import Run
from demur_training.methods.network import Network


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
    return without_weak_int8(tuned, run.progress)
