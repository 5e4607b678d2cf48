"""What a calibration set of a given size can certify at best, in words."""

from demur.policy.binomial import max_errors, min_units
from demur.policy.certificate import STANDARD_RISKS
from demur.schema.answer import Unit
from demur.schema.manifest import Policy


def risks_to_certify(policy: Policy) -> list[float]:
    return sorted({*STANDARD_RISKS, policy.risk})


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def outlook(*, risk: float, units: int, unit: Unit, what: str = "accepted") -> str:
    """Say whether `units` calibration units can certify `risk`.

    >>> outlook(risk=0.01, units=235, unit="group")
    'out of reach: needs 299 accepted groups with no error, and there are only 235'
    """
    allowed = max_errors(units=units, risk=risk)
    if allowed < 0:
        return (
            f"out of reach: needs {min_units(risk=risk):,} {what} {unit}s with no error, "
            f"and there are only {units:,}"
        )
    return (
        f"within reach: needs {min_units(risk=risk):,} {what} {unit}s with no error; "
        f"all {units:,} would allow {allowed:,}"
    )


def outlooks(policy: Policy, *, units: int, critical_units: int, unit: Unit) -> dict[str, str]:
    """The outlook for every bound that calibration will test."""
    lines = {
        f"risk {percent(risk)}": outlook(risk=risk, units=units, unit=unit)
        for risk in risks_to_certify(policy)
    }
    if policy.critical_risk is not None:
        lines[f"critical risk {percent(policy.critical_risk)}"] = outlook(
            risk=policy.critical_risk, units=critical_units, unit=unit, what="critical"
        )
    return lines
