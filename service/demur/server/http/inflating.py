"""Undoes a request's Content-Encoding."""

import zlib
from collections.abc import Iterator

from demur.server.errors import MalformedRequestError, UnsupportedEncodingError

_READ = {b"gzip", b"x-gzip", b"deflate"}
# Any other word is ignored: some clients put a character set there, or "binary".
_CODINGS = _READ | {b"br", b"zstd", b"compress", b"x-compress", b"aws-chunked", b"base64"}
_PIECE_BYTES = 256 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# An empty member costs time, and nothing of the body's limit.
_MAX_MEMBERS = 10_000


class Inflater:
    def __init__(self, coding: str) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._members_left = 0 if coding == "deflate" else _MAX_MEMBERS - 1
        self._fault = (
            f"The Content-Encoding is {coding}, but the body is not one whole {coding} stream. "
            "Compress it so, or leave that header out."
        )

    def pieces(self, data: bytes, *, is_last: bool) -> Iterator[bytes]:
        """Yield a little at a time, so that the caller can stop at its limit."""
        piece = b""
        while data or (piece and not self._stream.eof):
            if self._stream.eof:  # gzip may hold several members, which make one body.
                if not self._members_left:
                    raise MalformedRequestError(self._fault)
                self._members_left -= 1
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise MalformedRequestError(self._fault) from error
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece
        if is_last and not self._stream.eof:
            raise MalformedRequestError(self._fault)


def inflater_for(content_encoding: bytes) -> Inflater | None:
    words = map(bytes.strip, content_encoding.lower().split(b","))
    if not (codings := [word for word in words if word in _CODINGS]):
        return None
    named = b", ".join(codings[:3]).decode()
    if len(codings) > 1 or codings[0] not in _READ:
        raise UnsupportedEncodingError(
            f"The Content-Encoding {named} is not supported. Send the body as it is, or in gzip."
        )
    return Inflater(named)
