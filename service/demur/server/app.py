"""Builds the FastAPI application."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from demur.schema.errors import DemurError, UsageError
from demur.server.core.bundles import bundle_paths, read_bundles
from demur.server.core.service import Service
from demur.server.errors import MalformedRequestError, MethodNotAllowedError, NotFoundError
from demur.server.http import openapi
from demur.server.http.console import console_routes
from demur.server.http.dispatcher import dispatching
from demur.server.http.docs_page import add_docs_page
from demur.server.http.open_inference import open_inference_routes
from demur.server.http.replies import problem_reply
from demur.server.http.routes import model_routes, operations_routes
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings, keys_in_environment, parse_settings
from demur.text import plain_fault


def create_app(
    settings: Settings, *, tally: MetricStore | None = None, peers: Iterable[MetricStore] = ()
) -> FastAPI:
    """Load the models into an app for any ASGI server. `/metrics` adds `peers` to its `tally`."""
    given = {name: value for name, value in vars(settings).items() if value != ()}
    settings = parse_settings(given | keys_in_environment(given))
    settings.require_review_keys("under another server")
    bundles = read_bundles(bundle_paths(settings))
    return build_app(Service(settings, bundles, tally or MetricStore(), peers))


def build_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        if service.review:
            await service.review.close()

    app = FastAPI(
        lifespan=lifespan,
        title="demur",
        summary="An image classifier that knows when to say no.",
        version=version("demur"),
        servers=[{"url": "."}],  # Wherever the document is, behind a proxy's prefix too.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    add_docs_page(app)
    app.include_router(model_routes(service))
    app.include_router(operations_routes(service))
    app.include_router(open_inference_routes(service))
    app.include_router(console_routes(service.settings))
    if service.review:
        from demur.server.http.review import review_routes  # SQLAlchemy is slow to import.

        app.include_router(review_routes(service, service.review))

    async def reply_with_problem(request: Request, error: Exception) -> Response:
        reply = problem_reply(service.report(_translate(error, request)), request.scope)
        if isinstance(error, HTTPException):
            reply.headers.update(error.headers or {})
        return reply

    for kind in (DemurError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, reply_with_problem)

    describe, build = app.openapi, app.build_middleware_stack
    app.openapi = lambda: openapi.complete(describe(), service)  # type: ignore[method-assign]
    # `add_middleware` would put it behind FastAPI's own layers.
    app.build_middleware_stack = lambda: dispatching(build(), service)  # type: ignore[method-assign]
    return app


def _translate(error: Exception, request: Request) -> Exception:
    if isinstance(error, RequestValidationError):
        faults = (
            f"{'.'.join(map(str, e['loc']))}: {plain_fault(e['msg'])}." for e in error.errors()
        )
        return UsageError(" ".join(faults))
    if not isinstance(error, HTTPException):
        return error
    if error.status_code == NotFoundError.status:
        return NotFoundError("There is no such route. /docs lists them.")
    if error.status_code == MethodNotAllowedError.status:
        allowed = (error.headers or {}).get("Allow", "GET")
        return MethodNotAllowedError(f"This route takes {allowed}, not {request.method}.")
    return MalformedRequestError(error.detail)
