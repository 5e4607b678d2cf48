"""A super-resolution bundle that needs no torch. It repeats pixels; its maps follow brightness."""

import numpy as np
from onnx import parser

from demur.bundle import contents
from demur.bundle.probes import probe_pixels
from demur.bundle.seen import Seen
from demur.runtimes import open_runtime
from demur.schema.manifest import MapScales, Preprocessing, UpscaleGraph, UpscaleManifest
from demur.upscale.maps import scale_around

GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
enlarger (uint8[n, h, w, 3] pixels)
    => (float[n, y, x, 3] image, float[n, y, x] aleatoric, float[n, y, x] epistemic)
<float[4] scales = {1, 4, 4, 1}, int64[1] channels = {3}>
{
    floats = Cast<to = 1>(pixels)
    image = Resize(floats, , scales)
    aleatoric = ReduceMean<keepdims = 0>(image, channels)
    epistemic = Sqrt(aleatoric)
}
"""


def make_bundle():
    """It flags an image whose mean level is above about 200."""
    graph, pixels = parser.parse_model(GRAPH).SerializeToString(), probe_pixels(8)
    probes = {"input": {"pixels": pixels}, "float32": open_runtime(graph, device="cpu").run(pixels)}
    file = contents.GRAPH_FILES["float32"]
    files = {
        file: graph,
        contents.PROBES: contents.pack_arrays(probes),
        contents.SCORES: contents.pack_arrays({"float32/calibration": {"ood": np.arange(14.0)}}),
        contents.SEEN: Seen.nothing(salt="enlarger").pack()[0],
    }
    scales = MapScales(aleatoric=scale_around(30), epistemic=scale_around(3))
    manifest = UpscaleManifest(
        scale=4,
        reach=0,
        preprocessing=Preprocessing(size=None),
        graphs={"float32": UpscaleGraph(file=file, ood_gate=14, map_scales=scales)},
        torchscript=None,
        salt="enlarger",
        provenance={},
        files={},
    )
    return contents.UpscaleBundle(manifest, files).sealed()
