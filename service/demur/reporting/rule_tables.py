"""A graph's claims in words and tables. Nothing here is escaped."""

from collections.abc import Iterable, Iterator

from demur.policy.bounds import BOUNDS
from demur.policy.rules import is_certified
from demur.reporting.bundle_tables import Section, Table
from demur.schema.answer import Call
from demur.schema.certificates import CONFIDENCE, Certificate
from demur.schema.manifest import BY_LABEL, Calibration, Certified, Claim, Policy, RuleName
from demur.text import percent, some_of


def claim(claims: Certified, policy: Policy) -> str:
    """What a set of claims promises. Empty if it promises nothing."""
    if not claims or not (whole := claims[None]).bounds:
        return ""
    units = "series" if whole.series else f"{whole.unit}s"
    clauses = (BOUNDS[name].claim(each.level, policy, units) for name, each in whole.bounds.items())
    given = " over the draw of the calibration set" * (whole.rule == "label")
    words = f"With {percent(CONFIDENCE)} confidence{given}: {'. Also, '.join(clauses)}."
    if whole.series:
        words += f" A series has up to {policy.series} frames."
    elif whole.unit == "group":
        words += " A group counts once, by one of its images drawn at random."
    if not (strata := [name for name, each in claims.items() if name and each.cuts]):
        return words
    kind = "predicted class" if policy.strata == BY_LABEL else f"source ({policy.strata})"
    scope = f"within each certified {kind}: {', '.join(strata)}"
    if whole.rule == "triage":
        return f"{words} This holds {scope}. Anywhere else, the call is unsure."
    return f"{words} The bound on errors holds {scope}. Any other image is referred."


def all_claims(
    policy: Policy, calibration: Calibration, risk: float | None = None
) -> dict[str, str]:
    """What is claimed of each decision at `risk` or the model's own, by the decision's name."""

    def said(rule: RuleName, *, series: bool) -> str:
        return claim(calibration.in_force(rule, risk or policy.risk, series=series), policy)

    unless = " unless the request names a certified risk" * bool(calibration.certified("label"))
    no_labels = f"The risk asked for, {percent(policy.risk)}, is not certified, so every image is "
    no_triage = "Triage is not certified, so every image is called unsure."
    found = {
        "Series": said("label", series=True),
        "Triage of series": said("triage", series=True),
        "Single images" if policy.series else "Claim": said("label", series=False)
        or f"{no_labels}referred as uncertified{unless}.",
        "Triage": said("triage", series=False) or no_triage * bool(policy.false_alarm_risk),
        "Order": f"The grades, lowest first: {', '.join(policy.grades)}." * bool(policy.grades),
    }
    return {name: words for name, words in found.items() if words}


def shortfalls(
    calibration: Calibration, *, series: bool = False, risk: float | None = None
) -> list[str]:
    """Explain each risk at which labels were tested and failed, or only `risk` if it is given."""
    passed = {each[None].risk for each in calibration.certified("label", series=series)}
    failed = (
        f"{percent(each.risk)} is not certified{' for series' * series}"
        + (" in any stratum." if each.stratum else f". {each.reason}")
        for each in calibration.shortfalls
        if each.risk
        and each.series == series
        and each.risk not in passed
        and risk in (None, each.risk)
    )
    return list(dict.fromkeys(failed))


def certificate_table(certificates: Iterable[Certificate]) -> Table:
    def row(each: Certificate) -> dict[str, str]:
        cut, units = ("Margin", "series") if each.mean_frames else ("Threshold", f"{each.unit}s")
        cells = {
            "Risk": percent(each.risk),
            cut: "by stratum" if each.strata else f"{each.threshold:.6g}",
            f"Accepted {units}": f"{each.accepted:,} of {each.units:,}",
            "Answered": f"{each.accept_rate:.1%}",
            **({"Mean frames": f"{each.mean_frames:.1f}"} if each.mean_frames else {}),
            "Errors": f"{each.errors:,}",
        }
        others = [*each.bounds.items()][1:]
        return cells | {BOUNDS[n].title: f"{c.failures:,} of {c.units:,}" for n, c in others}

    return Table.of(map(row, certificates))


def labels_section(title: str, calibration: Calibration, *, series: bool = False) -> Section:
    certificates = map(Certificate.of, calibration.certified("label", series=series))
    why = shortfalls(calibration, series=series)
    return Section(title, certificate_table(certificates), "\n\n".join(why))


