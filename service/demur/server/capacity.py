"""How much one worker takes on at a time."""

from demur.schema.errors import OverloadedError
from demur.server.tally import Cells


class Allowance:
    """An amount in use, which lives in its gauge, and the most that there may be."""

    def __init__(self, gauge: Cells, *, limit: int, unit: str) -> None:
        self._used = gauge
        self._used[0] = 0
        self._limit = limit
        self._refusal = f"The server is at its limit of {limit:,} {unit}. Try again shortly."

    def check(self, amount: int) -> None:
        """An idle worker takes any amount: trying again could not help."""
        used = self._used[0]
        if used and used + amount > self._limit:
            raise OverloadedError(self._refusal)

    def take(self, amount: int) -> None:
        self.check(amount)
        self._used[0] += amount

    def give_back(self, amount: int) -> None:
        self._used[0] -= amount
