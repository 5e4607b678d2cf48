"""Clients for a demur server. They return the Answers, and raise the errors, of `demur.load`."""

import array
import asyncio
import io
import ipaddress
import logging
import os
import random
import socket
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from demur.schema import errors
from demur.schema.answer import Answer, Batch, SeriesAnswer
from demur.schema.errors import DemurError, ImageError, OverloadedError, Problem, UsageError
from demur.schema.explanation import Explanation
from demur.schema.model_info import AnyInfo, ModelList
from demur.schema.upscaled import Upscaled

Image: TypeAlias = bytes | str | os.PathLike[str] | NDArray[Any]
Body = TypeVar("Body", bound=BaseModel)

logger = logging.getLogger("demur")
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_LOST_CONNECTION = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)
_ERRORS = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, DemurError)
}


class UnreachableError(DemurError, ConnectionError):
    """No demur server answered."""

    code = "unreachable"
    status = 502


class Options(TypedDict, total=False):
    """The predict route's query parameters, and the request's id. None leaves one out."""

    risk: float | None
    version: str | None
    source: str | None
    group: str | None
    channels: str | None
    frame: int | None
    complete: bool | None
    id: str | None


class Client:
    """Thread-safe. After a 503 or a lost connection it pauses and retries, with the same id."""

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float = 30, retries: int = 6
    ) -> None:
        self._http = httpx.Client(**_connection(url, api_key, timeout))
        self._retries = retries

    def predict(self, model: str, image: Image, **options: Unpack[Options]) -> Answer:
        """Answer for a path, a file's bytes, or an array with its `channels` named."""
        return self._call(Answer, _single(model, "predict", image, options))

    def predict_batch(
        self, model: str, images: Iterable[Image], **options: Unpack[Options]
    ) -> list[Answer | DemurError]:
        """Send one request. An image that the server cannot use has its error in its place."""
        return _outcomes(self._call(Batch, _several(model, "batch", images, options)))

    def predict_series(
        self, model: str, images: Iterable[Image], **options: Unpack[Options]
    ) -> SeriesAnswer:
        """One decision for these frames. After `more`, send them all again with the next."""
        return self._call(SeriesAnswer, _several(model, "series", images, options))

    def explain(
        self,
        model: str,
        image: Image,
        *,
        class_name: str | None = None,
        overlays: bool = False,
        **options: Unpack[Options],
    ) -> Explanation:
        """Map where the model looked. `overlays` also draws the maps as PNGs."""
        return self._call(Explanation, _explain(model, image, class_name, overlays, options))

    def upscale(self, model: str, image: Image, **options: Unpack[Options]) -> Upscaled:
        """Enlarge an image with a super-resolution model."""
        return self._call(Upscaled, _single(model, "upscale", image, options))

    def models(self) -> list[AnyInfo]:
        return self._call(ModelList, {"method": "GET", "url": "/v1/models"}).models

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, kind: type[Body], request: dict[str, Any]) -> Body:
        for attempt in count():
            try:
                reply: httpx.Response | httpx.RequestError = self._http.request(**request)
            except httpx.RequestError as error:
                reply = error
            if attempt >= self._retries or not _is_transient(reply):
                break
            time.sleep(_pause(reply, attempt))
        return _read(kind, reply)


class AsyncClient:
    """As `Client`, for asyncio."""

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float = 30, retries: int = 6
    ) -> None:
        self._http = httpx.AsyncClient(**_connection(url, api_key, timeout))
        self._retries = retries

    async def predict(self, model: str, image: Image, **options: Unpack[Options]) -> Answer:
        return await self._call(Answer, _single(model, "predict", image, options))

    async def predict_batch(
        self, model: str, images: Iterable[Image], **options: Unpack[Options]
    ) -> list[Answer | DemurError]:
        return _outcomes(await self._call(Batch, _several(model, "batch", images, options)))

    async def predict_series(
        self, model: str, images: Iterable[Image], **options: Unpack[Options]
    ) -> SeriesAnswer:
        return await self._call(SeriesAnswer, _several(model, "series", images, options))

    async def explain(
        self,
        model: str,
        image: Image,
        *,
        class_name: str | None = None,
        overlays: bool = False,
        **options: Unpack[Options],
    ) -> Explanation:
        return await self._call(Explanation, _explain(model, image, class_name, overlays, options))

    async def upscale(self, model: str, image: Image, **options: Unpack[Options]) -> Upscaled:
        return await self._call(Upscaled, _single(model, "upscale", image, options))

    async def models(self) -> list[AnyInfo]:
        return (await self._call(ModelList, {"method": "GET", "url": "/v1/models"})).models

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, kind: type[Body], request: dict[str, Any]) -> Body:
        for attempt in count():
            try:
                reply: httpx.Response | httpx.RequestError = await self._http.request(**request)
            except httpx.RequestError as error:
                reply = error
            if attempt >= self._retries or not _is_transient(reply):
                break
            await asyncio.sleep(_pause(reply, attempt))
        return _read(kind, reply)


