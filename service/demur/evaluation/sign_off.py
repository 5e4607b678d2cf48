"""The one decision that an evaluation ends in: sign, do not sign, or get more data."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from demur.evaluation.concerns import Objection, first_few
from demur.evaluation.results import Concern, Evaluation, SignOff, Weight
from demur.text import percent

_SENTENCES_OF_A_KIND = 4


def warnings(objections: Iterable[Objection]) -> list[Concern]:
    """The gravest first. Objections of one kind and weight are told together."""
    told = dict[tuple[str, Weight], list[Objection]]()
    for each in sorted(objections, key=lambda each: get_args(Weight).index(each.weight)):
        told.setdefault((each.kind, each.weight), []).append(each)
    return [
        Concern(kind=kind, weight=weight, message=_joined(alike))
        for (kind, weight), alike in told.items()
    ]


def _joined(objections: Sequence[Objection]) -> str:
    messages = [*dict.fromkeys(each.message for each in objections)]
    if (more := len(messages) - _SENTENCES_OF_A_KIND) > 0:
        messages[-more:] = [f"And {more:,} more like it."]
    return " ".join([*messages, objections[0].remedy]).strip()


def sign_off(found: Evaluation, objections: Sequence[Objection]) -> SignOff:
    unit: Literal["images", "groups", "series"] = "images"
    if found.unit == "group":
        unit = "series" if found.series else "groups"
    these, weights = f"{found.units:,} {unit}", {each.weight for each in objections}
    if "stop" in weights:
        message = "Do not put this model to use until the following is mended."
        return SignOff(
            action="do_not_sign", more=None, unit=unit, headline="Do not sign.", message=message
        )
    if "more" in weights:
        more, where = _more([each for each in objections if each.weight == "more"])
        headline = f"Do not sign yet. Get about {more:,} more {unit}{where}."
        message = f"These {these} are too few to tell. Add the new ones to them, and evaluate all."
        if found.calibration_images:
            headline = f"Do not sign yet. Evaluate about {more:,} new {unit}{where}."
            message = (
                f"The thresholds were certified on {found.calibration_images:,} of these "
                f"{found.images:,} images or on their groups, so they are no independent check. "
                "Run demur evaluate on a random sample that the model has never met."
            )
        if unit == "groups":
            message += " A group is what the data groups images by, such as a patient."
        return SignOff(action="get_more", more=more, unit=unit, headline=headline, message=message)
    scope = f"at {percent(found.risk)}" if found.risk else "of triage"
    message = f"By themselves, these {these} prove the claims {scope}."
    if any(each.kind == "uncertified" for each in objections):
        message = f"By themselves, these {these} prove the claims that were certified, and no more."
    if any(part.verdict == "consistent" for part in found.parts):
        message = (
            f"Calibration proved the claims, and these {these} agree with it: no claimed "
            "rate is over its limit, and they are enough to show one that was well over."
        )
    headline = "Sign, if you can accept the following." if weights else "Sign."
    return SignOff(action="sign", more=None, unit=unit, headline=headline, message=message)


def _more(objections: Iterable[Objection]) -> tuple[int, str]:
    """How many units to get, rounded up to two digits, and from which parts of the data."""
    needs = dict[str, int]()
    for name, count in (pair for each in objections for pair in each.more.items()):
        needs[name] = max(needs.get(name, 0), count)
    anywhere, named = needs.pop("", 0), sorted(needs, key=lambda name: -needs[name])
    more = max(anywhere, sum(needs.values()))
    step = 10 ** max(len(str(more)) - 2, 0)
    where = f", of {first_few(named)}" if named else ""
    if anywhere and named:
        where = f", with {first_few([f'{needs[name]:,} of {name}' for name in named])}"
    return math.ceil(more / step) * step, where
