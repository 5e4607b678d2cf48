"""The two predict routes, on bare ASGI."""

from time import perf_counter

from starlette.types import Receive, Scope

from demur.schema.errors import DemurError
from demur.server.forms import read_files, read_image
from demur.server.metrics import TIMING
from demur.server.replies import Reply, answer_reply
from demur.server.served import ServedModel
from demur.server.service import Service

_TOTAL = b"total;dur=%.2f"


async def predict(service: Service, model: ServedModel, scope: Scope, receive: Receive) -> Reply:
    terms = model.terms(scope["query_string"])
    with service.exchange(scope, receive) as exchange:
        answer, stages = await model.predict(await read_image(exchange), terms, exchange)
    read, decode, queue, inference = stages
    total = perf_counter() - exchange.began
    timing = TIMING % (read * 1e3, decode * 1e3, queue * 1e3, inference * 1e3, total * 1e3)
    return answer_reply(terms.options.shorten(answer), id=exchange.id, timing=timing)


async def predict_batch(
    service: Service, model: ServedModel, scope: Scope, receive: Receive
) -> Reply:
    terms = model.terms(scope["query_string"])
    with service.exchange(scope, receive) as exchange:
        images = await read_files(exchange, field="files", limit=service.settings.max_batch_images)
        outcomes = await model.predict_many(images, terms, exchange)
    results = [
        {"error": service.report(each)}
        if isinstance(each, DemurError)
        else terms.options.shorten(each)
        for each in outcomes
    ]
    timing = _TOTAL % ((perf_counter() - exchange.began) * 1e3)
    return answer_reply({"results": results}, id=exchange.id, timing=timing)
