"""The errors that only a server raises."""

import errno
import logging

from demur.schema.errors import DemurError, OverloadedError, UsageError

logger = logging.getLogger("demur")
_SHORTAGES = {errno.ENOMEM: "memory", errno.EMFILE: "open files", errno.ENFILE: "open files"}


class MalformedRequestError(UsageError):
    code = "malformed_request"
    status = 400


class UnauthorizedError(UsageError):
    code = "unauthorized"
    status = 401


class RiskNotAllowedError(UsageError):
    code = "risk_not_allowed"
    status = 403


class ReviewKeyError(UsageError):
    code = "review_key_needed"
    status = 403


class ForeignOriginError(UsageError):
    code = "foreign_origin"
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


class UnsupportedEncodingError(UsageError):
    code = "unsupported_encoding"
    status = 415


class ClientGoneError(DemurError):
    """Counted, but never received."""

    code = "client_gone"
    status = 499


class ShuttingDownError(DemurError):
    code = "shutting_down"
    status = 503


class NotReadyError(DemurError):
    code = "not_ready"
    status = 503


class DeadlineError(DemurError):
    code = "deadline_exceeded"
    status = 504

    def __init__(self) -> None:
        super().__init__("The request's deadline passed, so it was dropped. Send a newer image.")


def for_the_client(error: Exception) -> DemurError:
    """Return what a client may know of `error`. A fault of the server's own goes to the log."""
    number = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", 0)
    if isinstance(error, DemurError):
        known = error
    elif short_of := _SHORTAGES.get(number):
        logger.error("A request failed for want of %s.", short_of)
        known = OverloadedError(f"The server is short of {short_of}. Try again shortly.")
    else:
        logger.error("A request failed unexpectedly", exc_info=error)
        known = DemurError("The server failed unexpectedly. Its log has the cause.")
    # The traceback's frames hold the upload and its pixels, often in a reference cycle.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return known
