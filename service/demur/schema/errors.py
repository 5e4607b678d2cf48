"""Every error that demur raises on purpose. Each message names the cause and the fix.

DemurError
├── UsageError              the call is wrong
│   ├── RiskError           no certificate at the risk asked for
│   ├── UnknownModelError
│   └── WrongTaskError      a classifier was asked to upscale, or the reverse
├── ImageError              this image cannot be read; others are not affected
│   ├── UnsupportedImageError
│   └── ImageTooLargeError
├── DatasetError
├── ModelError              the model cannot be loaded, written or run
│   ├── BundleError
│   ├── DeviceError
│   └── InferenceError
├── OverloadedError         try again shortly
└── UnreachableError        only the clients raise it, and define it
"""

from typing import ClassVar

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """An error as an RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable; match on this, not on `detail`.")
    detail: str = Field(description="The cause and the fix.")


class DemurError(Exception):
    """The base of all demur's errors. `code` and `status` are what HTTP clients see."""

    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500

    def problem(self) -> Problem:
        title = self.code.replace("_", " ").capitalize()
        return Problem(title=title, status=self.status, code=self.code, detail=str(self))


class UsageError(DemurError, ValueError):
    code = "invalid_request"
    status = 422


class RiskError(UsageError):
    code = "risk_not_certified"


class UnknownModelError(UsageError):
    code = "unknown_model"
    status = 404


class WrongTaskError(UsageError):
    code = "wrong_task"


class ImageError(DemurError, ValueError):
    code = "bad_image"
    status = 422


class UnsupportedImageError(ImageError):
    code = "unsupported_image"
    status = 415


class ImageTooLargeError(ImageError):
    code = "image_too_large"
    status = 413


class DatasetError(DemurError, ValueError):
    code = "bad_dataset"
    status = 422


class ModelError(DemurError):
    code = "model_error"


class BundleError(ModelError):
    code = "bad_bundle"


class DeviceError(ModelError):
    code = "device_unavailable"


class InferenceError(ModelError):
    code = "inference_failed"


class OverloadedError(DemurError):
    code = "overloaded"
    status = 503
