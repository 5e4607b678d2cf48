"""The errors that only a server raises."""

from demur.schema.errors import DemurError, UsageError


class MalformedRequestError(UsageError):
    code = "malformed_request"
    status = 400


class UnauthorizedError(UsageError):
    code = "unauthorized"
    status = 401


class RiskNotAllowedError(UsageError):
    code = "risk_not_allowed"
    status = 403


class NotFoundError(UsageError):
    code = "not_found"
    status = 404


class MethodNotAllowedError(UsageError):
    code = "method_not_allowed"
    status = 405


class ReadTimeoutError(UsageError):
    code = "read_timeout"
    status = 408


class VersionMismatchError(UsageError):
    code = "version_mismatch"
    status = 409


class BodyTooLargeError(UsageError):
    code = "body_too_large"
    status = 413


class TooManyImagesError(UsageError):
    code = "too_many_images"
    status = 413


class ClientGoneError(DemurError):
    """Counted, but never received."""

    code = "client_gone"
    status = 499


class ShuttingDownError(DemurError):
    code = "shutting_down"
    status = 503


class DeadlineError(DemurError):
    code = "deadline_exceeded"
    status = 504

    def __init__(self) -> None:
        super().__init__("The request's deadline passed, so it was dropped. Send a newer image.")
