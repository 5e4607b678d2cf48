"""Who may use the review routes. They check their own keys, which are not the callers'."""

import re

from starlette.requests import Request

from demur.server.errors import ReviewKeyError, UnauthorizedError
from demur.server.http.api_keys import ApiKeys
from demur.server.http.origins import names_loopback
from demur.server.settings import Settings

_REVIEW_PATH = re.compile(r"/v1/review/.*|/v1/models/[^/]+/monitor")


def is_review_path(path: str) -> bool:
    return _REVIEW_PATH.fullmatch(path) is not None


class ReviewAccess:
    def __init__(self, settings: Settings) -> None:
        self._reviewers = ApiKeys(settings.review_keys) if settings.review_keys else None
        self._callers = ApiKeys(settings.api_keys) if settings.api_keys else None

    async def is_reviewer(self, request: Request) -> bool:
        """False for a caller. Anyone else is refused."""
        if self._reviewers.accept(request.scope) if self._reviewers else _is_local(request):
            return True
        if self._callers is None or self._callers.accept(request.scope):
            return False
        raise _no_key()

    async def require_reviewer(self, request: Request) -> None:
        if await self.is_reviewer(request):
            return
        if self._callers:
            raise ReviewKeyError(
                "That key is for sending images. Review needs a reviewer's key (--review-keys)."
            )
        if self._reviewers:
            raise _no_key()
        raise ReviewKeyError(
            "Without --review-keys, review is open only to its own page and to programs, at "
            "127.0.0.1 or localhost. Set them to use another address."
        )


def _no_key() -> UnauthorizedError:
    return UnauthorizedError(
        "The review key is missing or wrong. Send it as `Authorization: Bearer KEY`."
    )


def _is_local(request: Request) -> bool:
    """A site that is open in a browser here can reach loopback too, but not under these names."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        return False
    return names_loopback(host)
