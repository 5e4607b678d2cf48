"""The audit sample joins by turns, cases have groups, and the store keeps its own limits."""

import json
from functools import partial
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_required = partial(sa.Column, nullable=False)
_URGENT, _REFERRED, _AUDIT = range(3)
_DEFAULT_DAYS, _DEFAULT_BYTES = 30, 10 << 30


def upgrade() -> None:
    _change_tables()
    # The first schema's server escaped the joiners in a name.
    for joiner in "\u200c\u200d":
        mend = "UPDATE demur_labels SET reviewer = replace(reviewer, :escape, :joiner)"
        _run(mend, {"escape": ascii(joiner)[1:-1], "joiner": joiner})
    _raise_triage_cases()
    _count_labels()
    _replace_totals(turns=_give_turns())


def _run(statement: str, values: Any = None) -> list[Any]:
    if values == []:
        return []
    result = op.get_bind().execute(sa.text(statement), values)
    return [*result] if result.returns_rows else []


def _change_tables() -> None:
    op.add_column("demur_models", sa.Column("strata", sa.Text))
    for name, kind in (("group_hash", sa.Text), ("turn", sa.BigInteger), ("audit_label", sa.Text)):
        op.add_column("demur_cases", sa.Column(name, kind))
    op.drop_index("demur_cases_by_audit")
    op.drop_index("demur_cases_by_image_age")
    op.create_index("demur_cases_by_image_age", "demur_cases", ["state", "image_received"])
    op.create_index("demur_cases_by_file", "demur_cases", ["image_sha256"])
    sparse = {"group": ["group_hash"], "turn": ["state", "turn"], "lease": ["state", "lease"]}
    for name, columns in sparse.items():
        where = sa.text(f"{columns[-1]} IS NOT NULL")
        op.create_index(
            f"demur_cases_by_{name}",
            "demur_cases",
            columns,
            sqlite_where=where,
            postgresql_where=where,
        )
    op.create_index("demur_labels_by_reviewer", "demur_labels", ["reviewer", "number"])
    op.create_table(
        "demur_draws",
        sa.Column("number", _NUMBER, primary_key=True),
        _required("unit", sa.Text),
        _required("case_number", _NUMBER, sa.ForeignKey("demur_cases.number")),
        sa.Column("time", sa.Double),
    )
    op.create_index("demur_draws_by_unit", "demur_draws", ["unit"], unique=True)
    op.create_index("demur_draws_by_time", "demur_draws", ["time", "number"])


def _raise_triage_cases() -> None:
    """An audit case whose triage wanted a person had the lowest priority, and would expire."""
    found = _run(
        "SELECT c.number, answer FROM demur_cases c JOIN demur_answers ON case_number = c.number "
        f"WHERE state = 'open' AND priority = {_AUDIT}"
    )
    priorities = {"urgent": _URGENT, "unsure": _REFERRED}
    calls = ((number, (json.loads(text).get("triage") or {}).get("call")) for number, text in found)
    _run(
        "UPDATE demur_cases SET priority = :to WHERE number = :number AND priority > :to",
        [{"number": n, "to": priorities[call]} for n, call in calls if call in priorities],
    )


def _count_labels() -> None:
    """Only a slip that its reviewer mended within the hour changes what counts for the audit."""
    found = _run("SELECT case_number, label, reviewer, time FROM demur_labels ORDER BY 1, number")
    counted = []
    for number, history in groupby(found, lambda each: each.case_number):
        first, label = None, None
        for each in history:
            if first is None or label is None:
                first = each
            if each.reviewer == first.reviewer and each.time - first.time < 3600:
                label = each.label
        counted.append({"number": number, "label": label})
    _run("UPDATE demur_cases SET audit_label = :label WHERE number = :number", counted)


def _give_turns() -> int:
    """Audit cases came oldest first, so turns had reached the last accepted one with a label."""
    found = _run(
        "SELECT number, id, state, priority, created FROM demur_cases WHERE audit ORDER BY number"
    )
    reached = (n for n, c in enumerate(found, 1) if (c.state, c.priority) == ("labelled", _AUDIT))
    turns = max(reached, default=0)
    while turns < len(found) and found[turns].state == "labelled":
        turns += 1
    _run(
        "UPDATE demur_cases SET turn = :turn WHERE number = :number",
        [{"turn": turn, "number": case.number} for turn, case in enumerate(found[:turns], 1)],
    )
    _run(
        "INSERT INTO demur_draws (unit, case_number, time) VALUES (:unit, :number, :time)",
        [
            {"unit": c.id, "number": c.number, "time": c.created if place >= turns else None}
            for place, c in enumerate(found)
            if place < turns or c.state != "expired"
        ],
    )
    return turns


def _replace_totals(*, turns: int) -> None:
    """The limits were not stored, so neither is set lower than the store shows it to have been."""
    (old,) = _run("SELECT * FROM demur_totals")
    ((oldest,),) = _run("SELECT min(image_received) FROM demur_cases")
    was_kept_longer = oldest is not None and old.checked - oldest > _DEFAULT_DAYS * 86_400 + 3600
    waiting = dict(
        _run("SELECT priority, count(*) FROM demur_cases WHERE state = 'open' GROUP BY 1")
    )
    ((first_draw,),) = _run("SELECT min(number) FROM demur_draws WHERE time IS NOT NULL")
    op.drop_table("demur_totals")
    counts = {
        "cases": old.cases,
        "open_urgent": waiting.get(_URGENT, 0),
        "open_referred": waiting.get(_REFERRED, 0),
        "open_audit": waiting.get(_AUDIT, 0),
        "image_bytes": old.image_bytes,
        "turns": turns,
        "max_bytes": 2 * old.image_bytes if old.image_bytes > _DEFAULT_BYTES else _DEFAULT_BYTES,
    }
    totals = op.create_table(
        "demur_totals",
        sa.Column("secret", sa.Text, primary_key=True),
        *(_required(name, sa.BigInteger) for name in counts),
        _required("audit_passed_over", sa.Integer),
        sa.Column("next_draw", sa.BigInteger),
        sa.Column("keep_days", sa.Double),
        _required("checked", sa.Double),
    )
    kept = {name: getattr(old, name) for name in ("secret", "audit_passed_over", "checked")}
    new = {"next_draw": first_draw, "keep_days": None if was_kept_longer else _DEFAULT_DAYS}
    op.bulk_insert(totals, [counts | kept | new])