def sections(policy: Policy, calibration: Calibration) -> Iterator[Section]:
    """All but the labels of single images at each risk."""
    for series in (False, True)[: 1 + bool(policy.series)]:
        if series:
            yield labels_section(
                f"Series of up to {policy.series} frames", calibration, series=True
            )
        if policy.strata:
            yield _strata(policy, calibration, series)
        if triage := calibration.in_force("triage", series=series):
            notes = [claim(triage, policy), *_reasons(calibration, "triage", series)]
            notes += [" ".join(_calls_made(each)) for each in triage.values()]
            title = "Triage" + " of series" * series
            yield Section(title, _calls(triage), "\n\n".join(filter(None, notes)))


def warnings(policy: Policy, calibration: Calibration) -> Iterator[str]:
    """What was asked for and is not certified, though the job as a whole may have passed."""
    for series, what in ((False, ""), (True, " of series")):
        if why := _reasons(calibration, "triage", series):
            is_repeat = not series and _reasons(calibration, "triage", True)
            fully = "fully " * bool(calibration.in_force("triage", series=series)[None].bounds)
            if is_repeat:
                yield f"Triage of single images is not {fully}certified. The model card says why."
            else:
                yield f"Triage{what} is not {fully}certified. {' '.join(why)}"
        served = calibration.in_force("label", policy.risk, series=series)
        if served and (failed := [name for name in policy.stratum_names if name not in served]):
            yield f"These strata get no labels{what}, and are always referred: {some_of(failed)}."
    if is_certified(policy, calibration) and not calibration.in_force("label", policy.risk):
        scope = "certified for series only" if served else "not certified for labels"
        yield f"{percent(policy.risk)} is {scope}. A single image is referred."


def _reasons(
    calibration: Calibration, rule: RuleName, series: bool, risk: float | None = None
) -> list[str]:
    return [
        f"{each.stratum}: {each.reason}" if each.stratum else each.reason
        for each in calibration.shortfalls
        if (each.rule, each.series, each.risk) == (rule, series, risk)
    ]


def _strata(policy: Policy, calibration: Calibration, series: bool) -> Section:
    served = calibration.in_force("label", policy.risk, series=series)
    risk, rows = (served and served[None].risk) or policy.risk, []
    for name in policy.stratum_names:
        cells = ["referred", "-", "-"]
        if own := served.get(name):
            errors, cut = own.bounds["errors"], own.cuts["accept_from"]
            cells = [f"{cut:.6g}", f"{errors.units:,} of {own.units:,}", f"{errors.failures:,}"]
        rows.append([name, *cells])
    header = [
        "Stratum",
        "Margin" if series else "Threshold",
        f"Accepted {calibration.unit}s",
        "Errors",
    ]
    note = "The strata share the chance of error, so that all their bounds hold together."
    return Section(
        f"{'Series' if series else 'Strata'} by {policy.strata}, at a risk of {percent(risk)}",
        Table(header, rows),
        "\n\n".join([note, *_reasons(calibration, "label", series, risk)]),
    )


def _calls(triage: Certified) -> Table:
    return Table.of(
        ({"Stratum": name or "(all)"} if len(triage) > 1 else {})
        | {"Truly": truth, f"Calibration {each.unit}s": f"{sum(calls.values()):,}"}
        | {call.capitalize(): f"{count:,}" for call, count in calls.items()}
        for name, each in triage.items()
        for truth, calls in (("Critical", each.critical_calls), ("Not critical", each.safe_calls))
    )


def _calls_made(claim: Claim) -> Iterator[str]:
    """The scores at which each call is made, and how often it is made where it should be."""
    # Where the cuts overlap, a unit between them meets both, and is unsure.
    low, high = min(claim.cuts.values(), default=0), max(claim.cuts.values(), default=0)
    sides: dict[str, tuple[Call, str, str, dict[Call, int]]] = {
        "clear_below": ("clear", f"below {low:.3g}", "non-critical", claim.safe_calls),
        "urgent_above": ("urgent", f"above {high:.3g}", "critical", claim.critical_calls),
    }
    for call, side, truth, calls in map(sides.__getitem__, claim.cuts):
        if units := sum(calls.values()):
            score = f"In {claim.stratum}, a score" if claim.stratum else "A score"
            share = calls[call] / units
            yield f"{score} {side} is {call}, as {share:.1%} of the {truth} {claim.unit}s were."
