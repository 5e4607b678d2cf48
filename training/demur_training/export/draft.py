"""Exports a fitted network, and tunes each of its graphs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from demur.bundle.seen import Seen
from demur.certify.assembly import Draft, tune_draft
from demur.certify.calibration import Tuned
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy.decision import decide
from demur.runtimes import open_runtime
from demur.schema.errors import ModelError
from demur.schema.manifest import Policy, Precision, Preprocessing
from demur_training.export.graphs import export_onnx, export_torchscript
from demur_training.export.quantise import quantise
from demur_training.loop.run import Run
from demur_training.methods.network import Network

# int8 is kept unless it errs on this share of the tune images more than float32 does.
_INT8_ALLOWANCE = 0.003


def export_draft(
    run: Run,
    network: Network,
    preprocessing: Preprocessing,
    *,
    torchscript: bool,
    provenance: Mapping[str, JsonValue],
) -> Draft:
    splits = run.splits
    samples = splits.train.pixels(slice(None, None, len(splits.train) // 5))
    graphs: dict[Precision, bytes] = {"float32": export_onnx(network, samples)}
    twin = network.int8_twin
    if twin and (small := quantise(graphs["float32"], twin, side=run.recipe.size)):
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
        torchscript=export_torchscript(network, samples) if torchscript else None,
        provenance=provenance,
    )


def tune_graphs(run: Run, draft: Draft, policy: Policy) -> dict[Precision, Tuned]:
    """Tune each graph, and leave out an int8 one that lost accuracy."""
    data = run.splits.tune
    tuned = tune_draft(draft, data, outliers=run.tuning_outliers(), policy=policy)
    errors = {name: np.mean(t.table.evidence.guess != data.labels) for name, t in tuned.items()}
    if errors.get("int8", 0) > errors["float32"] + _INT8_ALLOWANCE:
        del tuned["int8"]
    if draft.torchscript:
        runtime = open_runtime(draft.torchscript, runtime="torchscript", device="cpu")
        check_same_decisions(Scorer(runtime, draft.methods), tuned["float32"], data, policy)
    return tuned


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
