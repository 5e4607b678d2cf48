"""The methods that torch has no part in. `demur.heads` fits them to the exported network."""

from demur.heads.mahalanobis import FIRST_SHARE
from demur_training.methods.base import Method, Setup


class Mahalanobis(Method):
    classifies = False

    def __init__(self, setup: Setup, *, first_stage_share: float = FIRST_SHARE) -> None:
        super().__init__()
        self.head_options = {"first_stage_share": first_stage_share}


class Quality(Method):
    classifies = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.head_options = {}
