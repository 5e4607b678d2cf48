"""The last lines of a job that certifies: the result, each failure once, and the next step."""

from collections import Counter

from demur.policy.rules import calls_never_made, is_certified
from demur.reporting import rule_tables
from demur.reporting.bundle_tables import Section, Table
from demur.schema.certificates import Certificate
from demur.schema.manifest import Calibration, Policy, RuleName
from demur.text import percent, some_of

_REASONS_SHOWN = 3
_KINDS: dict[RuleName, str] = {"label": "Labels", "triage": "Triage"}


def job_result(policy: Policy, calibration: Calibration, out: str, advice: str) -> Section:
    """`calibration` is that of the graph that a CPU serves, and `out` names the bundle."""
    series = bool(policy.series)
    but = ", but triage falls short" * bool(calls_never_made(policy, calibration))
    if served := calibration.in_force("label", policy.risk, series=series):
        certificate = Certificate.of(served)
        result = f"{'Labels are certified' if but else 'Certified'} at {percent(certificate.risk)}"
        title = f"{result}{but}: {out} answers {_share(certificate)}."
    elif is_certified(policy, calibration):
        result = "Triage falls short" if but else "Certified for triage alone"
        title = f"{result}: {out} gives a series no label."
    else:
        what = "gives a series no label" if series else "refers every image"
        title = f"Not certified at {percent(policy.risk)}: {out} {what}."
    claims = [
        f"{_KINDS[rule]}{' of series' * of_series}. {words}"
        for of_series in (True, False)
        for rule in _KINDS
        if (
            words := rule_tables.claim(
                calibration.in_force(rule, policy.risk, series=of_series), policy
            )
        )
    ]
    lines = [*_calls(policy, calibration), *failures(policy, calibration), *claims]
    lines += [*_looser(policy, calibration), f"Next: {advice}"]
    return Section(title, Table([], []), "\n\n".join(lines))


def failures(policy: Policy, calibration: Calibration) -> list[str]:
    """What was asked for and is not certified, with why."""
    asked, risk = ("label", bool(policy.series), policy.risk), percent(policy.risk)
    why = [e for e in calibration.shortfalls if (e.rule, e.series, e.risk) == asked]
    why = [] if is_certified(policy, calibration) else why
    found = [
        f"{risk} is not certified{f' in {each.stratum}' * bool(each.stratum)}. {each.reason}"
        for each in why[:_REASONS_SHOWN]
    ]
    if rest := [each.stratum or "" for each in why[_REASONS_SHOWN:]]:
        found.append(f"Nor is it in {some_of(rest)}. The model card says why.")
    return [*found, *rule_tables.warnings(policy, calibration)]


def _calls(policy: Policy, calibration: Calibration) -> list[str]:
    """What triage is worth. One that clears nobody meets its bounds as well as a good one."""
    whole = calibration.in_force("triage", series=bool(policy.series)).get(None)
    if not whole or not whole.bounds:
        return []
    calls = Counter(whole.critical_calls) + Counter(whole.safe_calls)
    clear, urgent, unsure = (calls[each] / whole.units for each in ("clear", "urgent", "unsure"))
    units = "series" if whole.series else f"{whole.unit}s"
    stands = "" if is_certified(policy, calibration) else " is certified apart, and"
    return [
        f"Its triage{stands} calls {clear:.0%} of the {whole.units:,} calibration {units} clear, "
        f"{urgent:.0%} urgent and {unsure:.0%} unsure."
    ]


def _share(certificate: Certificate) -> str:
    units = "series" if certificate.mean_frames else f"{certificate.unit}s"
    return f"{certificate.accept_rate:.0%} of the {certificate.units:,} calibration {units}"


def _looser(policy: Policy, calibration: Calibration) -> list[str]:
    certified = calibration.certified("label", series=bool(policy.series))
    if not certified or is_certified(policy, calibration):
        return []
    lowest = Certificate.of(certified[0])
    return [
        f"{percent(lowest.risk)} is certified, and answers {_share(lowest)}. Ask for it with "
        f"--risk {lowest.risk:g}, or ?risk={lowest.risk:g} in a request."
    ]
