"""Keeps other sites' pages from posting here, which a browser would let them do unasked."""

from urllib.parse import urlsplit

from starlette.types import Scope

from demur.server.errors import ForeignOriginError
from demur.server.settings import Settings, is_loopback


def refuse_foreign_page(scope: Scope, settings: Settings) -> None:
    """Programs send no Origin, and pass."""
    headers = dict(scope["headers"])
    if b"origin" not in headers:
        return
    origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
    if {origin, "*"} & {*settings.cors_origins}:
        return
    # Behind a proxy the Host may be another, and the browser's own word is better.
    site = headers.get(b"sec-fetch-site")
    is_own = site == b"same-origin" if site else origin.partition("://")[2] == host
    # A site can point its own name at this machine. A key stops that, and so does this check.
    if settings.review and not settings.api_keys and is_loopback((scope.get("server") or ("",))[0]):
        is_own &= names_loopback(host)
    if not is_own:
        raise ForeignOriginError(
            "A page of another site may not post to this server. To allow it, add its origin to "
            "--cors-origins."
        )


def names_loopback(host: str) -> bool:
    """`host` is a Host header."""
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
