"""The routes that take images, on bare ASGI."""

from functools import lru_cache
from time import perf_counter
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope

from demur.explain.explanation import check_class
from demur.inference.task import Query
from demur.schema.errors import DemurError, UsageError, WrongTaskError
from demur.schema.explanation import Explanation
from demur.server.core.classifier import ServedClassifier
from demur.server.core.model import ServedModel
from demur.server.core.options import PREDICT_ONLY, ExplainOptions, Options, options_from_text
from demur.server.core.service import Service
from demur.server.http.forms import read_files, read_image
from demur.server.http.replies import PIECE_BYTES, CountedReply, Reply, answer_reply
from demur.server.http.request import IncomingRequest
from demur.server.metrics.recorders import STAGES

# Server-Timing headers, to be filled in with milliseconds.
_TOTAL = b"total;dur=%.2f"
_TIMING = b"".join(b"%b;dur=%%.2f, " % name.encode() for name in STAGES) + _TOTAL


@lru_cache(maxsize=64)
def parse_options(query: bytes) -> Options:
    return options_from_text(query_pairs(query), Options)


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode(errors="replace"), keep_blank_values=True)


def route_of(model: ServedModel) -> str:
    return f"/v1/models/{model.info.name}/{model.task.action}"


def find_model(service: Service, name: str, action: str) -> ServedModel:
    model = service.registry.get(name)
    if model.task.action != ("predict" if action == "explain" else action):
        raise WrongTaskError(f"{name} {model.task.verb} images. Post to {route_of(model)}.")
    return model


async def answer_one(service: Service, model: ServedModel, scope: Scope, receive: Receive) -> Reply:
    options = parse_options(scope["query_string"])
    terms = model.check(options)
    with IncomingRequest(service.limits, scope, receive) as request:
        query = Query(request.id, terms)
        answer, stages = await model.answer(await read_image(request), options, query, request)
    read, decode, queue, inference = stages
    total = perf_counter() - request.began
    timing = _TIMING % (read * 1e3, decode * 1e3, queue * 1e3, inference * 1e3, total * 1e3)
    return _counted(service, answer_reply(options.shorten(answer), id=request.id, timing=timing))


async def answer_batch(
    service: Service, model: ServedModel, scope: Scope, receive: Receive
) -> Reply:
    options = parse_options(scope["query_string"])
    terms = model.check(options)
    with IncomingRequest(service.limits, scope, receive) as request:
        images = await read_files(request, field="files", limit=service.settings.max_batch_images)
        outcomes = await model.answer_many(images, options, Query(request.id, terms), request)
    results = [
        {"error": service.report(each)} if isinstance(each, DemurError) else options.shorten(each)
        for each in outcomes
    ]
    timing = _TOTAL % ((perf_counter() - request.began) * 1e3)
    return answer_reply({"results": results}, id=request.id, timing=timing)


async def answer_series(
    service: Service, model: ServedModel, scope: Scope, receive: Receive
) -> Reply:
    assert isinstance(model, ServedClassifier)
    options = parse_options(scope["query_string"])
    series = model.start_series(options)
    limit = max(series.cap, service.settings.max_batch_images)
    with IncomingRequest(service.limits, scope, receive) as request:
        fix = f"Send the first {series.cap}, which is the length that is certified."
        images = await read_files(request, field="files", limit=limit, if_more=fix)
        verdict = await model.answer_series(series, images, options, request)
    timing = _TOTAL % ((perf_counter() - request.began) * 1e3)
    return answer_reply(verdict, id=request.id, timing=timing)


async def explain_one(
    service: Service, model: ServedModel, scope: Scope, receive: Receive
) -> Reply:
    assert isinstance(model, ServedClassifier)
    options = options_from_text(query_pairs(scope["query_string"]), ExplainOptions)
    if given := sorted(options.model_fields_set & PREDICT_ONLY):
        raise UsageError(f"{given[0]} applies only to a prediction. Leave it out.")
    terms = model.check(options)
    check_class(model.task, options.class_name)
    with IncomingRequest(service.limits, scope, receive) as request:
        image, query = await read_image(request), Query(request.id, terms)
        found = await service.explainer.explain(model.task, image, options, query, request.deadline)
    return explanation_reply(service, found, request)


def explanation_reply(service: Service, found: Explanation, request: IncomingRequest) -> Reply:
    timing = _TOTAL % ((perf_counter() - request.began) * 1e3)
    return _counted(service, answer_reply(found, id=request.id, timing=timing))


def _counted(service: Service, reply: Reply) -> Reply:
    is_long = len(reply.body) > PIECE_BYTES
    return CountedReply(reply, service.limits.bytes_in_flight) if is_long else reply
