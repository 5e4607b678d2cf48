"""The parts of the OpenAPI document that FastAPI cannot infer from routes on bare ASGI."""

import re
from collections.abc import Container
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import BaseModel

from demur.schema.answer import Answer, Batch, SeriesAnswer
from demur.schema.errors import DemurError
from demur.schema.explanation import Explanation
from demur.schema.upscaled import Upscaled
from demur.server.core.options import CLASSIFIER_ONLY, PREDICT_ONLY, ExplainOptions, Options
from demur.server.core.service import Service
from demur.server.http.replies import PROBLEM_TYPE
from demur.server.http.request import MAX_ID_BYTES
from demur.server.metrics.recorders import request_errors

_PROBLEM = {"schema": {"$ref": "#/components/schemas/Problem"}}
# The codes that no route for images returns.
_ELSEWHERE = {
    *("not_found", "method_not_allowed", "client_gone", "not_ready", "unreachable"),
    *("review_key_needed", "unknown_case", "lease_lost", "image_gone"),
}


def _parameters(options: type[Options]) -> list[dict[str, Any]]:
    parameters = []
    for name, field in options.model_json_schema()["properties"].items():
        schema = field["anyOf"][0]  # A parameter is left out, never null.
        if "items" in field:
            schema = {"type": "array", "items": field["items"]}  # Swagger UI's cleared list is [].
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


def problems(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {
        statuses: {"description": meaning, "content": {media_type: _PROBLEM}}
        for statuses, meaning in (("4XX", "The request is at fault."), ("5XX", "The server is."))
    }


def _problems_by_status() -> dict[int, dict[str, Any]]:
    found = sorted(
        {(kind.status, kind.code) for kind in request_errors() if kind.code not in _ELSEWHERE}
    )
    return {
        status: {
            "description": ", ".join(f"`{code}`" for its, code in found if its == status),
            "content": {PROBLEM_TYPE: _PROBLEM},
        }
        for status, _ in found
    }


def _form(field: str, schema: dict[str, Any]) -> dict[str, Any]:
    form = {"type": "object", "properties": {field: schema}, "required": [field]}
    return {"multipart/form-data": {"schema": form | {"additionalProperties": False}}}


def _operation(
    description: str,
    model: type[BaseModel],
    bodies: dict[str, Any],
    without: Container[str] = ("complete",),
    options: type[Options] = Options,
) -> dict[str, Any]:
    headers = {
        "X-Request-ID": {"schema": {"type": "string"}},
        "Server-Timing": {"description": "Milliseconds.", "schema": {"type": "string"}},
    }
    return {
        "description": description,
        "response_model": model,
        "responses": {200: {"headers": headers}, **_problems_by_status()},
        "openapi_extra": {
            "parameters": [each for each in _parameters(options) if each["name"] not in without],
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
    without=(),
)
EXPLAIN = _operation(
    "Map where the model looked. It takes as long as dozens of predictions.",
    Explanation,
    _IMAGE,
    PREDICT_ONLY,
    ExplainOptions,
)
UPSCALE = _operation("Enlarge an image and map its uncertainty.", Upscaled, _IMAGE, CLASSIFIER_ONLY)
KEYLESS: dict[str, Any] = {"security": []}
PROBLEMS = problems(PROBLEM_TYPE)
_INFER_EXAMPLE = {
    "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["/9j/..."]}]
}
_INFER_JSON = {"schema": {"type": "object", "required": ["inputs"]}, "example": _INFER_EXAMPLE}
INFER_BODY = {"requestBody": {"required": True, "content": {"application/json": _INFER_JSON}}}


def path_parameters(path: str) -> list[dict[str, Any]]:
    about = {"in": "path", "required": True, "schema": {"type": "string"}}
    return [{"name": name, **about} for name in re.findall(r"{(\w+)}", path)]


def complete(document: dict[str, Any], service: Service) -> dict[str, Any]:
    """Add the key, what `?fields=` does to an Answer, and examples from the models now served."""
    components, models = document["components"], service.registry.models.values()
    answer = components["schemas"]["Answer"]
    answer["description"] = "Every field is present, unless `fields` names only some."
    answer.pop("required", None)
    classifier = next((each for each in models if each.task.action == "predict"), None)
    if classifier and "examples" not in answer:
        with suppress(DemurError):
            answer["examples"] = [classifier.answer_noise()]
    undecided = {"action": "more", "abstain": True, "reasons": []}
    series = {"label": None, "decision": undecided, "frames": 1, "margin": None, "guarantee": None}
    components["schemas"]["SeriesAnswer"]["examples"] = [
        series | {"answers": answer.get("examples", [])}
    ]
    upscaler = next((each for each in models if each.task.action == "upscale"), None)
    for path, operations in document["paths"].items():
        model = upscaler if path.endswith("/upscale") else classifier or upscaler
        for each in chain(*(operation.get("parameters", ()) for operation in operations.values())):
            if model and each["in"] == "path" and each["name"] in ("name", "version"):
                each["description"] = "As listed at /v1/models."
                each["example"] = getattr(model.info, each["name"])
    if service.settings.api_keys or service.settings.review_keys:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document
