"""What can go wrong with the review store."""

from demur.schema.errors import DemurError, UsageError


class ReviewStoreError(DemurError):
    code = "review_store_failed"
    status = 503


class ReviewStoreFullError(ReviewStoreError):
    code = "review_store_full"
    status = 507

    def __init__(self) -> None:
        super().__init__(
            "The review store is at its size limit, so no referral can be kept. The server's "
            "operator must raise --max-review-bytes, or lower --keep-days."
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
        super().__init__("This case's image was deleted, because it was older than --keep-days.")
