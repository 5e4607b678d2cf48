"""The one function that fits heads to an encoder, and finishes its graphs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnx import GraphProto, ModelProto

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import FEATURES, Encoder
from demur.encoders.graphs import part
from demur.heads.appearance import add_appearance
from demur.heads.builder import Builder
from demur.heads.job import HeadJob
from demur.heads.mahalanobis import add_distance
from demur.heads.posterior import add_posterior
from demur.heads.quality import add_quality
from demur.progress import SILENT, Progress
from demur.runtimes import Runtime
from demur.schema.arrays import Pixels
from demur.schema.manifest import Precision
from demur.scores.appearance import APPEARANCE

HEADS: dict[str, Callable[..., bool]] = {
    "mahalanobis": add_distance,
    "dropout": add_posterior,
    "quality": add_quality,
    APPEARANCE: add_appearance,
}
"""By the method that scores it. Each takes a `HeadJob` and its options, may read the heads before
it, and says whether the encoder had what it needs."""


class Finished(NamedTuple):
    graphs: dict[Precision, bytes]
    fitted: list[str]
    """The heads that were added."""
    heads: GraphProto
    """Their nodes alone, which are the same in each graph."""
    outputs: list[str]
    runtimes: dict[Precision, Runtime]
    """The graphs that the encoder has a shortcut for, run by way of it."""


def fit_heads(
    encoder: Encoder,
    data: LabelledImages,
    tune: LabelledImages,
    *,
    heads: Mapping[str, Mapping[str, object]] | None = None,
    outliers: Pixels | None = None,
    seed: int,
    progress: Progress = SILENT,
) -> Finished:
    """Fit `heads`, each with its options, or all of them. `outliers` are real foreign images.

    The appearance head is always fitted, so that no bundle lacks a gate that sees.
    """
    build = Builder.blank(encoder.graphs["float32"], shape=data.store.shape[1:3], scope="fitted")
    job = HeadJob(encoder, build, data, tune, outliers, seed, progress)
    chosen = {name: {} for name in HEADS} if heads is None else {APPEARANCE: {}, **heads}
    fitted = [name for name, add in HEADS.items() if name in chosen and add(job, **chosen[name])]

    def served(model: ModelProto) -> list[str]:
        names = (each.name for graph in (model.graph, build.graph) for each in graph.output)
        return [name for name in names if not name.startswith(FEATURES)]

    graphs = {
        precision: part(graph, served(graph), then=build.graph).SerializeToString()
        for precision, graph in encoder.graphs.items()
    }
    outputs = served(encoder.graphs["float32"])
    runtimes: dict[Precision, Runtime] = {
        precision: encoder.session(precision, outputs, build.graph)
        for precision in encoder.shortcuts
    }
    return Finished(graphs, sorted(fitted), build.graph, outputs, runtimes)
