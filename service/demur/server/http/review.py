"""The routes for reviewers, and the live monitor."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from demur.images.formats import extension_of
from demur.inference.classifier import Classifier
from demur.inference.task import Query as ImageQuery
from demur.monitoring.monitor import Monitor
from demur.review import lookups
from demur.review.cases import CaseDetail, CasePage, CaseState, LeasedCase, RecentCases, State
from demur.schema.answer import Answer
from demur.schema.errors import RiskError, UsageError
from demur.schema.explanation import Explanation
from demur.server.core.options import ExplainOptions, Options
from demur.server.core.review import ReviewService
from demur.server.core.service import Service
from demur.server.errors import (
    BodyTooLargeError,
    ClientGoneError,
    ReadTimeoutError,
    VersionMismatchError,
)
from demur.server.http import openapi
from demur.server.http.predict import explanation_reply
from demur.server.http.replies import PIECE_BYTES, CountedReply, Reply
from demur.server.http.request import IncomingRequest
from demur.server.http.review_access import ReviewAccess
from demur.text import one_line

_MAX_BODY_BYTES = 64 << 10
# A file can be both an image and a page. No browser may take it for the page, or keep it.
_IMAGE_HEADERS = {
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def _as_name(text: str) -> str:
    if not (name := " ".join(text.split())):
        raise ValueError("should name who gives the label")
    # Persian and Indic names are spelt with joiners.
    return "".join(each if each in "\u200c\u200d" else one_line(each) for each in name)


_Reviewer = Annotated[str, Field(max_length=200), AfterValidator(_as_name)]
_Token = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Next(BaseModel):
    skip: list[_Token] = Field(default=[], max_length=1000, description="Cases to pass over.")
    lease: _Token | None = Field(
        default=None, description="A new random one. Send it again if the reply is lost."
    )


class _Lease(_Body):
    lease: _Token


class _Undo(_Lease):
    reviewer: _Reviewer


class _Label(_Body):
    label: str = Field(description="One of the case's `classes`, or `other`.")
    reviewer: _Reviewer
    lease: _Token | None = Field(default=None, description="Refuse if the case was taken since.")


class _Listing(_Body):
    state: State | None = None
    cursor: int = Field(default=0, ge=0, lt=2**63, description="The page before's `next`.")
    limit: int = Field(default=100, ge=1, le=1000)


class _Recent(_Body):
    reviewer: _Reviewer
    limit: int = Field(default=20, ge=1, le=100)


class _Which(_Body):
    risk: float | None = Field(default=None, gt=0, lt=1, description="As in a prediction.")


Body = TypeVar("Body", bound=BaseModel)


def review_routes(service: Service, review: ReviewService) -> APIRouter:
    access, database, labelling = ReviewAccess(service.settings), review.database, review.labelling
    router = APIRouter(tags=["review"], responses=openapi.PROBLEMS)
    reviewers = [Depends(access.require_reviewer)]
    get = partial(router.get, dependencies=reviewers)

    def post(path: str, kind: type[BaseModel], **about: Any) -> Callable[[Any], Any]:
        content = {"application/json": {"schema": kind.model_json_schema()}}
        described = {"requestBody": {"required": kind is not _Next, "content": content}}
        return router.post(path, dependencies=reviewers, openapi_extra=described, **about)

    def body(request: Request, kind: type[Body]) -> Coroutine[None, None, Body]:
        return _read_body(request, kind, timeout=service.settings.read_timeout)

    def file_reply(content: bytes, headers: dict[str, str]) -> Response:
        raw = [(name.encode(), text.encode()) for name, text in (_IMAGE_HEADERS | headers).items()]
        reply, is_long = Reply(200, content, raw), len(content) > PIECE_BYTES
        return CountedReply(reply, service.limits.bytes_in_flight) if is_long else reply

    @get("/v1/review/cases")
    async def list_cases(asked: Annotated[_Listing, Query()]) -> CasePage:
        """Oldest first."""
        page = partial(lookups.list_cases, state=asked.state, after=asked.cursor, limit=asked.limit)
        return await review.call(partial(page, database))

    @get("/v1/review/recent")
    async def recent_cases(asked: Annotated[_Recent, Query()]) -> RecentCases:
        """The cases whose standing label is this reviewer's."""
        return await review.call(partial(lookups.recent_cases, database, **dict(asked)))

    none_waits = {204: {"description": "No case is free."}}

    @post("/v1/review/next", _Next, response_model=LeasedCase, responses=none_waits)
    async def lease_next_case(request: Request) -> LeasedCase | Response:
        """Urgent cases come first, then the oldest, with audit cases mixed in."""
        asked = await body(request, _Next)
        case = await review.call(partial(labelling.lease, **dict(asked)))
        return case or Response(status_code=204)

    @router.get("/v1/review/cases/{id}")
    async def describe_case(id: str, request: Request) -> CaseDetail | CaseState:
        """A caller's key gets only `state` and `label`."""
        read = lookups.read_case if await access.is_reviewer(request) else lookups.read_state
        return await review.call(partial(read, database, id))

    @get("/v1/review/cases/{id}/image", response_class=Response)
    async def download_image(id: str) -> Response:
        """The file as it was sent."""
        data = (await review.image(id)).data
        named = f'attachment; filename="case-{id}.{extension_of(data)}"'
        headers = {"content-type": "application/octet-stream", "content-disposition": named}
        return file_reply(data, headers)

    @get("/v1/review/cases/{id}/preview", response_class=Response)
    async def preview_image(id: str) -> Response:
        """The picture as a PNG. A large one is shrunk, and `X-Whole-Size` has its own size.

        `X-Enhanced` marks one that a model is now refused, and that is shown with more contrast.
        """
        png, (width, height), is_enhanced = await review.preview(id)
        headers = {"content-type": "image/png", "x-whole-size": f"{width}x{height}"}
        return file_reply(png, headers | ({"x-enhanced": "true"} if is_enhanced else {}))

    @router.post(
        "/v1/review/cases/{id}/explain", dependencies=reviewers, response_model=Explanation
    )
    async def explain_case(id: str, request: Request) -> Response:
        """Where the model looked, with overlays. It is refused for an audit case."""
        case = await review.call(partial(lookups.read_case, database, id))
        if case.answer is None:
            raise UsageError("An audit case is labelled blind, so it has no explanation.")
        model = service.registry.get(case.model)
        if model.info.version != case.version:
            raise VersionMismatchError("The version of the model that saw this case is not served.")
        with IncomingRequest(service.limits, request.scope, request.receive) as incoming:
            await incoming.body()  # From then on, it notices if the reviewer leaves.
            image, task = await review.image(id), model.task.require(Classifier)
            options = ExplainOptions(frame=image.frame, channels=image.channels, overlays=True)
            query, deadline = ImageQuery(id, task.terms()), incoming.deadline
            found = await service.explainer.explain(task, image.data, options, query, deadline)
        # The request may have named another risk or a site.
        found = found.model_copy(update={"answer": Answer.model_validate(case.answer)})
        return explanation_reply(service, found, incoming)

    @post("/v1/review/cases/{id}/label", _Label)
    async def label_case(id: str, request: Request) -> CaseDetail:
        """A second label corrects the first, and both are kept. A repeat adds nothing."""
        return await review.call(partial(labelling.label, id, **dict(await body(request, _Label))))

    @post("/v1/review/cases/{id}/undo", _Undo)
    async def undo_label(id: str, request: Request) -> LeasedCase:
        """Take back a case that was labelled or released under this lease."""
        return await review.call(partial(labelling.undo, id, **dict(await body(request, _Undo))))

    @post("/v1/review/cases/{id}/renew", _Lease)
    async def renew_lease(id: str, request: Request) -> LeasedCase:
        return await review.call(partial(labelling.renew, id, **dict(await body(request, _Lease))))

    @post("/v1/review/cases/{id}/release", _Lease, status_code=204)
    async def release_lease(id: str, request: Request) -> None:
        await review.call(partial(labelling.release, id, **dict(await body(request, _Lease))))

    @router.get("/v1/models/{name}/monitor", dependencies=[Depends(access.is_reviewer)])
    async def read_monitor(name: str, asked: Annotated[_Which, Query()]) -> Monitor:
        """What the audit sample's labels say of the certificate. A caller's key may read it too."""
        model = service.registry.get(name)
        task = model.task.require(Classifier)
        terms = model.check(Options(risk=asked.risk))
        if not terms or not (certified := [each for each in (terms.labels, terms.triage) if each]):
            raise RiskError(f"{name} has no certificate at its own risk, so nothing is monitored.")
        found = await review.call(partial(review.monitors.read, task, certified))
        return Monitor.of(task.info, found)

    return router


async def _read_body(request: Request, kind: type[Body], *, timeout: float) -> Body:
    """FastAPI would read a body of any size, and do so before the key is checked."""
    text = b""
    try:
        async with asyncio.timeout(timeout):
            async for chunk in request.stream():
                if len(text := text + chunk) > _MAX_BODY_BYTES:
                    raise BodyTooLargeError(f"This route takes {_MAX_BODY_BYTES:,} bytes at most.")
        return kind.model_validate_json(text or b"{}")
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()[:5]]
        raise RequestValidationError(faults) from None
    except TimeoutError:
        raise ReadTimeoutError(f"The body took over {timeout:g} s. Send it again.") from None
    except ClientDisconnect:
        raise ClientGoneError("The client hung up.") from None
