"""Everything that one worker holds: its models, limits and metrics."""

from collections.abc import Iterable

from threadpoolctl import threadpool_limits

from demur.monitoring.decision_log import DecisionLog
from demur.schema.errors import DemurError, Problem
from demur.server.core.bundles import Bundles
from demur.server.core.decoder import Decoder
from demur.server.core.explainer import Explainer
from demur.server.core.health import Health
from demur.server.core.limits import Limits
from demur.server.core.memory import PixelMemory, share_freed_memory
from demur.server.core.model import SharedResources
from demur.server.core.registry import ModelRegistry
from demur.server.errors import ShuttingDownError, for_the_client
from demur.server.metrics.recorders import ServerMetrics
from demur.server.metrics.store import MetricStore, Readings
from demur.server.settings import Settings


class Service:
    """Loads and checks every model, or raises. Use it from one event loop."""

    def __init__(
        self,
        settings: Settings,
        bundles: Bundles,
        store: MetricStore,
        peers: Iterable[MetricStore],
        *,
        is_successor: bool = False,
    ) -> None:
        self.settings = settings
        share_freed_memory()  # Before any thread starts.
        memory = PixelMemory(settings.max_decode_bytes)
        self.review = None
        if settings.review:
            from demur.server.core.review import ReviewService  # SQLAlchemy is slow to import.

            self.review = ReviewService(settings, store, memory, is_successor=is_successor)
        self.metrics = ServerMetrics(store, peers)
        self.limits = Limits(settings, store)
        self.explainer = Explainer(settings, self.limits.queue, memory)
        threads = settings.threads_per_worker
        decoder = Decoder(threads=threads, max_pixels=settings.max_pixels, memory=memory)
        log = DecisionLog(settings.decision_log) if settings.decision_log else None
        shared = SharedResources(settings, self.limits.queue, decoder, log, self.review)
        self.registry = ModelRegistry(shared, store)
        if self.review:
            self.registry.on_install.append(self._follow_models)
        self.registry.install(self.registry.load(bundles))
        self.health = Health(self.metrics)
        self.health.add("a model's graph", self.registry.check_graphs, is_costly=True)
        if log:
            self.health.add("the decision log", log.check)
        # The scores' arrays are too small to share out, and BLAS threads spin while they wait.
        threadpool_limits({"blas": 1, "openmp": threads})
        self.metrics.count_start()

    def _follow_models(self) -> None:
        assert self.review
        self.review.monitors.follow(model.task for model in self.registry.models.values())

    async def review_readings(self) -> Readings:
        return await self.review.readings() if self.review else {}

    def report(self, error: Exception) -> Problem:
        """Count an error, and return what the client may know of it."""
        known = for_the_client(error)
        self.metrics.count_error(known)
        if known.status == 500:
            self.health.suspect()
        return known.problem()

    async def unreadiness(self) -> DemurError | None:
        """Why no request should be sent here now, if there is a reason."""
        if self.limits.draining:
            return ShuttingDownError("The server is shutting down. Use another one.")
        return await self.health.fault()
