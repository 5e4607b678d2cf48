"""Checks a request's API key."""

import base64
from collections.abc import Iterable
from hashlib import sha256
from hmac import compare_digest

from starlette.types import Scope

from demur.server.errors import UnauthorizedError

PROBES = frozenset(("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"))
"""The paths that need no key."""


class ApiKeys:
    def __init__(self, keys: Iterable[str]) -> None:
        # Digests are all one length, so that a comparison's time does not show a key's.
        self._digests = [sha256(key.encode()).digest() for key in keys]

    def check(self, scope: Scope) -> None:
        if scope["path"] not in PROBES and not self.accept(scope):
            raise UnauthorizedError(
                "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            )

    def accept(self, scope: Scope) -> bool:
        offered = sha256(_offered_key(dict(scope["headers"]))).digest()
        return bool(sum(compare_digest(offered, digest) for digest in self._digests))


def _offered_key(headers: dict[bytes, bytes]) -> bytes:
    if key := headers.get(b"x-api-key"):
        return key
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
