"""The same app as Ray Serve replicas: `serve run demur.server.ray_serve:application models=DIR`."""

import asyncio
import logging
import uuid
from dataclasses import fields
from time import monotonic
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import PositiveInt, TypeAdapter
from starlette.routing import Route

from demur.schema.errors import UsageError
from demur.server.app import create_app
from demur.server.ledger import Ledger, Readings
from demur.server.settings import Settings
from demur.server.tally import Tally

logger = logging.getLogger("demur")
_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_FOR_A_REPORT = 10
_LISTS = ("models", "api_keys", "sources")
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
    for name in _LISTS:
        if isinstance(text := given.get(name), str):
            given[name] = [item.strip() for item in text.split(",") if item.strip()]
    if not given.get("models"):
        raise UsageError("No model is named. Pass models=FOLDER, which every node must have.")
    if "api_keys" in given and not given["api_keys"]:
        raise UsageError("api_keys is empty, which would leave the server open. Give it a key.")
    replicas = TypeAdapter(PositiveInt).validate_python(given.pop("replicas", 2))
    settings = TypeAdapter(Settings).validate_python(given)

    from ray import serve  # An extra, and slow to import.

    ledger = serve.deployment(_Books, name="metrics", ray_actor_options={"num_cpus": 0})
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
    ).bind(settings, ledger.bind())


class _Books:
    def __init__(self) -> None:
        self._ledger = Ledger()

    async def enter(self, replica: str, readings: Readings, is_first: bool) -> None:
        self._ledger.enter(replica, readings, is_first=is_first, now=monotonic())

    async def exposition(self) -> bytes:
        return self._ledger.exposition()


class _Replica:
    """Ray's proxy sends a scrape to any replica, so each answers from the one ledger."""

    async def __init__(self, settings: Settings, books: Any) -> None:  # type: ignore[misc]
        self._books = books
        self._name = uuid.uuid4().hex
        self._is_first = True
        self._in_order = asyncio.Lock()
        self._tally = Tally()
        self._app = create_app(settings, tally=self._tally)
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
        return Response(await self._books.exposition.remote(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _keep_reporting(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)

    async def _report(self) -> None:
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_REPORT), self._in_order:
                await self._books.enter.remote(self._name, dict(self._tally.read()), self._is_first)
                self._is_first = False
        except Exception as error:  # Answers must not depend on the ledger.
            logger.warning("Cannot report metrics: %r", error)
