"""What every request meets first: the key check, and a short cut for single images."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.server.core.service import Service
from demur.server.http.api_keys import PROBES, ApiKeys
from demur.server.http.console import page_files
from demur.server.http.origins import refuse_foreign_page
from demur.server.http.predict import answer_one, route_of
from demur.server.http.replies import problem_reply
from demur.server.http.review_access import is_review_path

_API_PATHS = ("/v1/", "/v2", "/metrics", *PROBES)
_SHOWN_TO_PAGES = "X-Request-ID", "Server-Timing", "Retry-After", "Inference-Header-Content-Length"


def dispatching(app: ASGIApp, service: Service) -> ASGIApp:
    dispatcher = Dispatcher(app, service)
    if not service.settings.cors_origins:
        return dispatcher
    return CORSMiddleware(  # Ahead of the key check, since a preflight carries no key.
        dispatcher,
        allow_origins=service.settings.cors_origins,
        allow_methods=("GET", "HEAD", "POST"),
        allow_headers=("*",),
        allow_private_network=True,
        expose_headers=_SHOWN_TO_PAGES,
    )


class Dispatcher:
    """Answers single images itself, ahead of FastAPI's middleware, routing and validation."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._keys = ApiKeys(service.settings.api_keys) if service.settings.api_keys else None
        self._console = page_files(service.settings)
        self._index_models()
        service.registry.on_install.append(self._index_models)

    def _index_models(self) -> None:
        self._models = {route_of(model): model for model in self._service.registry.models.values()}

    def _needs_key(self, path: str) -> bool:
        return path not in self._console and not (self._service.review and is_review_path(path))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] == "http":
            if scope["path"] not in self._models:
                scope = _as_routed(scope)
            try:
                if self._keys and self._needs_key(scope["path"]):
                    self._keys.check(scope)
                if scope["method"] == "POST":
                    refuse_foreign_page(scope, self._service.settings)
                    if model := self._models.get(scope["path"]):
                        handler = await answer_one(self._service, model, scope, receive)
            except Exception as error:
                handler = problem_reply(self._service.report(error), scope)
        await handler(scope, receive, send)


def _as_routed(scope: Scope) -> Scope:
    """Drop a mount's prefix and an API path's spare slashes. The server drops a HEAD's body."""
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    if path.startswith(f"{root}/"):
        path = path.removeprefix(root)
    if (tidy := f"/{path.strip('/')}").startswith(_API_PATHS):  # A page's links depend on its own.
        path = tidy
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    return {**scope, "path": path, "root_path": "", "method": method}
