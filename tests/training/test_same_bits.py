"""An int8 transformer answers alike on different CPUs, or its probes say that it does not."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import numpy_helper

from demur.bundle.probes import UNROUNDED, disagreement, probe_pixels
from demur.progress import SILENT
from demur.runtimes import open_runtime
from demur_training.export import backbone as exporting
from demur_training.export.graphs import export_onnx
from demur_training.export.quantise_pretrained import quantise_pretrained
from demur_training.model.frozen import freeze
from demur_training.model.stages import Transformer
from demur_training.model.summaries import SUMMARY, Summariser
from support import programs
from support.pictures import picture

SHAPE = (96, 112)  # An odd number of tokens, so that rows lie unaligned in a batch.
PIXELS = np.stack([picture(*SHAPE, seed=seed) for seed in range(8)])
RUN = """
import sys
import numpy as np
import onnxruntime as ort

session = ort.InferenceSession(sys.argv[1] + "/graph.onnx")
outputs = session.run(None, {"pixels": np.load(sys.argv[1] + "/pixels.npy")})
np.savez(sys.argv[1] + "/found.npz", **{o.name: a for o, a in zip(session.get_outputs(), outputs)})
"""


def transformer():
    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=SHAPE, num_classes=0)
    return Transformer(model, [0.5] * 3, [0.25] * 3).eval()


@pytest.fixture(scope="module")
def graphs():
    freeze(summariser := Summariser(transformer()))
    exact = export_onnx(summariser, PIXELS[:3])
    return exact, quantise_pretrained(exact, PIXELS)


def run(graph, pixels=PIXELS, threads=1):
    return open_runtime(graph, device="cpu", threads=threads).run(pixels)


def a_last_bit_off(graph):
    """As on a CPU whose first layer norm rounds the other way."""
    model = onnx.load_from_string(graph)
    norm = next(node for node in model.graph.node if node.op_type == "LayerNormalization")
    scale = next(each for each in model.graph.initializer if each.name == norm.input[1])
    moved = np.nextafter(numpy_helper.to_array(scale), np.float32(2))
    scale.CopyFrom(numpy_helper.from_array(moved, scale.name))
    return model.SerializeToString()


def test_it_follows_float32_without_the_kernels_that_differ(graphs):
    exact, rounded = (run(graph)[SUMMARY] for graph in graphs)
    assert np.corrcoef((exact - exact.mean(0)).flat, (rounded - exact.mean(0)).flat)[0, 1] > 0.99
    before, after = ({n.op_type for n in onnx.load_from_string(g).graph.node} for g in graphs)
    assert {"Conv", "Softmax"} <= before - after


def test_threads_and_batches_change_no_bit(graphs):
    singly = [run(graphs[1], image[None])[UNROUNDED] for image in PIXELS]
    assert np.array_equal(np.vstack(singly), run(graphs[1], threads=3)[UNROUNDED])


@pytest.mark.slow
def test_a_cpu_with_narrower_vectors_gives_the_same_bits(graphs, tmp_path):
    """Valgrind's CPU has AVX2, and neither AVX-512 nor VNNI."""
    (tmp_path / "graph.onnx").write_bytes(graphs[1])
    np.save(tmp_path / "pixels.npy", PIXELS[:2])
    command = [programs.require("valgrind"), "-q", "--tool=none", sys.executable, "-c", RUN]
    subprocess.run([*command, tmp_path], check=True)
    with np.load(tmp_path / "found.npz") as found:
        assert disagreement(dict(found), run(graphs[1], PIXELS[:2])) is None


def test_each_probe_shows_a_last_bit_even_where_it_tips_no_rounding(graphs):
    other, hidden = a_last_bit_off(graphs[1]), 0
    for image in probe_pixels(*SHAPE):
        found, wanted = run(other, image[None]), run(graphs[1], image[None])
        hidden += disagreement(found, {SUMMARY: wanted[SUMMARY]}) is None
        assert UNROUNDED in disagreement(found, {UNROUNDED: wanted[UNROUNDED]})
    assert hidden


def test_features_that_a_cpu_which_rounds_otherwise_cached_are_not_used(tmp_path, monkeypatch):
    def cache_files():
        readers = exporting.export_backbone(
            transformer(), PIXELS, cache=tmp_path, device=torch.device("cpu"), progress=SILENT
        ).readers
        return {precision: reader.file for precision, reader in readers.items()}

    here = cache_files()
    assert cache_files() == here
    monkeypatch.setattr(
        exporting, "open_runtime", lambda graph, device: open_runtime(a_last_bit_off(graph))
    )
    there = cache_files()
    assert (there["float32"] == here["float32"], there["int8"] == here["int8"]) == (True, False)
