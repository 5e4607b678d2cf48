"""`demur.load`, and the `Model` that it returns."""

import os
import uuid
from collections.abc import Iterable
from functools import partial
from itertools import islice

from demur.explain.explanation import check_class, explain, read_subject
from demur.images import Channels, ImageSource, open_image
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.task import Query, Task
from demur.loading.opening import open_model
from demur.schema.answer import Answer, SeriesAnswer
from demur.schema.errors import InferenceError, UsageError
from demur.schema.explanation import Explanation
from demur.schema.model_info import AnyInfo, Device, PrecisionChoice, RuntimeName
from demur.schema.upscaled import Upscaled
from demur.upscale.upscaler import Upscaler


class Series:
    """What `Model.series` returns. Use it from one thread."""

    def __init__(self, classifier: Classifier, risk: float | None, site: str | None) -> None:
        self._classifier, self._state = classifier, classifier.series(risk, site)
        self._answers: list[Answer] = []

    def add(
        self,
        image: ImageSource,
        *,
        channels: Channels | None = None,
        frame: int | None = None,
        complete: bool = False,
    ) -> SeriesAnswer:
        """The verdict after this frame. `complete` says that it is the last.

        Once the label and triage are both final, a further frame is read only if the call is
        `clear`, which it can turn to `unsure`. A frame that raises an error does not count.
        """
        classifier, state = self._classifier, self._state
        if state.reads_on:
            pixels = classifier.read(image, channels=channels, frame=frame)
            (answer,) = classifier.answer([pixels], [Query(uuid.uuid4().hex, state.frame_terms)])
            if isinstance(answer, InferenceError):
                raise answer
            state.add(answer, pixels, complete=complete)
            self._answers.append(Answer.model_validate(answer))
        return SeriesAnswer.model_validate(state.verdict | {"answers": self._answers})


class Model:
    """What `demur.load` returns. Thread-safe."""

    def __init__(self, task: Task) -> None:
        self._task = task

    @property
    def info(self) -> AnyInfo:
        """Classes, certificates, and the runtime and device really in use."""
        return self._task.info

    def predict(
        self,
        image: ImageSource,
        *,
        risk: float | None = None,
        channels: Channels | None = None,
        frame: int | None = None,
        source: str | None = None,
    ) -> Answer:
        """Answer for a path, a file's bytes, a PIL image, or an array with its `channels` named.

        `risk` takes the largest certified risk at or below it. `frame` picks one picture of a
        stack or an animation, counting from 0. `source` names the stratum, in a model that has
        one for each site.
        """
        (answer,) = self.predict_many(
            [image], risk=risk, channels=channels, frame=frame, source=source
        )
        return answer

    def predict_many(
        self,
        images: Iterable[ImageSource],
        *,
        risk: float | None = None,
        channels: Channels | None = None,
        frame: int | None = None,
        source: str | None = None,
    ) -> list[Answer]:
        """As `predict`, in batches, which is faster. Raises at the first bad image."""
        classifier = self._task.require(Classifier)
        # Each of these can be iterated, and an image's rows would pass for grey images.
        if isinstance(images, str | bytes) or getattr(images, "ndim", 4) < 4:
            raise UsageError("predict_many takes a list of images. For one, call predict().")
        terms = classifier.terms(risk, source)
        decoded = (classifier.read(i, channels=channels, frame=frame) for i in images)
        answers = []
        while batch := list(islice(decoded, classifier.batch_size)):
            queries = [Query(uuid.uuid4().hex, terms) for _ in batch]
            for result in classifier.answer(batch, queries):
                if isinstance(result, InferenceError):
                    raise result
                answers.append(Answer.model_validate(result))
        return answers

    def explain(
        self,
        image: ImageSource,
        *,
        class_name: str | None = None,
        overlays: bool = False,
        risk: float | None = None,
        channels: Channels | None = None,
        frame: int | None = None,
        source: str | None = None,
    ) -> Explanation:
        """The Answer, with maps of the evidence for a class and of what looks foreign.

        The class is the best guess, unless one is named. `overlays` also draws the maps as PNGs.
        """
        classifier = self._task.require(Classifier)
        query = Query(uuid.uuid4().hex, classifier.terms(risk, source))
        check_class(classifier, class_name)
        open = partial(open_image, image, channels=channels, frame=frame)
        subject = read_subject(open, classifier.info.preprocessing, overlays=overlays)
        return explain(classifier, subject, query, class_name=class_name)

    def series(self, *, risk: float | None = None, source: str | None = None) -> Series:
        """Start one decision for a track or a lesion, in a model certified with `--series`."""
        return Series(self._task.require(Classifier), risk, source)

    def upscale(
        self, image: ImageSource, *, channels: Channels | None = None, frame: int | None = None
    ) -> Upscaled:
        """With a super-resolution model: the enlarged image and its two uncertainty maps."""
        upscaler = self._task.require(Upscaler)
        pixels = upscaler.read(image, channels=channels, frame=frame)
        return upscaler.upscale(pixels, id=uuid.uuid4().hex)


def load(
    model: str | os.PathLike[str],
    *,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
    threads: int | None = None,
) -> Model:
    """Load a bundle folder or a shipped model, checking its hashes and replaying its probes."""
    return Model(open_model(model, RuntimeChoice(runtime, device, precision, threads)))
