"""Where a model looked: what `explain` returns for one image."""

from pydantic import Field

from demur.schema.answer import Answer, Document
from demur.schema.upscaled import Png


class Maps(Document):
    """Grids of equal cells, as rows with the top one first."""

    evidence: list[list[float]] = Field(
        description="The log-odds of `evidence_for` from this part alone, above the weakest part's."
    )
    unfamiliar: list[list[float]] | None = Field(
        description="How far covering this part lowers the OOD score. 1 is the way from the gate "
        "to a typical image. Null without an OOD score."
    )


class Overlays(Document):
    """Each map laid over the upright picture, above its legend."""

    evidence: Png = Field(repr=False)
    unfamiliar: Png | None = Field(repr=False)


class Explanation(Document):
    answer: Answer = Field(description="What predict gives. It is not logged, and opens no case.")
    evidence_for: str = Field(description="The class that was named, or else the best guess.")
    box: tuple[float, float, float, float] = Field(
        description="The part of the upright image that the grids cover: left, top, right and "
        "bottom, as shares of its sides."
    )
    maps: Maps
    overlays: Overlays | None = Field(description="Null unless asked for.")
