"""Exports a pretrained backbone apart from the heads, so that its results can be reused."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from demur.bundle.probes import UNROUNDED, probe_pixels
from demur.encoders.cache import FeatureCache, Reader, in_memory
from demur.progress import Progress
from demur.runtimes import Runtime, open_runtime
from demur.schema.arrays import Pixels, Vectors
from demur.schema.manifest import Precision
from demur_training.export.graphs import export_onnx
from demur_training.export.quantise_pretrained import quantise_pretrained
from demur_training.model.backbones import Backbone
from demur_training.model.frozen import freeze
from demur_training.model.summaries import SUMMARY, Summariser, torch_reader

# int8's typical error in a feature, over that feature's spread. Past it, heads would learn noise.
_MAX_NOISE = 0.4
# A larger batch is no faster on a CPU, and ONNX Runtime keeps all the memory that it takes.
_BATCH = 8


@dataclass(frozen=True)
class ExportedBackbone:
    """A pretrained backbone as graphs from pixels to summaries, which any heads can follow."""

    summariser: Summariser
    graphs: Mapping[Precision, bytes]
    readers: Mapping[Precision, Reader]
    """Each gives its graph's summaries, the quickest way."""
    quickest: Reader
    """Of those: int8's on a CPU, and float32's on a GPU."""


def export_backbone(
    backbone: Backbone,
    samples: Pixels,
    *,
    cache: Path | None,
    device: torch.device,
    progress: Progress,
) -> ExportedBackbone:
    """Half of the `samples` set int8's ranges, and the others show how well it holds."""
    freeze(summariser := Summariser(backbone).cpu())
    for module in backbone.modules():
        if hasattr(module, "fused_attn"):  # timm's. Written out, attention exports in fewer steps.
            module.fused_attn = False  # type: ignore[assignment]
    with progress.steps("Exporting the backbone", 2) as advance:
        graphs: dict[Precision, bytes] = {"float32": export_onnx(summariser, samples[:3])}
        advance(1)
        graphs["int8"] = quantise_pretrained(graphs["float32"], samples[::2])
    readers: dict[Precision, Reader] = {}
    for precision, graph in graphs.items():
        read = partial(_summarise, runtime := open_runtime(graph, device="cpu"))
        # Where int8 rounds otherwise, what another CPU or version cached is not what is served.
        rounding = runtime.run(probe_pixels(*samples.shape[1:3])[:1]).get(UNROUNDED, b"")
        key = graph + bytes(rounding)
        readers[precision] = FeatureCache.of(key, read, cache) if cache else in_memory(read)
    exact, rounded = (read(samples[1::2]) for read in readers.values())
    if np.median(np.abs(rounded - exact).mean(axis=0) / (exact.std(axis=0) + 1e-6)) > _MAX_NOISE:
        progress.note("This backbone does not survive int8, so the bundle has only float32.")
        del graphs["int8"], readers["int8"]
    if device.type == "cuda":  # Sooner than a cache could find it. int8 exists only on CPUs.
        readers["float32"] = torch_reader(backbone, device)
        return ExportedBackbone(summariser, graphs, readers, readers["float32"])
    return ExportedBackbone(summariser, graphs, readers, readers.get("int8", readers["float32"]))


def _summarise(runtime: Runtime, pixels: Pixels) -> Vectors:
    batches = np.split(pixels, range(_BATCH, len(pixels), _BATCH))
    return np.concatenate([runtime.run(batch)[SUMMARY].copy() for batch in batches])
