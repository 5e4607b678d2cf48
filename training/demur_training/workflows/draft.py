"""Exports a fitted network, and tunes each of its graphs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import JsonValue
from torch import nn

from demur.bundle.seen import Seen
from demur.certify.assembly import tune_draft
from demur.certify.calibration import Tuned
from demur.certify.draft import Draft
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy.decision import decide
from demur.runtimes import Runtime, open_runtime
from demur.schema.errors import ModelError
from demur.schema.manifest import Policy, Precision, Preprocessing
from demur_training.export.backbone import TwoStepRuntime, WholeNetwork, join
from demur_training.export.graphs import check_parity, export_onnx, export_torchscript
from demur_training.export.quantise import quantise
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
    splits = run.splits
    whole: nn.Module = network
    samples = splits.train.pixels(slice(None, None, len(splits.train) // 5))
    graphs: dict[Precision, bytes]
    cached: dict[Precision, Runtime] = {}
    if exported := network.exported:
        heads = export_onnx(network, exported.readers["float32"](samples))  # type: ignore[arg-type]
        graphs = {name: join(graph, heads) for name, graph in exported.graphs.items()}
        runtime = open_runtime(heads, device="cpu")
        cached = {name: TwoStepRuntime(read, runtime) for name, read in exported.readers.items()}
        whole = WholeNetwork(exported.backbone.cpu(), network)
        check_parity(whole, open_runtime(graphs["float32"], device="cpu"), samples)
    else:
        graphs = {"float32": export_onnx(network, samples)}
        twin = network.int8_twin
        if twin and (small := quantise(graphs["float32"], twin, shape=run.recipe.shape)):
            graphs["int8"] = small
    seen = Seen.nothing()
    if run.outliers is not None:
        seen = seen.including(run.outliers)
    return Draft(
        classes=splits.train.classes,
        preprocessing=preprocessing,
        methods=network.score_names(),
        graphs=graphs,
        seen=seen.including(splits.fitted_on),
        torchscript=export_torchscript(whole, samples) if torchscript else None,
        provenance=provenance,
        cached=cached,
    )


def tune_graphs(run: Run, draft: Draft, policy: Policy) -> dict[Precision, Tuned]:
    """Tune each graph, and leave out an int8 one that lost accuracy."""
    data, outliers = run.splits.tune, run.tuning_outliers()
    tuned = tune_draft(draft, data, outliers=outliers, policy=policy, progress=run.progress)
    if "int8" in tuned and not _int8_holds(draft, tuned, data, policy):
        run.progress.note("int8 does worse than float32 on the tune split, so it is left out.")
        del tuned["int8"]
    if draft.torchscript:
        runtime = open_runtime(draft.torchscript, runtime="torchscript", device="cpu")
        check_same_decisions(Scorer(runtime, draft.methods), tuned["float32"], data, policy)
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


def check_same_decisions(other: Scorer, tuned: Tuned, data: LabelledImages, policy: Policy) -> None:
    """TorchScript shares the float32 graph's certificates only if it decides as that does."""
    tuning, expected = tuned.tuning, tuned.table.evidence
    critical = policy.critical_mask(data.classes)
    found = score_images(other, tuning, data, critical=critical).evidence
    # Thresholds are tune images' own scores, so an image may sit on one to the last digit.
    for name in ("selection", "ood", "unfamiliar", "deferral"):
        if (wanted := getattr(expected, name)) is not None:
            close = np.isclose(score := getattr(found, name), wanted, rtol=1e-3, atol=1e-7)
            found = replace(found, **{name: np.where(close, wanted, score)})
    differs = found.guess != expected.guess
    for threshold in tuning.candidates:
        first, second = (
            decide(each, gates=tuning.gates, threshold=threshold, critical=critical).accepted
            for each in (found, expected)
        )
        differs |= first != second
    if differs.any():
        raise ModelError(
            f"TorchScript decides {differs.sum()} tune images differently from ONNX, so it cannot "
            "share the certificate. Add --resume and leave out --torchscript."
        )
