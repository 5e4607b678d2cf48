"""From a fitted network to a bundle."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from pydantic import JsonValue

from demur.bundle import contents
from demur.bundle.contents import UpscaleBundle, pack_arrays
from demur.bundle.probes import probe_pixels
from demur.bundle.seen import Seen
from demur.policy.gates import familiar_gate
from demur.runtimes import open_runtime
from demur.schema.arrays import Pixels
from demur.schema.manifest import MapScales, Preprocessing, UpscaleGraph, UpscaleManifest
from demur.upscale.card import upscale_card
from demur.upscale.figures import Restoration, measure, summarise
from demur.upscale.maps import scale_around
from demur.upscale.upscaler import Tiler
from demur_training.export.graphs import export_onnx, export_torchscript
from demur_training.model.frozen import freeze
from demur_training.upscale.network import REACH, UpscaleNetwork


def export_bundle(
    network: UpscaleNetwork,
    calibration: Iterable[Pixels],
    *,
    preprocessing: Preprocessing,
    fitted_on: Iterable[bytes],
    torchscript: bool,
    provenance: Mapping[str, JsonValue],
    on_progress: Callable[[int], None],
) -> tuple[UpscaleBundle, Restoration]:
    """Export, and set the gate and the maps' scales on whole images that were held out."""
    freeze(network.cpu())
    # Not square, so that the probes catch a runtime that mixes up the axes.
    pixels, file = probe_pixels(13)[:, :9].copy(), contents.GRAPH_FILES["float32"]
    files = {file: export_onnx(network, pixels, any_size=True)}
    if torchscript:
        files[contents.TORCHSCRIPT] = export_torchscript(network, pixels)
    runtime = open_runtime(files[file], device="cpu")
    tiler = Tiler(runtime=runtime, scale=network.base.scale, reach=REACH)
    measured = []
    for image in calibration:
        measured.append(measure(tiler, image))
        on_progress(1)
    scores = np.array([each.epistemic_mean for each in measured])
    gate = familiar_gate(scores)
    held_out = summarise(measured, ood_gate=gate)
    seen = Seen.nothing().including_images(fitted_on)
    files |= {
        contents.PROBES: pack_arrays({"input": {"pixels": pixels}, "float32": runtime.run(pixels)}),
        contents.SCORES: pack_arrays({"float32/calibration": {"ood": scores}}),
        contents.SEEN: seen.pack()[0],
    }
    scales = MapScales(
        aleatoric=scale_around(held_out.aleatoric_mean),
        epistemic=scale_around(held_out.epistemic_mean),
    )
    manifest = UpscaleManifest(
        scale=tiler.scale,
        reach=tiler.reach,
        preprocessing=preprocessing,
        graphs={"float32": UpscaleGraph(file=file, ood_gate=gate, map_scales=scales)},
        torchscript=contents.TORCHSCRIPT if torchscript else None,
        salt=seen.salt,
        provenance=dict(provenance),
        files={},
    )
    bundle = UpscaleBundle(manifest, files).sealed()
    return bundle.with_card(upscale_card(bundle, held_out)), held_out
