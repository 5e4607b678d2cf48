"""What `demur.evaluate` does with a super-resolution model."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from demur.bundle.seen import Seen
from demur.datasets import find_images
from demur.datasets.decoding import digest_of
from demur.images import read_pixels
from demur.progress import Progress
from demur.schema.arrays import Pixels
from demur.schema.errors import DatasetError, ImageError, UsageError
from demur.upscale.figures import Restoration, UpscalerFindings, measure, summarise
from demur.upscale.upscaler import Upscaler


def evaluate_upscaler(
    upscaler: Upscaler,
    data: str | PathLike[str],
    *,
    ood: Mapping[str, str | PathLike[str]],
    allow_seen: bool,
    progress: Progress,
) -> UpscalerFindings:
    info, seen = upscaler.info, Seen.of(upscaler.bundle)

    def read(file: Path) -> Pixels:
        try:
            pixels = read_pixels(file, info.preprocessing)
        except ImageError as error:
            raise DatasetError(f"{str(file)!r} cannot be read. {error}") from error
        if min(pixels.shape[:2]) < info.scale:
            raise DatasetError(f"{str(file)!r} is too small to shrink by {info.scale}. Remove it.")
        if not allow_seen and seen.matches_images([digest_of(pixels)]).any():
            raise DatasetError(
                f"{info.name} was fitted on {str(file)!r}. Use other images, or pass "
                "--allow-seen for figures that flatter it."
            )
        return pixels

    def restore(files: list[Path]) -> Restoration:
        measured = []
        with progress.steps("Restoring images", len(files)) as advance:
            for file in files:
                measured.append(measure(upscaler.tiler, read(file)))
                advance(1)
        return summarise(measured, ood_gate=info.ood_threshold)

    own, others = images_in(data), {name: images_in(folder) for name, folder in ood.items()}
    return UpscalerFindings(
        model=info.name,
        version=info.version,
        data=restore(own),
        ood={name: restore(files) for name, files in others.items()},
    )


def images_in(folder: str | PathLike[str]) -> list[Path]:
    if Path(folder).is_file():
        raise UsageError(f"Super-resolution reads a folder of images, and {folder} is a file.")
    return find_images([folder])
