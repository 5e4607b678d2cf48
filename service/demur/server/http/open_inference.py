"""The /v2 routes: the Open Inference Protocol, which KServe's and Triton's clients speak."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json

from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict, Query
from demur.schema.errors import DemurError, UsageError
from demur.server.core.model import ServedModel
from demur.server.core.options import Options
from demur.server.core.service import Service
from demur.server.http import openapi
from demur.server.http.predict import find_model, parse_options
from demur.server.http.request import IncomingRequest
from demur.server.http.tensors import (
    INPUT,
    Datatype,
    InferRequest,
    Tensor,
    read_request,
    tensor_reply,
)

# What stock clients add by themselves. Any other parameter may be a misspelt `risk`.
_IGNORED_PARAMETERS = {"binary_data_output", "content_type", "headers", "priority", "timeout"}
_PLATFORMS = {"onnx": "onnx_onnxv1", "torchscript": "pytorch_torchscript"}
_PROBLEMS = openapi.problems("application/json")
_UNREADY: dict[int | str, dict[str, Any]] = {400: {"description": "Not ready."}}


class _Output(NamedTuple):
    datatype: Datatype
    read: Callable[[AnswerDict], Any]
    is_per_class: bool = False
    read_error: Callable[[DemurError], str | None] = lambda _: None

    def shape(self, images: int, model: ServedModel) -> list[int]:
        classes = model.task.require(Classifier).info.classes
        return [images, len(classes)] if self.is_per_class else [images]


def _score(part: str, name: str) -> _Output:
    return _Output("FP32", lambda answer: answer[part] and answer[part][name])


def _class_uncertainty(answer: AnswerDict) -> list[float] | None:
    per_class = answer["uncertainty"] and answer["uncertainty"]["per_class"]
    return [each["c"] for each in per_class.values()] if per_class else None


_OUTPUTS = {
    "label": _Output("BYTES", lambda a: a["label"]),
    "action": _Output("BYTES", lambda a: a["decision"]["action"], read_error=lambda _: "error"),
    "reasons": _Output(
        "BYTES", lambda a: ",".join(a["decision"]["reasons"]), read_error=lambda e: e.code
    ),
    "best_guess": _Output("BYTES", lambda a: a["best_guess"]),
    "confidence": _Output("FP32", lambda a: a["confidence"]),
    "probabilities": _Output("FP32", lambda a: [*a["probabilities"].values()], is_per_class=True),
    "aleatoric": _score("uncertainty", "aleatoric"),
    "epistemic": _score("uncertainty", "epistemic"),
    "class_uncertainty": _Output("FP32", _class_uncertainty, is_per_class=True),
    "ood_score": _score("ood", "score"),
    "ood_p_value": _score("ood", "p_value"),
    "selection_score": _score("selection", "score"),
    "triage": _Output("BYTES", lambda a: a["triage"] and a["triage"]["call"]),
    "triage_score": _score("triage", "score"),
    "grade_mean": _score("grade", "mean"),
    "grade_low": _Output("BYTES", lambda a: a["grade"] and a["grade"]["low"]),
    "grade_high": _Output("BYTES", lambda a: a["grade"] and a["grade"]["high"]),
    "within": _score("guarantee", "within"),
    "stratum": _Output("BYTES", lambda a: a["guarantee"] and a["guarantee"]["stratum"]),
    "review_case": _Output("BYTES", lambda a: a["review_case"]),
    "answer": _Output(
        "BYTES",
        lambda a: to_json(a).decode(),
        read_error=lambda e: to_json({"error": e.problem()}).decode(),
    ),
}


def open_inference_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=_PROBLEMS)

    def named(request: Request) -> ServedModel:
        model = find_model(service, request.path_params["name"], "predict")
        model.check(Options(version=request.path_params.get("version")))
        return model

    async def readiness(**about: str) -> Response:
        is_ready = not await service.unreadiness()
        return JSONResponse({**about, "ready": is_ready}, 200 if is_ready else 400)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "demur", "version": version("demur"), "extensions": ["binary_tensor_data"]}

    @router.get("/health/live", openapi_extra=openapi.KEYLESS)
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready", openapi_extra=openapi.KEYLESS, responses=_UNREADY)
    async def server_ready() -> Response:
        return await readiness()

    async def model_metadata(request: Request) -> dict[str, Any]:
        return _metadata(named(request))

    async def model_ready(request: Request) -> Response:
        return await readiness(name=named(request).info.name)

    async def infer(request: Request) -> Response:
        """Files go in as base64, or as binary tensors. The model's metadata lists the outputs."""
        model, query_string = named(request), request.scope["query_string"]
        with IncomingRequest(service.limits, request.scope, request.receive) as incoming:
            return await _infer(service, model, incoming, query_string)

    paths = {"model": "/models/{name}", "version": "/models/{name}/versions/{version}"}
    for kind, path in paths.items():
        extra: dict[str, Any] = {"parameters": openapi.path_parameters(path)}
        get = partial(router.get, openapi_extra=extra)
        get(path, name=f"{kind}_metadata")(model_metadata)
        get(f"{path}/ready", name=f"{kind}_ready", responses=_UNREADY)(model_ready)
        extra = extra | openapi.INFER_BODY
        router.post(f"{path}/infer", name=f"{kind}_infer", openapi_extra=extra)(infer)
    return router


