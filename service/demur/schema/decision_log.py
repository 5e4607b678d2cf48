"""One line of the decision log."""

from typing import Literal

from pydantic import AwareDatetime, Field

from demur.schema.answer import Answer, Document, SeriesVerdict


class DecisionRecord(Document):
    format_version: Literal[1]
    id: str
    time: AwareDatetime
    image_sha256: str = Field(description="Of the file as it was sent.")
    model: str
    version: str
    source: str | None = Field(description="The request's `source`, if it named one.")
    group: str | None = Field(
        default=None, description="A keyed hash of the request's `group`, if it named one."
    )
    grades: list[str] = Field(default=[], description="The classes, lowest first, if ordered.")
    answer: Answer
    series: SeriesVerdict | None = Field(
        default=None, description="For a frame of a series: the verdict after it."
    )
