"""Many files to Answers, a batch at a time, so that memory does not grow with their number."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demur.datasets import find_images
from demur.images import Channels, read_pixels
from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict, Query
from demur.runtimes import available_cpus
from demur.schema.arrays import Pixels
from demur.schema.errors import DatasetError, DemurError, ImageError
from demur.schema.manifest import Certificate

_BATCH = 32
_MAX_DECODERS = 4  # Each may hold a full-size picture.


def list_files(paths: Iterable[Path]) -> tuple[list[Path], list[DatasetError]]:
    """The files, and why any folder gave none. A missing file fails later, in its turn."""
    files, errors = [], []
    for path in paths:
        try:
            # Path.is_dir raises on an overlong name.
            files += find_images([path]) if os.path.isdir(path) else [path]  # noqa: PTH112
        except DatasetError as error:
            errors.append(error)
    return files, errors


def answer_files(
    classifier: Classifier,
    files: Sequence[Path],
    *,
    certificate: Certificate | None,
    channels: Channels | None,
    frame: int | None,
) -> Iterator[tuple[Path, AnswerDict | DemurError]]:
    """Yield each file, in order, with its Answer or the error that it alone met."""

    def read(file: Path) -> Pixels | ImageError:
        try:
            return read_pixels(file, classifier.info.preprocessing, channels=channels, frame=frame)
        except ImageError as error:
            return type(error)(str(error))  # The original's traceback holds the whole file.

    with ThreadPoolExecutor(min(available_cpus(), _MAX_DECODERS)) as decoders:
        for start in range(0, len(files), _BATCH):
            batch = files[start : start + _BATCH]
            decoded = list(decoders.map(read, batch))
            good = [each for each in decoded if not isinstance(each, ImageError)]
            queries = [Query(uuid.uuid4().hex, certificate) for _ in good]
            answers = iter(classifier.answer(good, queries) if good else [])
            for file, each in zip(batch, decoded, strict=True):
                yield file, each if isinstance(each, ImageError) else next(answers)
