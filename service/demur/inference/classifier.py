"""A loaded model: the library's API, and what the server serves."""

import logging
import os
import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import numpy as np

from demur.bundle.contents import Bundle, UpscaleBundle
from demur.bundle.locate import find_bundle
from demur.bundle.store import read_any_bundle
from demur.images import Channels, ImageSource, read_pixels
from demur.inference.answers import AnswerDict, AnswerWriter, Query
from demur.inference.graph_choice import open_graph
from demur.inference.scorer import Scorer
from demur.inference.upscaler import Upscaler
from demur.policy.certificate import certificate_at
from demur.schema.answer import Answer
from demur.schema.arrays import Pixels
from demur.schema.errors import BundleError, InferenceError, RiskError, UsageError, WrongTaskError
from demur.schema.manifest import Certificate
from demur.schema.model_info import AnyInfo, Device, ModelInfo, PrecisionChoice, RuntimeName
from demur.schema.upscaled import Upscaled
from demur.scores import METHODS
from demur.scores.combine import combine

logger = logging.getLogger("demur")
_BATCH = 32


class Engine:
    """Decoded pixels to Answers, a batch at a time. Thread-safe."""

    def __init__(
        self,
        bundle: Bundle,
        *,
        name: str,
        runtime: RuntimeName = "onnx",
        device: Device = "auto",
        precision: PrecisionChoice = "auto",
        threads: int | None = None,
    ) -> None:
        manifest = bundle.manifest
        if unknown := [method for method in manifest.methods if method not in METHODS]:
            raise BundleError(f"{name} uses methods that this demur lacks: {unknown}. Upgrade it.")
        chosen, opened = open_graph(
            bundle, runtime=runtime, device=device, precision=precision, threads=threads
        )
        self.graph = manifest.graphs[chosen]
        self.scorer = Scorer(opened, manifest.methods)
        self.critical = manifest.policy.critical_mask(manifest.classes)
        ood = bundle.scores(chosen, "calibration").evidence.ood
        self.ood_reference = None if ood is None else np.sort(ood)
        calibration = self.graph.calibration
        self.info = ModelInfo(
            name=name,
            version=bundle.version(chosen),
            task=manifest.task,
            classes=list(manifest.classes),
            critical=list(manifest.policy.critical),
            methods=list(manifest.methods),
            sources=self.graph.tuning.sources,
            preprocessing=manifest.preprocessing,
            risk=manifest.policy.risk,
            certificates=list(calibration.certificates),
            class_counts=dict(zip(manifest.classes, calibration.class_counts, strict=True)),
            runtime=runtime,
            device=opened.device,
            precision=chosen,
        )
        self._default = certificate_at(calibration.certificates, manifest.policy.risk)
        self._writer = AnswerWriter(
            name, self.info.version, manifest.classes, self.critical, self.graph, self.ood_reference
        )

    def certificate(self, risk: float | None = None) -> Certificate | None:
        """The certificate for a request. Only the bundle's own risk may go without one."""
        if risk is None:
            return self._default
        if not 0 < risk < 1:
            raise UsageError(f"risk must be between 0 and 1, got {risk}. For 5%, pass 0.05.")
        if certificate := certificate_at(self.info.certificates, risk):
            return certificate
        certified = ", ".join(f"{each.risk:g}" for each in self.info.certificates) or "none"
        raise RiskError(
            f"{self.info.name} has no certificate at or below a risk of {risk:g}. "
            f"Certified risks: {certified}."
        )

    def answer(self, pixels: Pixels, queries: Sequence[Query]) -> list[AnswerDict | InferenceError]:
        """Answer a batch, in order. An image that the graph fails on fails alone."""
        try:
            offers = self.scorer.offers(pixels)
        except InferenceError as error:
            if len(queries) == 1:
                logger.error("Inference failed in model %r", self.info.name, exc_info=error)
                return [error]
            return [self.answer(pixels[i : i + 1], [query])[0] for i, query in enumerate(queries)]
        tuning = self.graph.tuning
        scores = combine(
            offers, sources=tuning.sources, temperature=tuning.temperature, critical=self.critical
        )
        return [*self._writer.write(scores, queries)]


class Model:
    """What `demur.load` returns. Thread-safe."""

    def __init__(self, engine: Engine | Upscaler) -> None:
        self._engine = engine

    @property
    def info(self) -> AnyInfo:
        """Classes, certificates, and the runtime and device really in use."""
        return self._engine.info

    def predict(
        self,
        image: ImageSource,
        *,
        risk: float | None = None,
        channels: Channels | None = None,
        frame: int | None = None,
    ) -> Answer:
        """Answer for a path, a file's bytes, a PIL image, or an array with its `channels` named.

        `risk` takes the largest certified risk at or below it. `frame` picks one picture of a
        stack or an animation, counting from 0.
        """
        return self.predict_many([image], risk=risk, channels=channels, frame=frame)[0]

    def predict_many(
        self,
        images: Iterable[ImageSource],
        *,
        risk: float | None = None,
        channels: Channels | None = None,
        frame: int | None = None,
    ) -> list[Answer]:
        """As `predict`, in batches, which is faster. Raises at the first bad image."""
        if isinstance(self._engine, Upscaler):
            raise WrongTaskError(f"{self.info.name} does not classify images. Call upscale().")
        # Each of these can be iterated, and an image's rows would pass for grey images.
        if isinstance(images, str | bytes) or getattr(images, "ndim", 4) < 4:
            raise UsageError("predict_many takes a list of images. For one, call predict().")
        certificate = self._engine.certificate(risk)
        preprocessing = self.info.preprocessing
        decoded = (read_pixels(i, preprocessing, channels=channels, frame=frame) for i in images)
        answers = []
        while batch := list(islice(decoded, _BATCH)):
            queries = [Query(uuid.uuid4().hex, certificate) for _ in batch]
            for result in self._engine.answer(np.stack(batch), queries):
                if isinstance(result, InferenceError):
                    raise result
                answers.append(Answer.model_validate(result))
        return answers

    def upscale(
        self, image: ImageSource, *, channels: Channels | None = None, frame: int | None = None
    ) -> Upscaled:
        """With a super-resolution model: the enlarged image and its two uncertainty maps."""
        if not isinstance(self._engine, Upscaler):
            raise WrongTaskError(f"{self.info.name} does not upscale images. Call predict().")
        return self._engine.answer(
            self._engine.read(image, channels=channels, frame=frame), id=uuid.uuid4().hex
        )


def load(
    model: str | os.PathLike[str],
    *,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
    threads: int | None = None,
) -> Model:
    """Load a bundle folder or a shipped model, checking its hashes and replaying its probes."""
    name, folder = find_bundle(model)
    bundle = read_any_bundle(folder)
    build = (
        partial(Upscaler, bundle) if isinstance(bundle, UpscaleBundle) else partial(Engine, bundle)
    )
    return Model(
        build(name=name, runtime=runtime, device=device, precision=precision, threads=threads)
    )
