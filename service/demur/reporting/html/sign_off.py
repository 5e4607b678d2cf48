"""The words and tables on page one of the report."""

import re
import textwrap
from collections.abc import Callable, Iterator

import numpy as np

from demur.claims.binomial import p_value
from demur.evaluation.cases import Cases
from demur.evaluation.results import Figures, Findings, Served
from demur.evaluation.verdicts import chance_of_as_many, is_over
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Table
from demur.reporting.evaluation_tables import PAGE, rate_text, share_text
from demur.reporting.html.charts import short
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData
from demur.schema.arrays import Bools
from demur.schema.manifest import Manifest
from demur.text import percent

_LONGEST_USE = 330
_MOST_CRITICAL_ROWS = 4


def about(manifest: Manifest) -> list[str]:
    """The paragraphs that its maker wrote for the card, without Markdown's marks."""
    text = re.sub(r"^```.*|^#+ |\*\*|`", "", str(manifest.provenance.get("about", "")), flags=re.M)
    return [" ".join(each.split()) for each in re.split(r"\n\s*\n", text) if each.strip()]


def intended_use(manifest: Manifest) -> str:
    """The card's paragraph on its intended use, or else the first that is no heading."""
    text = str(manifest.provenance.get("about", ""))
    text = re.split(r"^[#* ]*intended uses?\b[*:. ]*", text, maxsplit=1, flags=re.I | re.M)[-1]
    first = re.split(r"\n\s*\n", re.sub(r"^#.*|\*\*|`", "", text, flags=re.M).strip())[0]
    return textwrap.shorten(first, _LONGEST_USE, placeholder=" … (in full on the last page)")


def counts(report: ReportData) -> Table:
    """A row for each bound that is claimed, from its limit to its worst subgroup."""
    found, site = report.findings, report.findings.prevalence
    at_site = site.parts if site else [None] * len(found.parts)
    parts = zip(found.parts, report.run.served, at_site, strict=True)
    header, rows = Table.of(row for each in parts for row in _counts(*each))
    used = [
        place
        for place, name in enumerate(header)
        if any(row[place] for row in rows) and not (report.is_calibration and name == "Evaluation")
    ]
    return Table([header[i] for i in used], [[row[i] for i in used] for row in rows])


def _counts(part: Served, cases: Cases, site: Served | None) -> Iterator[dict[str, str]]:
    def row(title: str, cell: Callable[[Figures], str], *others: str) -> dict[str, str]:
        title = f"Series: {title.lower()}" if part.kind == "series" else title
        (limit, calibrated, worst), groups = others, part.named_subgroups
        return {
            "": title,
            "Limit": limit,
            "Calibration": calibrated,
            "Evaluation": cell(part),
            "At your\nclass mix": cell(site) if site else "",
            "Worst subgroup": worst and f"{short(worst)}\n{cell(groups[worst])}",
        }

    def share(title: str, of: Callable[[Figures], float | None], usual: float) -> dict[str, str]:
        return row(title, lambda f: share_text(of(f)), "", share_text(usual), _least(part, of))

    def bound(name: str) -> dict[str, str]:
        claim = cases.claimed[name]
        limit, counted = percent(claim.level), f"{claim.failures:,}/{claim.units:,}"
        worst = _worst(part, name, claim.level)
        return row(
            BOUNDS[name].title, lambda f: rate_text(f.bounds[name], PAGE), limit, counted, worst
        )

    if cases.labels:
        usual = cases.claimed["errors"].units / cases.labels[None].units
        yield share("Answered", lambda each: each.answered, usual)
    if whole := cases.triage.get(None):
        usual = (whole.critical_calls["clear"] + whole.safe_calls["clear"]) / whole.units
        yield share("Called clear", lambda each: each.calls["clear"], usual)
    yield from map(bound, cases.claimed)


def _worst(part: Served, bound: str, limit: float) -> str:
    """The subgroup with the strongest evidence of a rate above the whole data's or the limit.

    The highest rate alone would name whichever has one image and one error.
    """
    rates = {n: e.bounds[bound] for n, e in part.named_subgroups.items() if e.bounds[bound].count}
    if not any(is_over(rate, limit) for rate in rates.values()):
        limit = part.bounds[bound].share or 0
    return min(rates, key=lambda name: chance_of_as_many(rates[name], limit), default="")


