"""What a calibration set can certify at best, and why a test failed, in words."""

from demur.policy.binomial import max_errors, min_units
from demur.policy.certificate import STANDARD_RISKS, OutcomeCounts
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


def shortfall(
    calibration: OutcomeCounts, *, step: int, risk: float, policy: Policy, unit: Unit
) -> str:
    """Say why the test of `risk` failed at candidate `step`, and what would pass."""
    units, critical_units = round(calibration.units), round(calibration.critical_units)
    critical_risk, causes = policy.critical_risk, []
    if units < min_units(risk=risk):
        causes.append(f"Too few {unit}s: there are {units:,}, and {_needs(risk, unit)}.")
    if critical_risk and critical_units < (least := min_units(risk=critical_risk)):
        causes.append(
            f"Too few critical {unit}s: there are {critical_units:,}, and a critical risk of "
            f"{percent(critical_risk)} needs {least:,} with no miss."
        )
    if causes:  # No threshold could pass, so what happened at this one would only mislead.
        return " ".join(causes)

    accepted, errors = round(calibration.accepted[step]), round(calibration.errors[step])
    if (allowed := max_errors(units=accepted, risk=risk)) < 0:
        causes.append(
            f"Too few {unit}s were accepted: {accepted:,} of {units:,}, and {_needs(risk, unit)}."
        )
    elif errors > allowed:
        remedy = f"That many errors need {min_units(risk=risk, errors=errors):,} accepted {unit}s."
        if errors > risk * accepted:
            remedy = "At that rate more data would not help; it takes a better model."
        causes.append(
            f"Too many errors: {errors:,} among {accepted:,} accepted {unit}s "
            f"({errors / accepted:.2%}), where {allowed:,} would pass. {remedy}"
        )
    misses = round(calibration.critical_misses[step])
    if critical_risk and misses > (allowed := max_errors(units=critical_units, risk=critical_risk)):
        causes.append(
            f"Too many critical misses: {misses:,} of {critical_units:,} critical {unit}s were "
            f"accepted under a safe label, where {percent(critical_risk)} allows {allowed:,}."
        )
    return " ".join(causes)


def _needs(risk: float, unit: Unit) -> str:
    none, one, two = (min_units(risk=risk, errors=errors) for errors in range(3))
    return (
        f"{percent(risk)} needs {none:,} accepted {unit}s with no error, {one:,} with one, "
        f"{two:,} with two"
    )
