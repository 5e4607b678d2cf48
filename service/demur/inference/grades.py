"""The `grade` of an Answer, or of a verdict on a series."""

from typing import Any

from demur.schema.manifest import Policy


def grade_field(policy: Policy, mean: float, label: str | None) -> dict[str, Any]:
    """
    >>> grade_field(Policy(grades=("none", "mild", "severe"), within=1), 0.2, "none")
    {'mean': 0.2, 'low': 'none', 'high': 'mild'}
    """
    if label is None:
        return {"mean": mean, "low": None, "high": None}
    place = policy.grades.index(label)
    close = policy.grades[max(place - policy.within, 0) : place + policy.within + 1]
    return {"mean": mean, "low": close[0], "high": close[-1]}
