"""What a super-resolution model returns for one image."""

import base64
import io
from typing import Annotated, Literal, TypeAlias

import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from demur.schema.answer import Document, OutOfDistribution
from demur.schema.arrays import Floats, Pixels
from demur.schema.manifest import MapScale, MapScales

MapName: TypeAlias = Literal["aleatoric", "epistemic"]
# pydantic's own base64 for bytes is the URL-safe kind, which a browser's data: URL refuses.
Png: TypeAlias = Annotated[
    bytes,
    BeforeValidator(lambda png: base64.b64decode(png) if isinstance(png, str) else png),
    PlainSerializer(lambda png: base64.b64encode(png).decode(), when_used="json"),
    WithJsonSchema(
        {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/png"}
    ),
]


class Upscaled(Document):
    """An enlarged image and two maps of its size. The maps' unit is the 8-bit level."""

    id: str
    model: str
    version: str
    scale: int
    width: int
    height: int
    image: Png = Field(repr=False)
    aleatoric: Png = Field(repr=False, description="The squared error to expect at each pixel.")
    epistemic: Png = Field(repr=False, description="How far each pixel moves under CUPID's nudge.")
    map_scales: MapScales = Field(description="The same for every image that this model answers.")
    aleatoric_mean: float
    epistemic_mean: float
    ood: OutOfDistribution

    def pixels(self) -> Pixels:
        """The enlarged image as RGB."""
        return _decode(self.image)

    def values(self, name: MapName) -> Floats:
        """A map's numbers, (height, width), as exact as its 256 grey levels allow."""
        scale: MapScale = getattr(self.map_scales, name)
        return np.geomspace(scale.low, scale.high, 256)[_decode(getattr(self, name))]


def _decode(png: bytes) -> Pixels:
    with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
        return np.array(image)
