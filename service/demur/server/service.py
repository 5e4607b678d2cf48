"""Everything that one worker holds, for any route to use.

with service.exchange(scope, receive) as exchange:
    model = service.model(name)
    terms = model.terms(query_string)
    outcome = await model.predict(await exchange.body(), terms, exchange)
"""

import logging
from collections.abc import Iterable

from starlette.types import Receive, Scope
from threadpoolctl import threadpool_limits

from demur.bundle.contents import UpscaleBundle
from demur.bundle.locate import find_bundles, shipped_models
from demur.bundle.store import read_bundle
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.upscaler import Upscaler
from demur.monitoring.decision_log import DecisionLog
from demur.schema.errors import DemurError, Problem, UnknownModelError, UsageError, WrongTaskError
from demur.schema.model_info import AnyInfo
from demur.server.capacity import Allowance
from demur.server.decoder import Decoder
from demur.server.exchange import Exchange, Intake
from demur.server.metrics import IN_FLIGHT, QUEUE, Metrics
from demur.server.served import ServedModel
from demur.server.settings import Settings
from demur.server.tally import Tally
from demur.server.upscaling import ServedUpscaler

logger = logging.getLogger("demur")


class Service:
    """Loads and checks every model, or raises. Use it from one event loop."""

    def __init__(self, settings: Settings, *, tally: Tally, peers: Iterable[Tally]) -> None:
        self.settings = settings
        self.folders = find_bundles(settings.models) if settings.models else shipped_models()
        if not self.folders:
            raise UsageError("This copy of demur has no shipped models. Name a bundle folder.")
        self.metrics = Metrics(tally, peers)
        self.intake = Intake(
            queue=Allowance(
                QUEUE.cells(tally, {}), limit=settings.max_queue, unit="waiting images"
            ),
            bytes_in_flight=Allowance(
                IN_FLIGHT.cells(tally, {}), limit=settings.max_bytes_in_flight, unit="bytes held"
            ),
            max_body_bytes=min(settings.max_body_bytes, settings.max_bytes_in_flight),
            read_timeout=settings.read_timeout,
        )
        threads = settings.threads_per_worker
        self.decoder = Decoder(threads=threads, max_pixels=settings.max_pixels)
        log = DecisionLog(settings.decision_log) if settings.decision_log else None
        self.models: dict[str, ServedModel] = {}
        self.upscalers: dict[str, ServedUpscaler] = {}
        choice = RuntimeChoice(settings.runtime, settings.device, settings.precision, threads)
        for name, folder in self.folders.items():
            if isinstance(bundle := read_bundle(folder), UpscaleBundle):
                # It has only a float32 graph, whatever --precision asks of the classifiers.
                upscaler = Upscaler(bundle, name=name, choice=choice._replace(precision="auto"))
                self.upscalers[name] = ServedUpscaler(
                    upscaler, settings, queue=self.intake.queue, tally=tally
                )
                continue
            classifier = Classifier(bundle, name=name, choice=choice)
            self.models[name] = ServedModel(
                classifier,
                settings,
                queue=self.intake.queue,
                decoder=self.decoder,
                tally=tally,
                log=log,
            )
        # The scores' arrays are too small to share out, and BLAS threads spin while they wait.
        threadpool_limits({"blas": 1, "openmp": threads})
        self.metrics.count_start()

    def exchange(self, scope: Scope, receive: Receive) -> Exchange:
        return Exchange(self.intake, scope, receive)

    def model(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        raise WrongTaskError(
            f"{self.info(name).name} upscales images and does not classify them. "
            f"Post to /v1/models/{name}/upscale."
        )

    def upscaler(self, name: str) -> ServedUpscaler:
        if upscaler := self.upscalers.get(name):
            return upscaler
        raise WrongTaskError(
            f"{self.info(name).name} classifies images and does not upscale them. "
            f"Post to /v1/models/{name}/predict."
        )

    def info(self, name: str) -> AnyInfo:
        if served := self.models.get(name) or self.upscalers.get(name):
            return served.info
        raise UnknownModelError(
            f"No model named {name[:100]!r} is served. Served: {', '.join(self.folders)}."
        )

    def report(self, error: Exception) -> Problem:
        """Count an error, and return what the client may know of it."""
        if isinstance(error, DemurError):
            known = error
        else:
            logger.error("A request failed unexpectedly", exc_info=error)
            known = DemurError("The server failed unexpectedly. Its log has the cause.")
        # The traceback's frames hold the upload, often in a cycle that only a collection frees.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        self.metrics.count_error(known)
        return known.problem()
