"""What a number of calibration units can certify at best, in words."""

from demur.policy.binomial import max_errors, min_units


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def best_case(*, risk: float, units: int, what: str) -> str:
    """Say whether `units` calibration units could certify `risk`.

    >>> best_case(risk=0.01, units=235, what="accepted groups")
    'out of reach: needs 299 accepted groups with no error, and there are only 235'
    """
    needs = f"needs {min_units(risk=risk):,} {what} with no error"
    if (allowed := max_errors(units=units, risk=risk)) < 0:
        return f"out of reach: {needs}, and there are only {units:,}"
    return f"within reach: {needs}; all {units:,} would allow {allowed:,}"
