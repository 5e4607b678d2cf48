"""The same app as Ray Serve replicas: `serve run demur.server.ray_serve:application models=DIR`."""

import asyncio
import logging
import uuid
from dataclasses import fields
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import PositiveInt
from starlette.routing import Route

from demur.schema.errors import UsageError
from demur.server.app import create_app
from demur.server.metrics.replicas import ReplicaMetrics
from demur.server.settings import Settings, checked, keys_in_environment, parse_settings

logger = logging.getLogger("demur")
_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_FOR_A_REPORT = 10
# Ray's proxy and controller do these jobs.
_NOT_FOR_REPLICAS = {
    *("host", "port", "workers", "tls_cert", "tls_key", "access_log"),
    *("drain_time", "shutdown_timeout", "require_models"),
}


def application(args: dict[str, Any]) -> Any:
    """`args` holds `replicas`, and `demur serve`'s options with underscores for dashes."""
    known = ["replicas", *(f.name for f in fields(Settings) if f.name not in _NOT_FOR_REPLICAS)]
    if unknown := args.keys() - known:
        raise UsageError(f"There is no argument {min(unknown)}. There are: {', '.join(known)}.")
    given = {"threads": 1, **args}
    replicas = checked("replicas", given.pop("replicas", 2), PositiveInt)
    settings = parse_settings(given | keys_in_environment(given))
    if not settings.models:
        raise UsageError("No model is named. Pass models=FOLDER, which every node must have.")
    settings.require_review_keys("under Ray")

    from ray import serve  # An extra, and slow to import.

    metrics = serve.deployment(ReplicaMetrics, name="metrics", ray_actor_options={"num_cpus": 0})
    return serve.deployment(
        serve.ingress()(_Replica),
        name="demur",
        num_replicas=replicas,
        max_ongoing_requests=settings.max_queue,  # Ray's default of 5 would cap every batch.
        max_queued_requests=settings.max_queue,
        ray_actor_options={
            "num_cpus": settings.threads,
            "num_gpus": int(settings.device == "cuda"),
        },
    ).bind(settings, metrics.bind())


class _Replica:
    """Ray's proxy sends a scrape to any replica, so each answers from the one metrics actor."""

    async def __init__(self, settings: Settings, actor: Any) -> None:  # type: ignore[misc]
        self._actor = actor
        self._name = uuid.uuid4().hex
        self._is_first = True
        self._in_order = asyncio.Lock()
        self._app = create_app(settings)
        self._store = self._app.state.service.metrics.store
        self._app.router.routes.insert(0, Route("/metrics", self._metrics))
        self._reporter = asyncio.create_task(self._keep_reporting())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def __del__(self) -> None:
        """Ray awaits this when it retires a replica, and also after a failed start."""
        if hasattr(self, "_reporter"):
            self._reporter.cancel()
            await self._report()

    async def _metrics(self, _: Request) -> Response:
        await self._report()
        shared = await self._app.state.service.review_readings()
        text = await self._actor.exposition.remote(shared)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _keep_reporting(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)

    async def _report(self) -> None:
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_REPORT), self._in_order:
                await self._actor.add.remote(self._name, self._store.read(), self._is_first)
                self._is_first = False
        except Exception as error:  # Answers must not depend on the metrics actor.
            logger.warning("Cannot report metrics: %r", error)
