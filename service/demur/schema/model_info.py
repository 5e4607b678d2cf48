"""What a loaded model says about itself."""

from typing import Literal, TypeAlias

from pydantic import Field

from demur.schema.answer import Document
from demur.schema.certificates import Certificate, TriageCertificate
from demur.schema.manifest import MapScales, Precision, Preprocessing, Sources

RuntimeName: TypeAlias = Literal["onnx", "torchscript"]
Device: TypeAlias = Literal["auto", "cpu", "cuda"]
PrecisionChoice: TypeAlias = Literal["auto", Precision]


class ModelInfo(Document):
    name: str
    version: str
    task: str
    classes: list[str]
    critical: list[str]
    methods: list[str]
    sources: Sources
    preprocessing: Preprocessing
    risk: float = Field(description="The risk that applies when a request names none.")
    max_risk: float | None = Field(default=None, description="The highest that a server allows.")
    certificates: list[Certificate]
    class_counts: dict[str, int] = Field(description="The class mix that was calibrated on.")
    runtime: RuntimeName
    device: str = Field(description="The device really in use.")
    precision: Precision
    triage: TriageCertificate | None = None
    strata: str | None = Field(
        default=None, description="`label`, or the column whose value a request names as `source`."
    )
    stratum_names: list[str] = Field(default=[])
    series: int | None = Field(default=None, description="The most frames that a series may take.")
    series_certificates: list[Certificate] = Field(default=[])
    series_triage: TriageCertificate | None = None
    grades: list[str] = Field(default=[], description="The classes, lowest first, if ordered.")
    within: int = Field(default=0, description="How many grades a label may be off.")


class UpscalerInfo(Document):
    name: str
    version: str
    task: Literal["upscale"]
    scale: int
    max_pixels: int = Field(description="The largest input, as width times height.")
    map_scales: MapScales
    ood_threshold: float
    preprocessing: Preprocessing
    runtime: RuntimeName
    device: str = Field(description="The device really in use.")
    precision: Precision


AnyInfo: TypeAlias = ModelInfo | UpscalerInfo


class ModelList(Document):
    models: list[AnyInfo]