def _connection(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    try:
        base = httpx.URL(url)
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise UsageError(f"{url!r} is not a server's URL. Pass one like http://127.0.0.1:8000.")
    headers = {b"authorization": f"Bearer {api_key.strip()}".encode()} if api_key else {}
    connection = {"base_url": base, "headers": headers, "timeout": timeout}
    if _is_this_machine(base.host):  # A proxy would get the image and the key. Keep SSL_CERT_FILE.
        connection |= {"trust_env": False, "verify": httpx.create_ssl_context()}
    return connection


def _is_this_machine(host: str) -> bool:
    """
    >>> local = "localhost. app.localhost 127.0.0.2 127.1 0.0.0.0 ::1 ::ffff:127.0.0.1"
    >>> all(map(_is_this_machine, local.split())), _is_this_machine("127.0.0.1.example")
    (True, False)
    """
    with suppress(OSError, ValueError):
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    name = host.rstrip(".")
    return name.endswith(".localhost") or name in ("localhost", socket.gethostname().lower())


def _post(model: str, route: str, options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise UsageError(f"{min(unknown)} is not one of {', '.join(Options.__annotations__)}.")
    id = options.get("id") or uuid.uuid4().hex
    if not id.isprintable() or id != id.strip():
        raise UsageError(f"The id {id!r} has a control character or an outer space. Remove it.")
    return {
        "method": "POST",
        "url": f"/v1/models/{quote(model, safe='')}/{route}",
        "params": {k: v for k, v in options.items() if k != "id" and v is not None},
        "headers": {b"x-request-id": id.encode()},
    }


def _single(model: str, route: str, image: Image, options: Options) -> dict[str, Any]:
    return _post(model, route, options) | {"content": _encode(image)}


def _explain(
    model: str, image: Image, class_name: str | None, overlays: bool, options: Options
) -> dict[str, Any]:
    request = _single(model, "explain", image, options)
    request["params"] |= {"overlays": overlays} | (
        {} if class_name is None else {"class": class_name}
    )
    return request


def _several(model: str, kind: str, images: Iterable[Image], options: Options) -> dict[str, Any]:
    files = [] if isinstance(images, str | bytes) else [("files", _encode(i)) for i in images]
    if not files:
        raise UsageError(f"A {kind} is a list of one or more images.")
    return _post(model, f"predict/{kind}", options) | {"files": files}


def _encode(image: Image) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview | array.array):
        return bytes(image)
    if isinstance(image, np.ndarray) and not image.dtype.hasobject:
        np.save(buffer := io.BytesIO(), image)
        return buffer.getvalue()
    if not isinstance(image, str | os.PathLike):
        raise ImageError(
            f"Cannot send this {type(image).__name__}. Pass a path, a file's bytes or an array "
            "of numbers."
        )
    try:
        return Path(image).read_bytes()
    except OSError as error:
        raise ImageError(
            f"Cannot read {os.fspath(image)[:300]!r}: {error.strerror}. Check the path."
        ) from error


def _problem(reply: httpx.Response) -> Problem | None:
    try:
        return Problem.model_validate_json(reply.content)
    except ValidationError:
        return None


def _is_transient(reply: httpx.Response | httpx.RequestError) -> bool:
    if isinstance(reply, httpx.RequestError):
        return isinstance(reply, _LOST_CONNECTION)
    # A 5xx that is not demur's own comes from a proxy that has lost a replica.
    return reply.status_code in (429, 503) or (reply.is_server_error and not _problem(reply))


def _pause(reply: httpx.Response | httpx.RequestError, attempt: int) -> float:
    asked = reply.headers.get("retry-after", "") if isinstance(reply, httpx.Response) else ""
    least = max(_FIRST_PAUSE * 2 ** min(attempt, 10), int(asked) if asked.isdecimal() else 0)
    # Spread out, so that clients refused together do not come back together.
    seconds: float = min(least, _LONGEST_PAUSE) * random.uniform(1, 1.5)
    logger.info("Retrying in %.1f s after %r", seconds, reply)
    return seconds


def _read(kind: type[Body], reply: httpx.Response | httpx.RequestError) -> Body:
    if isinstance(reply, httpx.RequestError):
        raise UnreachableError(
            f"No answer from {reply.request.url.netloc.decode()} ({reply!r}). Check the URL, and "
            "that the server is running."
        ) from reply
    try:
        # A newer server may add fields, even to the records that a bundle reads strictly.
        return kind.model_validate_json(reply.content, extra="allow")
    except ValidationError:
        problem = _problem(reply)
    if problem:
        raise _typed(problem)
    error = OverloadedError if reply.status_code in (429, 503) else UnreachableError
    raise error(
        f"The reply is not demur's: {reply.status_code} {reply.text[:200]!r}. Check the URL, and "
        "any proxy in between."
    )


def _outcomes(batch: Batch) -> list[Answer | DemurError]:
    return [r if isinstance(r, Answer) else _typed(r.error) for r in batch.results]


def _typed(problem: Problem) -> DemurError:
    """The error for a problem. An unknown code, from a newer server, gets the nearest class."""
    nearest = UsageError if problem.status < 500 else DemurError
    kind = OverloadedError if problem.status == 503 else _ERRORS.get(problem.code, nearest)
    error = kind(problem.detail)
    vars(error).update(code=problem.code, status=problem.status)
    return error
