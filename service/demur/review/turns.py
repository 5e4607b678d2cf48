"""Which drawn cases join the audit sample, in what order, and with which label.

Reviewers may never reach them all, and they label referrals first. The sample stays random because
the draw that joins next is chosen beforehand, by its time alone, and the rest leave by age alone.
"""

from collections.abc import Iterable
from time import time
from typing import Any

from sqlalchemy import Connection, Row, select, true

from demur.review.database import DAY, Totals
from demur.review.tables import cases, draws

_SECONDS_TO_MEND = 3600


def advance(connection: Connection, totals: Totals, *, is_offered: bool = False) -> None:
    """Let the next draw join if it is offered now, and then each one that has its label."""
    totals.next_draw = totals.next_draw or _choose_draw(connection, totals)
    while totals.next_draw:
        case = _case_of(connection, totals.next_draw)
        if not (is_offered or case.state == "labelled"):
            return
        if case.turn is None:
            totals.turns += 1
            joining = cases.update().where(cases.c.number == case.number)
            connection.execute(joining, {"turn": totals.turns})
        connection.execute(draws.update().where(draws.c.number == totals.next_draw), {"time": None})
        totals.next_draw, is_offered = _choose_draw(connection, totals), False


def leave(connection: Connection, totals: Totals, *, until: float) -> None:
    """The draws up to this time lose their turns, whatever has become of their cases."""
    connection.execute(draws.delete().where(draws.c.time <= until))
    if not connection.scalar(select(draws.c.number).where(draws.c.number == totals.next_draw)):
        totals.next_draw = None
        advance(connection, totals)


def counted_label(history: Iterable[Row[Any]]) -> str | None:
    """A slip that its reviewer mends soon is forgiven. No other change counts.

    Whoever looks again later may know what the model said, and looking again only where the two
    disagree would remove errors and never add one.
    """
    first, label = None, None
    for each in history:
        if first is None or label is None:
            first = each
        if each.reviewer == first.reviewer and each.time - first.time < _SECONDS_TO_MEND:
            label = each.label
    return label


def _choose_draw(connection: Connection, totals: Totals) -> int | None:
    """The oldest of the last day, so that a backlog does not leave the monitor in the past."""
    since = time() - DAY * min(1, (totals.keep_days or 2) / 2)
    waiting = select(draws.c.number).limit(1)
    recent = waiting.where(draws.c.time >= since).order_by(draws.c.time, draws.c.number)
    older = waiting.where(draws.c.time < since).order_by(draws.c.time.desc(), draws.c.number.desc())
    draw: int | None = connection.scalar(recent) or connection.scalar(older)
    return draw


def _case_of(connection: Connection, draw: int) -> Row[Any]:
    """Ids are keyed hashes, so a group's lowest is a random one of the images that have come."""
    first = connection.execute(select(cases).join(draws).where(draws.c.number == draw)).one()
    if first.group_hash is None:
        return first
    members = select(cases).where(
        cases.c.group_hash == first.group_hash,
        cases.c.model == first.model,
        cases.c.audit == true(),
        cases.c.number >= first.number,
        cases.c.state != "expired",
    )
    return connection.execute(members.order_by(cases.c.id).limit(1)).first() or first
