"""The query string of the predict routes."""

from collections.abc import Collection
from difflib import get_close_matches
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from demur.images import Channels
from demur.inference.task import AnswerDict
from demur.schema.answer import Answer
from demur.schema.errors import UsageError
from demur.server.errors import VersionMismatchError

CLASSIFIER_ONLY = frozenset(("risk", "fields"))


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    risk: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Takes the largest certified risk at or below this. For 5%, pass 0.05.",
    )
    version: str | None = Field(
        default=None, description="Answer only if this is the model's version."
    )
    fields: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        description="Return only these top-level fields of the Answer.",
        json_schema_extra={"items": {"enum": [*Answer.model_fields]}},
    )
    channels: Channels | None = Field(
        default=None, description="The channel order of a colour .npy array."
    )
    frame: int | None = Field(
        default=None,
        ge=0,
        le=1_000_000,
        description="Which picture of a stack or an animation, counting from 0.",
    )
    source: str | None = Field(
        default=None, description="Labels the metrics. One of the server's --sources."
    )

    @field_validator("fields", mode="before")
    @classmethod
    def _split_fields(cls, text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in Answer.model_fields:
                raise ValueError(_unknown("field", name, [*Answer.model_fields]))
        return names

    def check(self, *, name: str, version: str, sources: Collection[str]) -> None:
        """Refuse another version than the one served, and a source that is not known."""
        if self.version not in (None, version):
            raise VersionMismatchError(
                f"{name} is at version {version}, not the one asked for. Check what changed, "
                "then pin the new version."
            )
        if self.source not in (None, *sources):
            known = ", ".join(sources) or "none; it needs --sources"
            raise UsageError(f"The server does not know that source. It knows: {known}.")

    def shorten(self, answer: AnswerDict) -> AnswerDict:
        return answer if self.fields is None else {name: answer[name] for name in self.fields}


def parse_options(query: bytes) -> Options:
    given: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in Options.model_fields:
            raise UsageError(_unknown("query parameter", name, [*Options.model_fields]))
        if name in given:
            raise UsageError(f"{name} is given twice. Give it once.")
        given[name] = value
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        if fault["type"] == "value_error":
            raise UsageError(str(fault["ctx"]["error"])) from error
        meaning = Options.model_fields[name].description
        raise UsageError(f"{name}={given[name][:50]!r}: {fault['msg']}. {meaning}") from error


def _unknown(kind: str, name: str, known: list[str]) -> str:
    name = name[:50]
    close = get_close_matches(name.lower(), known, n=1)
    fix = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
    return f"There is no {kind} named {name!r}. {fix}"
