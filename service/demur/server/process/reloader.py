"""A worker's half of a reload. The supervisor sends two messages, and each gets a reply.

1. New bundles. The worker loads them, and replies with its models or with an error.
2. If every worker loaded them, the versions whose metrics stay: the worker swaps. Otherwise None.
"""

import logging
import os
from asyncio import AbstractEventLoop
from contextlib import suppress
from multiprocessing.connection import Connection

from demur.schema.errors import DemurError
from demur.schema.model_info import AnyInfo
from demur.server.core.bundles import Bundles
from demur.server.core.model import ServedModel
from demur.server.core.registry import ModelRegistry
from demur.server.http.predict import route_of

logger = logging.getLogger("demur")


def describe(models: dict[str, ServedModel]) -> dict[str, AnyInfo]:
    return {route_of(model): model.info for model in models.values()}


def follow_reloads(pipe: Connection, registry: ModelRegistry, loop: AbstractEventLoop) -> None:
    """Run this on a thread of its own, so that the loop goes on answering while models load."""

    def swap(models: dict[str, ServedModel], versions: set[tuple[str, str]] | None) -> None:
        try:
            if versions:
                registry.install(models)
                registry.keep_metrics_of(versions)
            pipe.send({})
        except Exception:  # Its successor will serve what its siblings do.
            logger.exception("Cannot finish the reload")
            os._exit(1)

    def reload(bundles: Bundles) -> None:
        models = {}
        try:
            pipe.send(describe(models := registry.load(bundles)))
        except Exception as error:
            pipe.send(DemurError(str(error) or repr(error)))
        loop.call_soon_threadsafe(swap, models, pipe.recv())

    with suppress(EOFError, OSError, RuntimeError):  # The pipe or the loop has closed.
        while True:
            reload(pipe.recv())
