"""The job behind `demur predict`: an answer for each file, and any pictures that it holds."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from demur.datasets import find_images
from demur.images import Channels
from demur.inference.classifier import Classifier
from demur.inference.files import answer_files
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.task import AnswerDict
from demur.loading.opening import open_model
from demur.progress import SILENT, Progress
from demur.schema.errors import DatasetError, DemurError, UsageError
from demur.schema.model_info import AnyInfo, Device, PrecisionChoice, RuntimeName
from demur.workflows.arguments import Paths, Share, StrPath, checked, refuse_classifier_options


class Predictions(NamedTuple):
    info: AnyInfo
    files: Sequence[Path]
    unlisted: Sequence[DatasetError]
    """Why a folder gave no file."""
    answers: Iterator[tuple[Path, AnswerDict | DemurError]]
    """Computed as they are read. A picture's field holds the path that it was written to."""


@checked
def predict(
    model: StrPath,
    images: Paths,
    *,
    risk: Share | None = None,
    source: str | None = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    frame: Annotated[int, Field(ge=0)] | None = None,
    channels: Channels | None = None,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
) -> Predictions:
    task = open_model(model, RuntimeChoice(runtime, device, precision))
    name, pictures = task.info.name, task.pictures
    if pictures:
        refuse_classifier_options(risk=risk, source=source)
    elif out or overwrite:
        raise UsageError(
            f"{name} is a classifier, which writes no files. Drop --out and --overwrite."
        )
    terms = task.terms(risk, source) if isinstance(task, Classifier) else None
    if terms and not terms.labels:
        (progress or SILENT).warn(
            f"{name} is not certified at its own risk, so it refers every image. Inspect it."
        )
    if isinstance(task, Classifier) and source is None and (sites := task.policy.sites):
        (progress or SILENT).warn(
            f"{name} refers every image that has no --source. It knows: {', '.join(sites)}."
        )
    (files, unlisted), targets = listed_files(images), {}
    if pictures:
        targets = picture_files(files, Path(out or "upscaled"), pictures, overwrite=overwrite)
        files = list(targets)

    def answers() -> Iterator[tuple[Path, AnswerDict | DemurError]]:
        for file, answer in answer_files(task, files, terms=terms, channels=channels, frame=frame):
            if not isinstance(answer, DemurError):
                for field, target in targets.get(file, {}).items():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(answer[field])
                    answer[field] = str(target)
            yield file, answer

    return Predictions(task.info, files, unlisted, answers())


def listed_files(images: Sequence[StrPath]) -> tuple[list[Path], list[DatasetError]]:
    """The files, with each folder's in its place, and why a folder gave none."""
    files, unlisted = [], []
    for path in map(Path, images):
        try:
            # Path.is_dir raises on an overlong name. A missing file fails later, in its turn.
            files += find_images([path]) if os.path.isdir(path) else [path]  # noqa: PTH112
        except DatasetError as error:
            unlisted.append(error)
    return files, unlisted


def picture_files(
    files: Sequence[Path], folder: Path, pictures: Mapping[str, str], *, overwrite: bool
) -> dict[Path, dict[str, Path]]:
    """Each file's output files. Subfolders stay, as does a suffix that tells two apart."""
    places = {Path(os.path.normpath(file.absolute())): file for file in files}
    root = os.path.commonpath([place.parent for place in places] or [folder])

    def key(place: Path) -> str:
        return str(place.parent / place.stem).casefold()

    stems = Counter(map(key, places))
    targets = {
        file: {
            field: folder
            / place.parent.relative_to(root)
            / f"{place.name if stems[key(place)] > 1 else place.stem}.{tag}.png"
            for field, tag in pictures.items()
        }
        for place, file in places.items()
    }
    taken = (p for each in targets.values() for p in each.values() if os.path.lexists(p))
    if not overwrite and (first := next(taken, None)):
        raise UsageError(f"{first} exists. Choose another --out, or add --overwrite.")
    return targets
