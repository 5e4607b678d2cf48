"""What every request meets first: the key check, and a short cut to the predict route."""

from starlette.types import ASGIApp, Receive, Scope, Send

from demur.server.access import Keys
from demur.server.console_files import console_files
from demur.server.predicting import predict
from demur.server.replies import problem_reply
from demur.server.routes import PREDICT_PATH
from demur.server.service import Service


class Front:
    """Answers single images itself, ahead of FastAPI's middleware, routing and validation."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._keys = Keys(service.settings.api_keys) if service.settings.api_keys else None
        self._console = console_files() if service.settings.console else {}
        self._models = {PREDICT_PATH.format(name=n): model for n, model in service.models.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] == "http":
            try:
                if self._keys and scope["path"] not in self._console:
                    self._keys.check(scope)
                if scope["method"] == "POST" and (model := self._models.get(scope["path"])):
                    handler = await predict(self._service, model, scope, receive)
            except Exception as error:
                handler = problem_reply(self._service.report(error), scope)
        await handler(scope, receive, send)
