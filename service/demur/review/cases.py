"""A case, as it enters the store and as reviewers see it."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import AwareDatetime, BaseModel, Field

from demur.images import Channels
from demur.inference.task import AnswerDict
from demur.schema.certificates import Certificate
from demur.schema.model_info import ModelInfo

State: TypeAlias = Literal["open", "labelled", "expired"]


class Priority(IntEnum):
    """Why a case waits, most pressing first. The names are the metrics' labels."""

    urgent = 0
    referred = 1
    audit = 2


def priority_of(verdict: Mapping[str, Any]) -> Priority:
    """Of an Answer, or of the verdict on a series. `audit` means that it needs no person."""
    triage = verdict["triage"]
    call = triage["call"] if triage and triage.get("final", True) else None
    if call == "urgent":
        return Priority.urgent
    needs_a_person = call == "unsure" or verdict["decision"]["action"] == "refer"
    return Priority.referred if needs_a_person else Priority.audit


class Upload(NamedTuple):
    """A file as it was sent, and what its request said about it."""

    data: bytes
    sha256: str
    frame: int | None = None
    channels: Channels | None = None
    source: str | None = None
    group: str | None = None


class NewCase(NamedTuple):
    id: str
    upload: Upload
    model: ModelInfo
    certificate: Certificate | None
    answer: AnswerDict
    audit: bool
    priority: Priority


class CaseState(BaseModel):
    """All that a caller may know of a case."""

    state: State = Field(description="`expired` means that its image went before it had a label.")
    label: str | None


class Case(CaseState):
    id: str
    request_id: str = Field(description="Of the first request that sent the file.")
    model: str
    version: str
    audit: bool = Field(description="Whether it was drawn for the audit.")
    urgent: bool
    source: str | None
    created: AwareDatetime
    image_sha256: str


class Label(BaseModel):
    label: str | None = Field(description="Null withdraws the one before.")
    reviewer: str
    time: AwareDatetime


class CaseDetail(Case):
    classes: list[str]
    labels: list[Label] = Field(description="Oldest first. The last one counts.")
    answer: dict[str, Any] | None = Field(
        description="The first Answer. Always null for an audit case, whose label it could sway."
    )


class LeasedCase(CaseDetail):
    lease: str = Field(description="Send it with the label, to learn if the case was taken.")
    lease_seconds: float
    waiting: int = Field(description="Open cases, this one included.")


class CasePage(BaseModel):
    cases: list[Case]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class RecentCases(BaseModel):
    cases: list[CaseDetail] = Field(description="The one that was labelled last comes first.")
