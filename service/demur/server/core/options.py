"""What a request may ask for along with its image."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from demur.images import Channels, OpenedImage, open_image
from demur.inference.task import AnswerDict
from demur.schema.answer import Answer
from demur.schema.errors import UsageError

CLASSIFIER_ONLY = frozenset(("risk", "fields", "complete", "group"))
PREDICT_ONLY = CLASSIFIER_ONLY - {"risk"}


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
        default=None,
        description="Labels the metrics, and names the stratum. One of the server's "
        "--sources, or of the model's strata.",
    )
    group: str | None = Field(
        default=None,
        min_length=1,
        max_length=200,
        description="The patient or track. Audits count one image of each, and keep only a hash.",
    )
    complete: bool | None = Field(
        default=None, description="No frame follows these, so the verdict on the series is final."
    )

    @field_validator("fields", mode="before")
    @classmethod
    def _split_fields(cls, text: str) -> list[str] | None:
        if not text:  # As a form sends a list that was cleared.
            return None
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in Answer.model_fields:
                raise ValueError(_no_such_name("field", name, [*Answer.model_fields]))
        return names

    def open(self, image: bytes, max_pixels: int) -> OpenedImage:
        return open_image(image, channels=self.channels, frame=self.frame, max_pixels=max_pixels)

    def shorten(self, answer: AnswerDict) -> AnswerDict:
        return answer if self.fields is None else {name: answer[name] for name in self.fields}


class ExplainOptions(Options):
    class_name: str | None = Field(
        default=None, alias="class", description="Whose evidence to map. Default: the best guess."
    )
    overlays: bool | None = Field(
        default=None, description="Also return each map laid over the picture, as a PNG."
    )


Kind = TypeVar("Kind", bound=Options)


def options_from_text(pairs: Iterable[tuple[str, str]], kind: type[Kind]) -> Kind:
    """Build options from names and values, or raise a UsageError that gives the fix."""
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    given: dict[str, str] = {}
    for name, value in pairs:
        if name not in fields:
            raise UsageError(_no_such_name("query parameter", name, [*fields]))
        if name in given:
            raise UsageError(f"{name} is given twice. Give it once.")
        given[name] = value
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        if fault["type"] == "value_error":
            raise UsageError(str(fault["ctx"]["error"])) from error
        meaning = fields[name].description
        raise UsageError(f"{name}={given[name][:50]!r}: {fault['msg']}. {meaning}") from error


def _no_such_name(kind: str, name: str, known: list[str]) -> str:
    name = name[:50]
    close = get_close_matches(name.lower(), known, n=1)
    fix = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
    return f"There is no {kind} named {name!r}. {fix}"
