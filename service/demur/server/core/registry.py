"""The models that one worker serves, by name."""

from collections.abc import Callable
from typing import Any

from demur.inference.graph_choice import RuntimeChoice
from demur.loading.opening import open_bundle
from demur.schema.errors import UnknownModelError
from demur.server.core.bundles import Bundles
from demur.server.core.classifier import ServedClassifier
from demur.server.core.model import ServedModel, SharedResources
from demur.server.core.upscaler import ServedUpscaler
from demur.server.metrics.store import MetricStore

_BY_TASK: dict[str, Any] = {"classify": ServedClassifier, "upscale": ServedUpscaler}


class ModelRegistry:
    def __init__(self, shared: SharedResources, store: MetricStore) -> None:
        self._shared, self._store = shared, store
        self.models: dict[str, ServedModel] = {}
        self.on_install: list[Callable[[], None]] = []

    def get(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        raise UnknownModelError(
            f"No model named {name[:100]!r} is served. Served: {', '.join(self.models)}."
        )

    def load(self, bundles: Bundles) -> dict[str, ServedModel]:
        """Open, check and warm up every model, or raise. None is served until `install`."""
        settings, models = self._shared.settings, {}
        for name, (bundle, pinned) in bundles.items():
            kind = _BY_TASK[bundle.manifest.task]
            precision = pinned or (settings.precision if kind.obeys_precision else "auto")
            threads = settings.threads_per_worker
            choice = RuntimeChoice(settings.runtime, settings.device, precision, threads)
            models[name] = kind(open_bundle(bundle, name=name, choice=choice), self._shared)
        return models

    def install(self, models: dict[str, ServedModel]) -> None:
        """Serve these from now on. A request that holds an earlier model finishes on that one."""
        self._store.clear_gauges(lambda series: series.label("model") is not None)
        for model in models.values():
            model.start(self._store)
        self.models = models
        for callback in self.on_install:
            callback()

    def check_graphs(self) -> None:
        for model in self.models.values():
            model.answer_noise()

    def keep_metrics_of(self, versions: set[tuple[str, str]]) -> None:
        """Drop the series of every model that is not among these names and versions."""
        kept = {(None, None), *versions, *((name, None) for name, _ in versions)}
        self._store.drop(lambda each: (each.label("model"), each.label("version")) not in kept)
