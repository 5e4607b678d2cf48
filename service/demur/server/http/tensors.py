"""The Open Inference Protocol's bodies: JSON, maybe followed by binary tensors."""

import base64
import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, JsonValue, ValidationError
from pydantic_core import to_json

from demur.schema.errors import UsageError
from demur.server.errors import MalformedRequestError, TooManyImagesError
from demur.server.http.replies import Reply
from demur.server.http.request import MAX_ID_BYTES

Datatype: TypeAlias = Literal["BYTES", "FP32"]

INPUT = "image"
_JSON_LENGTH = b"inference-header-content-length"
_HOW = (
    f"Send one input named {INPUT}, of datatype BYTES and shape [N], with a file in each element."
)
_MAX_JSON_VALUES = 10_000


class _Named(BaseModel):
    name: str
    parameters: dict[str, JsonValue] | None = None


class _Input(_Named):
    datatype: str
    shape: list[int]
    data: list[Any] | None = None


class InferRequest(BaseModel):
    id: str | None = Field(default=None, max_length=MAX_ID_BYTES)
    parameters: dict[str, JsonValue] | None = None
    inputs: list[_Input]
    outputs: list[_Named] | None = None


class Tensor(NamedTuple):
    name: str
    datatype: Datatype
    shape: list[int]
    values: list[Any]
    """In row order. None becomes an empty string or NaN, and NaN is null in JSON."""
    is_binary: bool


def read_request(
    body: bytes, headers: dict[bytes, bytes], *, limit: int
) -> tuple[InferRequest, list[bytes]]:
    """Return the request and from one to `limit` files."""
    if headers.get(_JSON_LENGTH) == b"0":  # Triton's raw binary request, whose reply is binary.
        return InferRequest(inputs=[], parameters={"binary_data_output": True}), [body]
    length = headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 20 and int(length) <= len(body)):
        raise MalformedRequestError(
            "Inference-Header-Content-Length must be the size of the JSON that begins the body."
        )
    text, binary = body[: int(length)], memoryview(body)[int(length) :]
    # Pixels sent as JSON numbers would take many times the room once they were parsed.
    if text.count(b",") > _MAX_JSON_VALUES + limit:
        raise UsageError(f"The JSON holds too many values. {_HOW}")
    try:
        request = InferRequest.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "The body"
        raise MalformedRequestError(f"{place}: {fault['msg']}. {_HOW}") from error

    match request.inputs:
        case [_Input(datatype="BYTES", shape=[count] | [count, 1]) as given] if (
            given.name == INPUT and count > 0
        ):
            if count > limit:
                raise TooManyImagesError(f"The tensor has more files than {limit}. Split it.")
        case _:
            raise UsageError(_HOW)
    if (given.parameters or {}).get("binary_data_size", 0) != len(binary):
        raise MalformedRequestError(
            f"{len(binary):,} bytes follow the JSON. Make binary_data_size say the same."
        )
    files = _split(binary, count) if binary else _from_base64(given.data or [])
    if len(files) != count:
        raise MalformedRequestError(f"The shape says {count} files, the data {len(files)}. {_HOW}")
    return request, files


def _split(binary: memoryview, count: int) -> list[bytes]:
    files: list[bytes] = []
    while binary:
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary) or len(files) == count:
            raise MalformedRequestError(
                f"The binary data is not {count} elements. Put each file's length, in four "
                "little-endian bytes, before it."
            )
        files.append(bytes(binary[4:end]))
        binary = binary[end:]
    return files


def _from_base64(data: list[Any]) -> list[bytes]:
    texts = [text for row in data for text in (row if isinstance(row, list) else [row])]
    try:
        return [base64.b64decode("".join(str.split(text)), validate=True) for text in texts]
    except (TypeError, ValueError) as error:
        raise MalformedRequestError(
            "An element of `data` is not base64. Encode each file so, or send binary data."
        ) from error


def tensor_reply(about: dict[str, str], tensors: list[Tensor]) -> Reply:
    outputs, blobs = [], []
    for name, datatype, shape, values, is_binary in tensors:
        output: dict[str, object] = {"name": name, "datatype": datatype, "shape": shape}
        missing = "" if datatype == "BYTES" else math.nan
        values = [missing if value is None else value for value in values]
        if is_binary:
            blobs.append(_pack(datatype, values))
            output["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            output["data"] = values
        outputs.append(output)
    text = to_json(about | {"outputs": outputs}, inf_nan_mode="null")
    if not blobs:
        return Reply(200, text, [(b"content-type", b"application/json")])
    headers = [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))]
    return Reply(200, b"".join([text, *blobs]), headers)


def _pack(datatype: Datatype, values: list[Any]) -> bytes:
    if datatype == "FP32":
        return np.array(values, "<f4").tobytes()
    return b"".join(len(each).to_bytes(4, "little") + each for each in map(str.encode, values))
