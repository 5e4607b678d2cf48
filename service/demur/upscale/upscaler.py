"""A loaded super-resolution model: any image up to a limit, in tiles without seams."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from demur.bundle.contents import SCORES, UpscaleBundle
from demur.images import Channels, ImageSource, read_pixels
from demur.inference.graph_choice import AUTO, RuntimeChoice, open_graph
from demur.inference.task import AnswerDict, Query, Task
from demur.policy.conformal import p_values
from demur.runtimes import Runtime
from demur.runtimes.base import run_checked
from demur.schema.answer import OutOfDistribution
from demur.schema.arrays import Floats, Pixels
from demur.schema.errors import InferenceError
from demur.schema.manifest import MapScale
from demur.schema.model_info import UpscalerInfo
from demur.schema.upscaled import Upscaled
from demur.upscale.maps import Enlargement, Map, grey_levels, mean_of

MAX_OUTPUT_PIXELS = 4096 * 4096


@dataclass(frozen=True, kw_only=True)
class Tiler:
    """Enlarges an image in tiles. A margin of `reach` makes the result that of one whole pass."""

    runtime: Runtime
    scale: int
    reach: int
    tile_side: int = 192

    def enlarge(
        self, pixels: Pixels, *, before_tile: Callable[[], None] = lambda: None
    ) -> Enlargement:
        """Enlarge one image. `before_tile` may raise to cancel the work."""
        height, width = pixels.shape[:2]
        shape = height * self.scale, width * self.scale
        whole = Enlargement(
            np.empty((*shape, 3), np.uint8),
            np.empty(shape, np.float32),
            np.empty(shape, np.float32),
        )
        for rows, columns in product(self._spans(height), self._spans(width)):
            before_tile()
            read, kept, written = zip(rows, columns, strict=True)
            outputs = run_checked(self.runtime, np.ascontiguousarray(pixels[read][None]))
            whole.image[written] = np.rint(outputs["image"][0][kept].clip(0, 255))
            whole.aleatoric[written] = outputs["aleatoric"][0][kept]
            whole.epistemic[written] = outputs["epistemic"][0][kept]
        return whole

    def _spans(self, length: int) -> Iterator[tuple[slice, slice, slice]]:
        """Along one axis: what a tile reads, what is kept of its output, and where that goes."""
        for start in range(0, length, self.tile_side):
            stop, first = min(start + self.tile_side, length), max(start - self.reach, 0)
            yield (
                slice(first, stop + self.reach),
                slice((start - first) * self.scale, (stop - first) * self.scale),
                slice(start * self.scale, stop * self.scale),
            )


class Upscaler(Task):
    action, verb, batch_size = "upscale", "upscales", 1
    bundle: UpscaleBundle
    info: UpscalerInfo
    ood_reference: Floats

    def __init__(self, bundle: UpscaleBundle, *, name: str, choice: RuntimeChoice = AUTO) -> None:
        self.bundle, manifest = bundle, bundle.manifest
        chosen, opened = open_graph(bundle, choice)
        graph = manifest.graphs[chosen]
        self.tiler = Tiler(runtime=opened, scale=manifest.scale, reach=manifest.reach)
        tag = f"x{manifest.scale}"
        self.pictures = {"image": tag, "aleatoric": "aleatoric", "epistemic": "epistemic"}
        self.ood_reference = np.sort(bundle.arrays(SCORES, f"{chosen}/calibration/")["ood"])
        self.info = UpscalerInfo(
            name=name,
            version=bundle.version(chosen),
            task=manifest.task,
            scale=manifest.scale,
            max_pixels=MAX_OUTPUT_PIXELS // manifest.scale**2,
            map_scales=graph.map_scales,
            ood_threshold=graph.ood_gate,
            preprocessing=manifest.preprocessing,
            runtime=choice.runtime,
            device=opened.device,
            precision=chosen,
        )

    def read(self, image: ImageSource, *, channels: Channels | None, frame: int | None) -> Pixels:
        info = self.info
        return read_pixels(
            image, info.preprocessing, channels=channels, frame=frame, max_pixels=info.max_pixels
        )

    def answer(
        self, images: Sequence[Pixels], queries: Sequence[Query]
    ) -> list[AnswerDict | InferenceError]:
        def attempt(pixels: Pixels, query: Query) -> AnswerDict | InferenceError:
            try:
                return self.upscale(pixels, id=query.id).model_dump()
            except InferenceError as error:
                return error

        return list(map(attempt, images, queries))

    def upscale(
        self, pixels: Pixels, *, id: str, before_tile: Callable[[], None] = lambda: None
    ) -> Upscaled:
        info = self.info
        image, aleatoric, epistemic = self.tiler.enlarge(pixels, before_tile=before_tile)
        score = mean_of(epistemic)
        return Upscaled(
            id=id,
            model=info.name,
            version=info.version,
            scale=info.scale,
            width=image.shape[1],
            height=image.shape[0],
            image=_png(image),
            aleatoric=_map_png(aleatoric, info.map_scales.aleatoric),
            epistemic=_map_png(epistemic, info.map_scales.epistemic),
            map_scales=info.map_scales,
            aleatoric_mean=mean_of(aleatoric),
            epistemic_mean=score,
            ood=OutOfDistribution(
                source="cupid",
                flag=score > info.ood_threshold,
                score=score,
                threshold=info.ood_threshold,
                p_value=p_values(np.array([score]), sorted_reference=self.ood_reference)[0],
            ),
        )


def _map_png(values: Map, scale: MapScale) -> bytes:
    """Encode a map, with its scale inside, so that the file can be read without its answer."""
    notes = PngInfo()
    notes.add_text("low", repr(scale.low))
    notes.add_text("high", repr(scale.high))
    return _png(grey_levels(values, scale), notes)


def _png(pixels: Pixels, notes: PngInfo | None = None) -> bytes:
    buffer = io.BytesIO()
    # At the default level, compressing would take about as long as the graph.
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1, pnginfo=notes)
    return buffer.getvalue()
