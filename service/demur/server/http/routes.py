"""The /v1 routes, the probes and the metrics."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from demur.schema.errors import UsageError
from demur.schema.model_info import AnyInfo, ModelList
from demur.server.core.service import Service
from demur.server.http import openapi
from demur.server.http.predict import (
    answer_batch,
    answer_one,
    answer_series,
    explain_one,
    find_model,
)
from demur.server.http.replies import problem_reply


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def model_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["models"], responses=openapi.PROBLEMS)
    registry = service.registry

    def add(path: str, answer: Callable[..., Awaitable[Response]], about: dict[str, Any]) -> None:
        action = path.partition("/")[0]

        @router.post(f"/v1/models/{{name}}/{path}", name=path.replace("/", "_"), **about)
        async def route(name: str, request: Request) -> Response:
            model = find_model(service, name, action)
            return await answer(service, model, request.scope, request.receive)

    add("predict", answer_one, openapi.PREDICT)
    add("predict/batch", answer_batch, openapi.PREDICT_BATCH)
    add("predict/series", answer_series, openapi.PREDICT_SERIES)
    add("explain", explain_one, openapi.EXPLAIN)
    add("upscale", answer_one, openapi.UPSCALE)

    @router.get("/v1/models", dependencies=[Depends(_refuse_query)])
    async def list_models() -> ModelList:
        return ModelList(models=[model.info for model in registry.models.values()])

    @router.get("/v1/models/{name}", dependencies=[Depends(_refuse_query)])
    async def describe_model(name: str) -> AnyInfo:
        """Classes, methods, certificates, and the runtime and device really in use."""
        return registry.get(name).info

    return router


def operations_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["operations"], responses=openapi.PROBLEMS)

    @router.get("/healthz", openapi_extra=openapi.KEYLESS)
    async def liveness() -> Health:
        return Health()

    @router.get("/readyz", openapi_extra=openapi.KEYLESS, response_model=Health)
    async def readiness(request: Request) -> Health | Response:
        """503 during a shutdown, and while a graph or the decision log is unusable."""
        if fault := await service.unreadiness():
            # Not raised, which would count it among the failed requests.
            return problem_reply(fault.problem(), request.scope)
        return Health()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        text = await service.metrics.exposition(await service.review_readings())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


async def _refuse_query(request: Request) -> None:
    if request.query_params:
        raise UsageError("This route takes no query parameters. Leave them out.")
