"""Many files to Answers, a batch at a time, so that memory does not grow with their number."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demur.images import Channels
from demur.inference.task import AnswerDict, Query, Task
from demur.inference.terms import Terms
from demur.runtimes import available_cpus
from demur.schema.arrays import Pixels
from demur.schema.errors import DemurError, ImageError

_MAX_DECODERS = 4  # Each may hold a full-size picture.


def answer_files(
    task: Task,
    files: Sequence[Path],
    *,
    terms: Terms | None,
    channels: Channels | None = None,
    frame: int | None = None,
) -> Iterator[tuple[Path, AnswerDict | DemurError]]:
    """Yield each file, in order, with its Answer or the error that it alone met."""

    def read(file: Path) -> Pixels | ImageError:
        try:
            return task.read(file, channels=channels, frame=frame)
        except ImageError as error:
            return type(error)(str(error))  # The original's traceback holds the whole file.

    with ThreadPoolExecutor(min(available_cpus(), _MAX_DECODERS)) as decoders:
        for start in range(0, len(files), task.batch_size):
            batch = files[start : start + task.batch_size]
            decoded = list(decoders.map(read, batch))
            good = [each for each in decoded if not isinstance(each, ImageError)]
            queries = [Query(uuid.uuid4().hex, terms) for _ in good]
            answers = iter(task.answer(good, queries) if good else [])
            for file, each in zip(batch, decoded, strict=True):
                yield file, each if isinstance(each, ImageError) else next(answers)
