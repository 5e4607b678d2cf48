"""Explanations in one worker. They leave no trace in logs, metrics or the review store."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from demur.explain.explanation import explain, read_subject, whole_reading
from demur.explain.maps import working_bytes
from demur.inference.classifier import Classifier
from demur.inference.task import Query
from demur.schema.errors import OverloadedError
from demur.schema.explanation import Explanation
from demur.server.core.decoder import call_on
from demur.server.core.limits import Capacity
from demur.server.core.memory import PixelMemory
from demur.server.core.model import by
from demur.server.core.options import ExplainOptions
from demur.server.errors import DeadlineError
from demur.server.settings import Settings

_MOST_AT_ONCE = 4


class Explainer:
    """Each costs as much as dozens of predictions. So all models share one thread for them, which
    no prediction waits for, and they may take only a few of the queue's places.
    """

    def __init__(self, settings: Settings, queue: Capacity, memory: PixelMemory) -> None:
        self._max_pixels, self._queue, self._memory = settings.max_pixels, queue, memory
        self._room = max(1, min(_MOST_AT_ONCE, settings.max_queue // 2))
        self._thread = ThreadPoolExecutor(1, "explain")

    async def explain(
        self, task: Classifier, image: bytes, options: ExplainOptions, query: Query, deadline: float
    ) -> Explanation:
        class_name, overlays = options.class_name, bool(options.overlays)
        preprocessing, open = (
            task.info.preprocessing,
            partial(options.open, image, self._max_pixels),
        )

        def check_deadline() -> None:
            if perf_counter() > deadline:
                raise DeadlineError

        def work() -> Explanation:
            whole = whole_reading(preprocessing, overlays=overlays)
            needs = max(map(open().peak_bytes, (preprocessing, whole or preprocessing)))
            with self._memory.held(needs):
                check_deadline()
                subject = read_subject(open, preprocessing, overlays=overlays)
            with self._memory.held(working_bytes(preprocessing.shape)):
                return explain(
                    task, subject, query, class_name=class_name, before_batch=check_deadline
                )

        if not self._room:
            raise OverloadedError("The server is busy with other explanations. Try again shortly.")
        self._queue.take(1)
        self._room -= 1
        try:
            return await by(deadline, call_on(self._thread, work, deadline))
        finally:
            deadline = 0  # If the client has left, the thread stops at its next batch.
            self._room += 1
            self._queue.release(1)
