"""The rules that a model can have, and a table of what they decide under their claims."""

from dataclasses import replace
from functools import partial

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.policy import strata
from demur.policy.bounds import levels
from demur.policy.gates import calibration_places_gates, placed_on_calibration
from demur.policy.labels import Labels
from demur.policy.rule import Rule
from demur.policy.scored import ScoreTable
from demur.policy.triage import Triage
from demur.policy.two_cuts import TwoCuts, candidate_cuts, pays
from demur.policy.units import Setting, Units
from demur.schema.answer import Call, Unit
from demur.schema.manifest import Calibration, Certified, Gates, Policy, RuleName

RULES: dict[RuleName, type[Rule]] = {each.name: each for each in (Labels, Triage)}


def rules_asked(policy: Policy, units: Units, tune: Units | None = None) -> list[Rule]:
    return [kind(policy, units, tune) for name, kind in RULES.items() if levels(policy, name)]


def image_rules(
    setting: Setting,
    table: ScoreTable,
    tune: ScoreTable,
    unit: Unit,
    test: BinomialTest,
    *,
    new_gates: bool,
) -> tuple[Gates, list[Rule]]:
    """Settle the gates on the calibration units in `table`, and give the rules to certify."""
    policy, gates = setting.policy, setting.gates
    if calibration_places_gates(policy, new_gates=new_gates):
        known = table.labels < len(setting.classes)
        gates, passing = placed_on_calibration(gates, table.evidence, known)
        table = replace(table, weights=table.weights * passing)

    def under_gate(split: ScoreTable, cut: float | None) -> Units:
        moved = gates.model_copy(update={"critical": cut})
        return Units.of_images(split, replace(setting, gates=moved), unit)

    units, tune_units = partial(under_gate, table), partial(under_gate, tune)
    labels, *others = rules_asked(policy, units(gates.critical), tune_units(gates.critical))
    assert isinstance(labels, Labels)
    deferral, safe = tune.evidence.deferral, ~setting.critical[tune.evidence.guess]
    # Where tune needs no critical gate, the misses hold nothing back.
    may_gain = gates.critical is not None and safe.any() and not policy.series
    if deferral is not None and may_gain and pays(labels, test):
        labels = TwoCuts.searched(policy, units, tune_units, candidate_cuts(deferral[safe]), test)
        gates = gates.model_copy(update={"critical": labels.gate})
    return gates, [labels, *others]


def outcomes_under(policy: Policy, units: Units, *certified: Certified) -> Outcomes:
    """A rule with no claim among `certified` decides nothing."""
    outcomes = replace(units.undecided, guesses=units.guesses[:, -1])
    for claims in filter(None, certified):
        rule = RULES[claims[None].rule](policy, units)
        outcomes = rule.decide(strata.cuts_under(claims, outcomes.strata), outcomes)
    return outcomes


def is_certified(policy: Policy, calibration: Calibration) -> bool:
    """Whether labels are, at the risk asked for; or triage, for groups that have no one label."""
    if calibration.labels_differ:
        return any(each.bounds for each in calibration.in_force("triage", series=True).values())
    return bool(calibration.in_force("label", policy.risk, series=bool(policy.series)))


def calls_never_made(policy: Policy, calibration: Calibration) -> list[Call]:
    """The calls that triage was asked for and is not certified to make, at any site.

    A cut that cleared no calibration unit meets its bound, but is worth no more than none.
    """
    if not levels(policy, "triage"):
        return []
    whole = calibration.in_force("triage", series=bool(policy.series)).get(None)
    made: dict[Call, object] = {
        "clear": whole and whole.safe_calls.get("clear"),
        "urgent": whole and "false_alarms" in whole.bounds,
    }
    return [call for call, is_made in made.items() if not is_made]


def has_passed(policy: Policy, calibration: Calibration) -> bool:
    """Whether a job got what it asked for: labels, and with critical classes triage too."""
    return is_certified(policy, calibration) and not calls_never_made(policy, calibration)
