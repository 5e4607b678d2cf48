"""Reads the files in a multipart body. Starlette's reader would spool the large ones to disk."""

import io
import re
from typing import Any

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from demur.images.formats import is_image
from demur.schema.errors import UnsupportedImageError, UsageError
from demur.server.errors import MalformedRequestError, TooManyImagesError
from demur.server.http.request import IncomingRequest

# What clients send in place of an image, by how it begins.
_MISTAKES = {
    rb"(?:\xef\xbb\xbf)?\s{0,9}[{\[\"]": "JSON, and only /v2 takes base64 in JSON",
    rb"--.{1,70}\r\n": "a form, but its Content-Type is not multipart/form-data",
    rb"(?:https?|file|s3|gs)://": "an address, and this server fetches nothing",
    rb"[\w.%-]{1,40}=": "URL-encoded fields",
    rb"\xef\xbf\xbd|\xc2\x89PNG|\xc3\xbf\xc3\x98|\x89PNG\x1a": "an image that was mangled as text",
}
_ANY_MISTAKE = re.compile(b"|".join(b"(%b)" % start for start in _MISTAKES))


def is_form(request: IncomingRequest) -> bool:
    return request.headers.get(b"content-type", b"")[:10].lower() == b"multipart/"


async def read_image(request: IncomingRequest) -> bytes:
    """Return the body itself, or the form's `file`."""
    if is_form(request):
        return (await read_files(request, field="file", limit=1, if_more="Use the batch route."))[0]
    body = await request.body()
    if (found := _ANY_MISTAKE.match(body)) and found.lastindex and not is_image(body):
        raise UnsupportedImageError(
            f"The body is {[*_MISTAKES.values()][found.lastindex - 1]}. Send the file's own bytes, "
            "as in curl --data-binary @a.jpg or curl -F file=@a.jpg."
        )
    return body


async def read_files(
    request: IncomingRequest, *, field: str, limit: int, if_more: str = "Split the batch."
) -> list[bytes]:
    """Read from one to `limit` files, all under the name `field`."""
    how = f"Send multipart/form-data with a field named {field}, as in curl -F {field}=@a.jpg."
    if not is_form(request):
        raise UsageError(f"The body is not a form. {how}")
    form = _Form(field, limit, how, if_more)
    try:
        boundary = parse_options_header(request.headers[b"content-type"])[1].get(b"boundary")
        if not boundary:
            raise MalformedRequestError(
                "The Content-Type names no boundary. Let the HTTP client write that header."
            )
        await request.stream(form.parser(boundary).write)
    except FormParserError as error:
        raise MalformedRequestError(f"The form cannot be parsed. {how}") from error
    if not form.is_whole:
        raise MalformedRequestError(f"The form ends before its last boundary. {how}")
    if not form.files:
        raise UsageError(f"The form is empty. {how}")
    return form.files


class _Form:
    def __init__(self, field: str, limit: int, how: str, if_more: str) -> None:
        self.files: list[bytes] = []
        self.is_whole = False
        self._field = field
        self._limit = limit
        self._how = how
        self._if_more = if_more
        self._header = self._value = self._name = b""
        self._part = io.BytesIO()

    def parser(self, boundary: bytes) -> MultipartParser:
        callbacks: Any = {name: getattr(self, name) for name in vars(_Form) if name[:3] == "on_"}
        return MultipartParser(boundary, callbacks)

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._name = parse_options_header(self._value)[1].get(b"name", b"")
        self._header = self._value = b""

    def on_headers_finished(self) -> None:
        name, self._name = self._name.decode(errors="replace"), b""
        if name != self._field:
            raise UsageError(
                f"The form has a field named {name[:50]!r}. {self._how} Options go in the URL."
            )
        if len(self.files) == self._limit:
            raise TooManyImagesError(f"The form has more files than {self._limit}. {self._if_more}")

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._part.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        self.files.append(self._part.getvalue())
        self._part = io.BytesIO()

    def on_end(self) -> None:
        self.is_whole = True
