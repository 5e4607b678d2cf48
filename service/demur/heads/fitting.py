"""The one function that fits heads to an encoder, and finishes its graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnx import GraphProto

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import FEATURES, Encoder
from demur.encoders.graphs import part
from demur.heads.appearance import add_appearance
from demur.heads.job import HeadJob, one_blas_thread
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


@one_blas_thread()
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
    job = HeadJob.begin(encoder, data, tune, outliers=outliers, seed=seed, progress=progress)
    chosen = {name: {} for name in HEADS} if heads is None else {APPEARANCE: {}, **heads}
    return finish(job, [n for n, add in HEADS.items() if n in chosen and add(job, **chosen[n])])


def finish(job: HeadJob, fitted: Sequence[str]) -> Finished:
    """Join the job's heads, which `fitted` names, to each of its encoder's graphs."""
    encoder, heads, outputs = job.encoder, job.build.graph, served(job)
    graphs = {
        precision: part(graph, served(job, precision), then=heads).SerializeToString()
        for precision, graph in encoder.graphs.items()
    }
    runtimes: dict[Precision, Runtime] = {
        precision: encoder.session(precision, outputs, heads) for precision in encoder.shortcuts
    }
    return Finished(graphs, sorted(fitted), heads, outputs, runtimes)


def served(job: HeadJob, precision: Precision = "float32") -> list[str]:
    """The outputs of a finished graph."""
    graphs = job.encoder.graphs[precision].graph, job.build.graph
    return [e.name for graph in graphs for e in graph.output if not e.name.startswith(FEATURES)]
