"""A graph's triage, strata and series in words and tables. Nothing here is escaped."""

from collections.abc import Iterator

from demur.bundle.contents import Bundle
from demur.certify.calibration import Tests
from demur.policy.bounds import BOUNDS, levels
from demur.policy.certificate import certificate_at
from demur.policy.strata import stratum_delta
from demur.policy.triage import SIDE_DELTA
from demur.reporting.bundle_tables import Section, Table
from demur.schema.manifest import Calibration, Policy, Precision, TriageRule
from demur.text import percent, some_of


def sections(bundle: Bundle, precision: Precision) -> list[Section]:
    policy, calibration = bundle.manifest.policy, bundle.manifest.graphs[precision].calibration
    found = [triage_section(calibration.triage, policy)] if calibration.triage else []
    if policy.strata or policy.series:
        describe = _strata if policy.strata else _series
        found.append(describe(Tests.of(bundle, precision), calibration))
    return found


def warnings(policy: Policy, calibration: Calibration) -> Iterator[str]:
    """What was asked for and is not certified, though the job as a whole may have passed."""
    if (rule := calibration.triage) and (why := triage_shortfalls(rule, policy)):
        yield f"Triage is not {'fully ' * bool(rule.bounds)}certified. {' '.join(why)}"
    served = certificate_at(calibration.certificates, policy.risk)
    if served and served.strata:
        if failed := [name for name in policy.stratum_names if name not in served.strata]:
            yield f"These strata are not certified, and are always referred: {some_of(failed)}."
    elif not served and certificate_at(calibration.series_certificates, policy.risk):
        yield f"{percent(policy.risk)} is certified for series only. A single image is referred."


def triage_claim(rule: TriageRule, policy: Policy) -> str:
    claims = [BOUNDS[name].claim(each.level, policy) for name, each in rule.bounds.items()]
    if not claims:
        return "Triage is not certified, so every image is called unsure."
    return f"With {percent(rule.confidence_level)} confidence: {'. Also, '.join(claims)}."


def series_claim(policy: Policy, calibration: Calibration) -> str:
    """Empty if series are not certified at the model's risk."""
    if not (served := certificate_at(calibration.series_certificates, policy.risk)):
        return ""
    claims = (BOUNDS[name].claim(each.level, policy) for name, each in served.bounds.items())
    return (
        f"With {percent(served.confidence_level)} confidence, and a whole series in the place "
        f"of each image: {'. Also, '.join(claims)}. It holds for the frame rate and tracker "
        "of the calibration data, if a referred series is never started again."
    )


def triage_shortfalls(rule: TriageRule, policy: Policy) -> list[str]:
    """Why a side is never called."""
    units = {"triage_misses": rule.critical_calls, "false_alarms": rule.safe_calls}
    return [
        BOUNDS[name].too_few(sum(units[name].values()), level, rule.unit, delta=SIDE_DELTA)
        + f" {BOUNDS[name].remedy}"
        for name, level in levels(policy, "triage").items()
        if name not in rule.bounds
    ]


def triage_section(rule: TriageRule, policy: Policy) -> Section:
    truths = {"Critical": rule.critical_calls, "Not critical": rule.safe_calls}
    table = Table.of(
        {"Truly": truth, f"Calibration {rule.unit}s": f"{sum(calls.values()):,}"}
        | {call.capitalize(): f"{count:,}" for call, count in calls.items()}
        for truth, calls in truths.items()
    )
    notes = triage_claim(rule, policy), *triage_shortfalls(rule, policy), *_calls_made(rule)
    return Section("Triage", table, " ".join(notes))


def _calls_made(rule: TriageRule) -> Iterator[str]:
    """The scores at which each call is made, and how often it is made where it should be."""
    # Where the thresholds overlap, an image between them meets both, and is unsure.
    cuts = [each for each in (rule.clear_below, rule.urgent_above) if each is not None]
    for call, cut, side, pick, truth, calls in (
        ("clear", rule.clear_below, "below", min, "non-critical", rule.safe_calls),
        ("urgent", rule.urgent_above, "above", max, "critical", rule.critical_calls),
    ):
        if cut is not None and (units := sum(calls.values())):
            share = calls["clear" if call == "clear" else "urgent"] / units
            yield (
                f"A score {side} {pick(cuts):.3g} is {call}, as {share:.1%} of the {truth} "
                f"{rule.unit}s were."
            )


def _strata(tests: Tests, calibration: Calibration) -> Section:
    policy, unit = tests.policy, calibration.unit
    served = certificate_at(calibration.certificates, policy.risk)
    asked = policy.model_copy(update={"risk": served.risk}) if served else policy
    rows, why = [], []
    for name, test in tests.of_strata(asked).items():
        if own := served and served.strata and served.strata.get(name):
            counts = f"{own.accepted:,} of {own.units:,}", f"{own.errors:,}"
            rows.append([name, f"{own.threshold:.6g}", *counts])
        else:
            rows.append([name, "referred", f"0 of {round(test.counts.units):,}", "-"])
            why.append(f"{name}: {test.shortfall()}")
    note = (
        f"Each stratum is tested at a level of {stratum_delta(policy):.3g}, so that all the bounds "
        "hold together."
    )
    table = Table(["Stratum", "Threshold", f"Accepted {unit}s", "Errors"], rows)
    return Section(
        f"Strata by {policy.strata}, at a risk of {percent(asked.risk)}",
        table,
        "\n\n".join([note, *why]),
    )


def _series(tests: Tests, calibration: Calibration) -> Section:
    policy, certificates = tests.policy, calibration.series_certificates
    table = Table.of(
        {
            "Risk": percent(each.risk),
            "Margin": f"{each.threshold:g}",
            "Accepted series": f"{each.accepted:,} of {each.units:,}",
            "Mean frames": f"{each.mean_frames:.1f}",
            "Errors": f"{each.errors:,}",
        }
        | {BOUNDS[n].title: f"{c.failures:,} of {c.units:,}" for n, c in [*each.bounds.items()][1:]}
        for each in certificates
    )
    note = series_claim(policy, calibration) or (
        f"{percent(policy.risk)} is not certified for series. {tests.of_series(policy).shortfall()}"
    )
    return Section(f"Series of up to {policy.series} frames", table, note)