def _least(part: Served, share_of: Callable[[Figures], float | None]) -> str:
    """The subgroup with the strongest evidence of a share below the whole data's."""
    overall, groups = share_of(part), part.named_subgroups

    def chance(name: str) -> tuple[float, float]:
        share, units = share_of(groups[name]) or 0, groups[name].units
        return p_value(errors=round(share * units), units=units, risk=overall or 0), share

    return min(groups, key=chance, default="") if overall else ""


def class_mix(report: ReportData, most_rows: int | None = None) -> tuple[Table, list[str] | None]:
    """Each class's share of the images and of the answers, and a row for those that do not fit."""
    found, calibrated = report.findings, report.run.classifier.info.class_counts
    part, names = found.parts[0], class_names(report.run)
    classes = part.classes
    mixes = {"Calibration": [calibrated.get(c.name, 0) / sum(calibrated.values()) for c in classes]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / part.images for each in classes]
    if found.prevalence:
        mixes["Your mix"] = [found.prevalence.mix[each.name] for each in classes]
    answers = [each.false_labels.total for each in classes]
    mixes["Answers"] = [count / max(sum(answers), 1) for count in answers]

    def row(name: str, members: list[int]) -> list[str]:
        wrong = sum(classes[i].false_labels.count for i in members)
        given = sum(answers[i] for i in members)
        shares = (f"{sum(mix[i] for i in members):.1%}" for mix in mixes.values())
        return [name, *shares, f"{wrong:,}/{given:,}" if given else "-"]

    shown, others = list(range(len(classes))), None
    if most_rows and len(classes) > most_rows:
        shown.sort(key=lambda i: -max(mix[i] for mix in mixes.values()))
        shown, rest = shown[: most_rows - 1], shown[most_rows - 1 :]
        others = row(f"{len(rest):,} others, listed later", rest)
    return Table(["Class", *mixes, "Wrong"], [row(names[i], [i]) for i in shown]), others


def critical_cases(report: ReportData) -> Table:
    """What became of the truly critical cases. The classes with the most misses come first."""
    cases, classes = report.run.served[0], report.run.classes
    made = cases.outcomes
    missed = made.accepted & ~made.critical[made.guesses]
    fates = {
        cases.kind.capitalize(): made.within(None),
        "Right\nlabel": made.accepted & ~made.wrong,
        "Other\ncritical label": made.accepted & made.wrong & ~missed,
        "Safe label:\nmissed": missed,
        "No\nlabel": ~made.accepted,
    }

    def row(name: str, members: Bools) -> dict[str, str]:
        counts = {title: int(np.sum(marked & members)) for title, marked in fates.items()}
        calls = made.calls(members).items() if cases.triage else ()
        counts |= {f"Called\n{call}": count for call, count in calls}
        return {"Truly": name} | {title: f"{count:,}" for title, count in counts.items()}

    critical = {classes[index]: made.labels == index for index in np.flatnonzero(made.critical)}
    names = sorted(critical, key=lambda name: -np.sum(critical[name] & (missed | made.cleared)))
    rows = [row(name, critical[name]) for name in names[: _MOST_CRITICAL_ROWS - 1]]
    if len(names) > 1:
        rows.append(row(f"All {len(names):,} critical classes", made.truly_critical))
    return Table.of(rows)


def screening(found: Findings) -> str:
    """What a call of triage means, at the site's mix if it is known."""
    site = found.prevalence.triage if found.prevalence else None
    if (figures := site or found.triage) is None:
        return ""
    where = "At your class mix" if site else "Here"
    words = [f"{where}, {figures.prevalence:.1%} of images are critical."]
    if npv := figures.npv:
        words.append(
            f"Triage clears {figures.calls['clear']:.1%}, of which {1 - npv.value:.1%} are "
            f"critical (up to {1 - npv.low:.1%})."
        )
    if ppv := figures.ppv:
        words.append(
            f"It calls {figures.calls['urgent']:.1%} urgent, of which {ppv.value:.1%} are "
            f"critical (at least {ppv.low:.1%})."
        )
    return " ".join(words)


def workload(found: Findings) -> dict[str, list[str]]:
    """How many of 1,000 images get each action and each reason, here and at the site's mix."""
    mixes = [found.decisions, *([found.prevalence.decisions] if found.prevalence else [])]
    cells: dict[str, list[str]] = {}
    for name, share in (item for mix in mixes for item in (mix.actions | mix.reasons).items()):
        cells.setdefault(name, []).append("<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}")
    return cells
