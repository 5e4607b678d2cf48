"""The parts of the OpenAPI document that FastAPI cannot infer from routes on bare ASGI."""

from collections.abc import Container
from typing import Any

from pydantic import BaseModel

from demur.schema.answer import Answer, SeriesAnswer
from demur.schema.errors import Problem
from demur.schema.upscaled import Upscaled
from demur.server.core.options import CLASSIFIER_ONLY, Options
from demur.server.http.replies import PROBLEM_TYPE
from demur.server.http.request import MAX_ID_BYTES


class Failure(BaseModel):
    """In a batch, the place of an image that could not be answered."""

    error: Problem


class Batch(BaseModel):
    results: list[Answer | Failure]


def _parameters() -> list[dict[str, Any]]:
    parameters = []
    for name, field in Options.model_json_schema()["properties"].items():
        schema = field["anyOf"][0]  # A parameter is left out, never null.
        if "items" in field:
            schema |= {"items": field["items"]}
        about = {"name": name, "in": "query", "description": field["description"]}
        parameters.append(about | {"schema": schema, "explode": False})
    return [
        *parameters,
        {
            "name": "X-Request-ID",
            "in": "header",
            "description": "Echoed as the Answer's `id`; in a batch, with -0, -1, ... appended.",
            "schema": {"type": "string", "maxLength": MAX_ID_BYTES},
        },
        {
            "name": "X-Deadline-Ms",
            "in": "header",
            "description": "Drop the image, with a 504, unless it is answered within this time.",
            "schema": {"type": "number", "minimum": 0},
        },
    ]


def _form(field: str, schema: dict[str, Any]) -> dict[str, Any]:
    form = {"type": "object", "properties": {field: schema}, "required": [field]}
    return {"multipart/form-data": {"schema": form | {"additionalProperties": False}}}


def _operation(
    description: str, model: type[BaseModel], bodies: dict[str, Any], without: Container[str] = ()
) -> dict[str, Any]:
    headers = {
        "X-Request-ID": {"schema": {"type": "string"}},
        "Server-Timing": {"description": "Milliseconds.", "schema": {"type": "string"}},
    }
    return {
        "description": description,
        "response_model": model,
        "responses": {200: {"headers": headers}},
        "openapi_extra": {
            "parameters": [each for each in _parameters() if each["name"] not in without],
            "requestBody": {"required": True, "content": bodies},
        },
    }


_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_IMAGE = _form("file", _FILE) | {"application/octet-stream": {"schema": _FILE}}
_IMAGES = _form("files", {"type": "array", "items": _FILE, "minItems": 1})
PREDICT = _operation("Classify one image. `label` is null if it abstains.", Answer, _IMAGE)
PREDICT_BATCH = _operation("Classify images, in order. A bad one fails alone.", Batch, _IMAGES)
PREDICT_SERIES = _operation(
    "One decision for the frames of a track or a lesion, in order. It keeps no state: after "
    "`more`, send them all again with the next. `fields` shortens each of `answers`.",
    SeriesAnswer,
    _IMAGES,
)
UPSCALE = _operation("Enlarge an image and map its uncertainty.", Upscaled, _IMAGE, CLASSIFIER_ONLY)
_PROBLEM = {"schema": {"$ref": "#/components/schemas/Problem"}}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    statuses: {"description": meaning, "content": {PROBLEM_TYPE: _PROBLEM}}
    for statuses, meaning in (("4XX", "The request is at fault."), ("5XX", "The server is."))
}


def complete(document: dict[str, Any], *, needs_key: bool) -> dict[str, Any]:
    """Add the API key, and what `?fields=` does to an Answer."""
    components = document["components"]
    answer = components["schemas"]["Answer"]
    answer["description"] = "Every field is present, unless `fields` names only some."
    answer.pop("required", None)
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document
