"""What can go wrong with the review store."""

from demur.schema.errors import DemurError, UsageError


class ReviewStoreError(DemurError):
    code = "review_store_failed"
    status = 503


class ReviewOutageError(ReviewStoreError):
    """The store is locked, unreachable or out of disk, which may pass with no change of flags."""


class ReviewStoreFullError(ReviewStoreError):
    code = "review_store_full"
    status = 507

    def __init__(self) -> None:
        super().__init__(
            "This image needs a person, and the review store has no room for it. Open cases must "
            "be labelled first, or the server's operator must raise --max-review-bytes."
        )


class UnknownCaseError(UsageError):
    code = "unknown_case"
    status = 404

    def __init__(self) -> None:
        super().__init__("There is no such case. Its id is the `review_case` of an Answer.")


class LeaseLostError(UsageError):
    code = "lease_lost"
    status = 409

    def __init__(self) -> None:
        super().__init__("Another reviewer has taken this case meanwhile. Go on to the next one.")


class ImageGoneError(UsageError):
    code = "image_gone"
    status = 410

    def __init__(self) -> None:
        super().__init__("This case's image was deleted, for its age or to make room.")