def _metadata(model: ServedModel) -> dict[str, Any]:
    return {
        "name": model.info.name,
        "versions": [model.info.version],
        "platform": _PLATFORMS[model.info.runtime],
        "inputs": [{"name": INPUT, "datatype": "BYTES", "shape": [-1]}],
        "outputs": [
            {"name": name, "datatype": output.datatype, "shape": output.shape(-1, model)}
            for name, output in _OUTPUTS.items()
        ],
    }


async def _infer(
    service: Service, model: ServedModel, request: IncomingRequest, query_string: bytes
) -> Response:
    limit = service.settings.max_batch_images
    asked, images = read_request(await request.body(), request.headers, limit=limit)
    wanted = _wanted(asked)
    given = {k: v for k, v in (asked.parameters or {}).items() if k not in _IGNORED_PARAMETERS}
    options = parse_options(b"&".join([query_string, urlencode(given).encode()]))
    query = Query(asked.id or request.id, model.check(options))
    if options.fields:
        raise UsageError("This route has no `fields`. Name the outputs that you want.")
    outcomes = await model.answer_many(images, options, query, request)
    errors = [each for each in outcomes if isinstance(each, DemurError)]
    refusal = errors.pop(0) if len(errors) == len(outcomes) else None
    for error in errors:
        service.report(error)
    if refusal:
        raise refusal
    about = {"model_name": model.info.name, "model_version": model.info.version, "id": query.id}
    return tensor_reply(
        about, [_tensor(n, model, outcomes, is_binary=b) for n, b in wanted.items()]
    )


def _wanted(asked: InferRequest) -> dict[str, bool]:
    """Each output's name, and whether it goes as binary data."""
    is_binary = bool((asked.parameters or {}).get("binary_data_output"))
    wanted = {}
    for output in asked.outputs or ():
        parameters = output.parameters or {}
        if output.name not in _OUTPUTS:
            raise UsageError(f"{output.name[:50]!r} is not one of {', '.join(_OUTPUTS)}.")
        if parameters.keys() & {"classification", "shared_memory_region"}:
            raise UsageError("Class counts and shared memory are not supported. Leave them out.")
        wanted[output.name] = bool(parameters.get("binary_data", is_binary))
    return wanted or dict.fromkeys(_OUTPUTS, is_binary)


def _tensor(
    name: str, model: ServedModel, outcomes: list[AnswerDict | DemurError], *, is_binary: bool
) -> Tensor:
    output = _OUTPUTS[name]
    shape = output.shape(len(outcomes), model)
    values = [
        output.read_error(o) if isinstance(o, DemurError) else output.read(o) for o in outcomes
    ]
    if output.is_per_class:
        values = [value for row in values for value in row or [None] * shape[1]]
    return Tensor(name, output.datatype, shape, values, is_binary)
