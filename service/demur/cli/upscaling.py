"""What `predict`, `inspect` and `evaluate` do with a super-resolution model."""

import json
import os
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from demur.bundle.contents import CARD, UpscaleBundle
from demur.bundle.seen import Seen
from demur.cli.answer_formats import json_lines
from demur.cli.output import fail, out, progress
from demur.cli.tables import cell, csv_writer, show_heading, show_table, show_text
from demur.datasets import find_images
from demur.datasets.decoding import digest_of
from demur.evaluation import upscaling
from demur.images import Channels, read_pixels
from demur.inference.files import list_files
from demur.inference.upscaler import Upscaler
from demur.reporting.upscaler_card import METHOD, figure_table, usage_notes
from demur.schema.errors import DatasetError, DemurError, ImageError, UsageError

_ALWAYS_ALLOWED = ("--json", "--runtime", "--device", "--precision")
_PICTURES = ("image", "aleatoric", "epistemic")
_CSV_COLUMNS = (*_PICTURES, "aleatoric_mean", "epistemic_mean", "version")
_OOD_COLUMNS = ("flag", "p_value")


def refuse_other_options(context: typer.Context, *allowed: str) -> None:
    """The graph's options and `--json` always apply."""
    for option in context.command.params:
        name, flag = option.name, option.opts[0]
        if flag.startswith("--") and flag not in (*allowed, *_ALWAYS_ALLOWED):
            source = context.get_parameter_source(name or "")
            if source and source.name == "COMMANDLINE":
                raise UsageError(f"{flag} applies only to a classifier. Leave it out.")


def upscale_files(
    upscaler: Upscaler,
    paths: Sequence[Path],
    *,
    folder: Path,
    overwrite: bool,
    as_json: bool,
    as_csv: bool,
    channels: Channels | None,
    frame: int | None,
) -> None:
    """Write three PNGs for each image. One that cannot be read fails alone."""
    files, errors = list_files(paths)
    for error in errors:
        fail(str(error))
    failed = bool(errors)
    targets = _targets(files, folder, scale=upscaler.info.scale)
    taken = [path for each in targets.values() for path in each if os.path.lexists(path)]
    if taken and not overwrite:
        raise UsageError(f"{taken[0]} exists. Choose another --out, or add --overwrite.")
    show = json_lines if as_json else _csv_rows() if as_csv else _plain_line
    for file, written in targets.items():
        try:
            pixels = upscaler.read(file, channels=channels, frame=frame)
            answer = upscaler.upscale(pixels, id=uuid.uuid4().hex)
        except DemurError as error:
            failed = True
            show(file, error)
            fail(f"{file}: {error}")
            continue
        written[0].parent.mkdir(parents=True, exist_ok=True)
        document = answer.model_dump()
        for name, path in zip(_PICTURES, written, strict=True):
            path.write_bytes(document[name])
            document[name] = str(path)
        show(file, document)
    if failed:
        raise typer.Exit(1)


def _targets(files: Sequence[Path], folder: Path, *, scale: int) -> dict[Path, list[Path]]:
    """Subfolders are kept, and so is a suffix that alone tells two files apart."""
    places = {Path(os.path.normpath(file.absolute())): file for file in files}
    root = os.path.commonpath([place.parent for place in places] or [folder])

    def key(place: Path) -> str:
        return str(place.parent / place.stem).casefold()

    stems = Counter(map(key, places))
    return {
        file: [
            folder
            / place.parent.relative_to(root)
            / f"{place.name if stems[key(place)] > 1 else place.stem}.{kind}.png"
            for kind in (f"x{scale}", *_PICTURES[1:])
        ]
        for place, file in places.items()
    }


def _plain_line(file: Path, result: dict[str, Any] | DemurError) -> None:
    if not isinstance(result, DemurError):
        flagged = result["ood"]["flag"]
        line = (
            f"{file} -> {result['image']}  aleatoric {result['aleatoric_mean']:.1f}  "
            f"epistemic {result['epistemic_mean']:.3g}{'  out_of_distribution' * flagged}"
        )
        out.print(cell(line), style="yellow" if flagged else None)


def _csv_rows() -> Callable[[Path, dict[str, Any] | DemurError], None]:
    write = csv_writer(sys.stdout)
    columns = [*_CSV_COLUMNS, *(f"ood_{name}" for name in _OOD_COLUMNS)]
    write(["file", *columns, "error"])

    def show(file: Path, result: dict[str, Any] | DemurError) -> None:
        if isinstance(result, DemurError):
            write([str(file), *[None] * len(columns), str(result)])
        else:
            ood = [result["ood"][name] for name in _OOD_COLUMNS]
            write([str(file), *(result[name] for name in _CSV_COLUMNS), *ood, None])

    return show


def show_upscaler(
    upscaler: Upscaler, bundle: UpscaleBundle, folder: Path, *, as_json: bool
) -> None:
    info = upscaler.info
    if as_json:
        typer.echo(info.model_dump_json(indent=2, ensure_ascii=True))
        return
    show_heading(f"{info.name} {info.version}: {info.precision} on {info.runtime}, {info.device}")
    for note in usage_notes(bundle.manifest):
        show_text(note)
    show_text(f"The model card is {folder / CARD}.")


def evaluate_upscaler(
    upscaler: Upscaler,
    bundle: UpscaleBundle,
    data: Path,
    *,
    ood: Mapping[str, Path],
    allow_seen: bool,
    as_json: bool,
) -> None:
    info, seen = upscaler.info, None if allow_seen else Seen.of(bundle)
    own, *others = [images_in(folder) for folder in (data, *ood.values())]
    familiar = _restore(upscaler, own, seen)
    foreign = {n: _restore(upscaler, files, seen) for n, files in zip(ood, others, strict=True)}
    if as_json:
        document = {
            "model": info.name,
            "version": info.version,
            "data": familiar.model_dump(),
            "ood": {name: each.model_dump() for name, each in foreign.items()},
        }
        typer.echo(json.dumps(document, indent=2))
        return
    show_heading(f"{info.name} {info.version}")
    sets = {"Data": familiar} | {f"OOD: {name}": each for name, each in foreign.items()}
    show_table(*figure_table(sets))
    show_text(METHOD)


def images_in(folder: Path) -> list[Path]:
    if folder.is_file():
        raise UsageError(f"Super-resolution reads a folder of images, and {folder} is a file.")
    return find_images([folder])


def _restore(upscaler: Upscaler, files: Sequence[Path], seen: Seen | None) -> upscaling.Restoration:
    info, measured = upscaler.info, []
    with progress("Restoring images", len(files)) as advance:
        for file in files:
            try:
                pixels = read_pixels(file, info.preprocessing)
            except ImageError as error:
                raise DatasetError(f"{str(file)!r} cannot be read. {error}") from error
            if min(pixels.shape[:2]) < info.scale:
                raise DatasetError(
                    f"{str(file)!r} is too small to shrink by {info.scale}. Remove it."
                )
            if seen and seen.matches_images([digest_of(pixels)]).any():
                raise DatasetError(
                    f"{info.name} was fitted on {str(file)!r}. Use other images, or pass "
                    "--allow-seen for figures that flatter it."
                )
            measured.append(upscaling.measure(upscaler.tiler, pixels))
            advance(1)
    return upscaling.summarise(measured, ood_gate=info.ood_threshold)
