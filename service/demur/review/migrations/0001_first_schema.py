"""The first schema."""

import secrets
from functools import partial

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_CASE = "demur_cases.number"
_required = partial(sa.Column, nullable=False)


def upgrade() -> None:
    counts = ("cases", "open_urgent", "open_referred", "open_audit", "image_bytes", "refused_bytes")
    totals = op.create_table(
        "demur_totals",
        sa.Column("secret", sa.Text, primary_key=True),
        *(_required(name, sa.BigInteger) for name in counts),
        _required("audit_passed_over", sa.Integer),
        _required("checked", sa.Double),
    )
    op.bulk_insert(totals, [dict.fromkeys(totals.c.keys(), 0) | {"secret": secrets.token_hex(32)}])
    op.create_table(
        "demur_models",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "version")),
        *(_required(name, sa.JSON) for name in ("classes", "critical", "window")),
    )
    texts = ("id", "request_id", "model", "version", "image_sha256", "state")
    op.create_table(
        "demur_cases",
        sa.Column("number", _NUMBER, primary_key=True, autoincrement=False),
        *(_required(name, sa.Text) for name in texts),
        *(sa.Column(name, sa.Text) for name in ("channels", "source", "label", "lease")),
        *(_required(name, sa.Double) for name in ("created", "leased_until")),
        sa.Column("frame", sa.Integer),
        _required("audit", sa.Boolean),
        _required("priority", sa.Integer),
        sa.Column("image_received", sa.Double),
        _required("image_bytes", sa.BigInteger),
    )
    op.create_index("demur_cases_by_id", "demur_cases", ["id"], unique=True)
    op.create_index("demur_cases_by_state", "demur_cases", ["state", "number"])
    op.create_index("demur_cases_by_priority", "demur_cases", ["state", "priority", "number"])
    op.create_index("demur_cases_by_audit", "demur_cases", ["state", "audit", "number"])
    op.create_index("demur_cases_by_image_age", "demur_cases", ["image_received"])
    op.create_table(
        "demur_images",
        sa.Column("case_number", _NUMBER, sa.ForeignKey(_CASE), primary_key=True),
        _required("data", sa.LargeBinary),
    )
    op.create_table(
        "demur_answers",
        sa.Column("number", _NUMBER, primary_key=True),
        _required("case_number", _NUMBER, sa.ForeignKey(_CASE)),
        *(_required(name, sa.Text) for name in ("model", "version")),
        *(_required(name, sa.Double) for name in ("risk", "time")),
        sa.Column("critical_risk", sa.Double),
        _required("audit", sa.Boolean),
        sa.Column("accepted_as", sa.Text),
        _required("answer", sa.Text),
        sa.UniqueConstraint("case_number", "version", "risk", "audit", name="demur_answers_once"),
    )
    by_version = ["model", "version", "audit", "number"]
    op.create_index("demur_answers_by_version", "demur_answers", by_version)
    op.create_table(
        "demur_labels",
        sa.Column("number", _NUMBER, primary_key=True),
        _required("case_number", _NUMBER, sa.ForeignKey(_CASE)),
        sa.Column("label", sa.Text),
        _required("reviewer", sa.Text),
        _required("time", sa.Double),
    )
    op.create_index("demur_labels_by_case", "demur_labels", ["case_number"])
