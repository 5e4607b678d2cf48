"""The /v1 routes, the probes and the metrics."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from demur.schema.errors import UsageError
from demur.schema.model_info import AnyInfo, ModelList
from demur.server import openapi, predicting
from demur.server.errors import ShuttingDownError
from demur.server.replies import problem_reply
from demur.server.service import Service

PREDICT_PATH = "/v1/models/{name}/predict"


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def model_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["models"], responses=openapi.PROBLEMS)
    name_parameter = Path(description="As listed at /v1/models.", examples=[*service.models])
    upscaler_parameter = Path(description="As listed at /v1/models.", examples=[*service.upscalers])

    @router.post(PREDICT_PATH, **openapi.PREDICT)
    async def predict(name: Annotated[str, name_parameter], request: Request) -> Response:
        """Classify one image. An abstention is a 200 whose `label` is null."""
        model = service.model(name)
        return await predicting.predict(service, model, request.scope, request.receive)

    @router.post(f"{PREDICT_PATH}/batch", **openapi.PREDICT_BATCH)
    async def predict_batch(name: Annotated[str, name_parameter], request: Request) -> Response:
        """Classify several images, in order. A bad one fails alone."""
        model = service.model(name)
        return await predicting.predict_batch(service, model, request.scope, request.receive)

    @router.post("/v1/models/{name}/upscale", **openapi.UPSCALE)
    async def upscale(name: Annotated[str, upscaler_parameter], request: Request) -> Response:
        """Enlarge one image with a super-resolution model, and map its uncertainty."""
        upscaler = service.upscaler(name)
        with service.exchange(request.scope, request.receive) as exchange:
            return await upscaler.upscale(exchange, request.scope["query_string"])

    @router.get("/v1/models", dependencies=[Depends(_refuse_query)])
    async def list_models() -> ModelList:
        return ModelList(models=[service.info(name) for name in service.folders])

    @router.get("/v1/models/{name}", dependencies=[Depends(_refuse_query)])
    async def describe_model(name: Annotated[str, name_parameter]) -> AnyInfo:
        """Classes, methods, certificates, and the runtime and device really in use."""
        return service.info(name)

    return router


def operations_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["operations"], responses=openapi.PROBLEMS)
    keyless: dict[str, list[object]] = {"security": []}

    @router.get("/healthz", openapi_extra=keyless)
    async def liveness() -> Health:
        return Health()

    @router.get("/readyz", openapi_extra=keyless, response_model=Health)
    async def readiness(request: Request) -> Health | Response:
        """200 once every model has replayed its probes; 503 from the start of a shutdown."""
        if service.intake.draining:
            # Not raised, which would count it among the failed requests.
            stopping = ShuttingDownError("The server is shutting down. Use another one.")
            return problem_reply(stopping.problem(), request.scope)
        return Health()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


async def _refuse_query(request: Request) -> None:
    if request.query_params:
        raise UsageError("This route takes no query parameters. Leave them out.")
