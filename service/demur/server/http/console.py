"""Serves the console's files. They hold no data of the site's, so they need no API key."""

import json
from functools import cache, partial
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from demur.bundle.locate import SAMPLED_MODEL, sample_images
from demur.server.settings import Settings

_SHARED = [
    f"/console/{name}"
    for name in ("base.css", "dom.js", "icon.svg", "maps.js", "monitor.js", "words.js")
]
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".png": "image/png",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@cache
def console_files() -> dict[str, bytes]:
    """Return each file's contents by its URL path. No request can name a file on the disk."""
    folder, samples = Path(__file__).parents[1] / "console", sample_images()
    files = {f"/console/{file.name}": file for file in folder.iterdir() if file.suffix in _TYPES}
    files["/"] = files.pop("/console/index.html")
    files |= {f"/console/samples/{file.name}": file for file in samples}
    listing = json.dumps({"model": SAMPLED_MODEL, "files": [file.name for file in samples]})
    contents = {path: file.read_bytes() for path, file in files.items()}
    return contents | {"/console/samples.json": listing.encode()}


def page_files(settings: Settings) -> dict[str, bytes]:
    """The files of the pages that are turned on. The reviewer's page shares a few."""
    about = {"/console/server.json": json.dumps({"review": bool(settings.review)}).encode()}
    files = console_files() | about if settings.console else {}
    if settings.review:
        own = (Path(__file__).parents[1] / "console" / "review").iterdir()
        files |= {f"/console/review/{f.name}": f.read_bytes() for f in own if f.suffix in _TYPES}
        files["/review"] = files["/review/"] = files.pop("/console/review/index.html")
        files |= {path: console_files()[path] for path in _SHARED}
    return files


def console_routes(settings: Settings) -> APIRouter:
    router = APIRouter()
    for path, content in page_files(settings).items():
        reply = partial(_reply, content, _TYPES[Path(path).suffix or ".html"])
        if path == "/review/":
            reply = partial(_redirect, "../review")  # The page's links count from its address.
        router.add_route(path, reply, methods=["GET"], name=path, include_in_schema=False)
    return router


async def _redirect(location: str, _: Request) -> Response:
    return RedirectResponse(location)


async def _reply(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=media_type)
