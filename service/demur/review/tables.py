"""The store's tables. A change here needs a migration. Times are seconds since 1970."""

from functools import partial

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0002"
"""The newest of `migrations/`."""
VERSION_TABLE = "demur_schema"
METADATA = MetaData()
# SQLite numbers rows by itself only under the name INTEGER, which has 64 bits there.
_NUMBER = BigInteger().with_variant(Integer, "sqlite")
_required = partial(Column, nullable=False)


def _sparse_index(name: str, *columns: str) -> Index:
    """Of the rows that have a value in the last column."""
    where = text(f"{columns[-1]} IS NOT NULL")
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


# One row. Every write locks it first, so writes have one order, and these counts are exact.
totals = Table(
    "demur_totals",
    METADATA,
    Column("secret", Text, primary_key=True),
    _required("cases", BigInteger),
    _required("open_urgent", BigInteger),
    _required("open_referred", BigInteger),
    _required("open_audit", BigInteger),
    _required("image_bytes", BigInteger),
    _required("audit_passed_over", Integer),
    _required("turns", BigInteger),
    Column("next_draw", BigInteger),
    Column("keep_days", Double),
    _required("max_bytes", BigInteger),
    _required("checked", Double),
)

models = Table(
    "demur_models",
    METADATA,
    Column("model", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    _required("classes", JSON),
    _required("critical", JSON),
    _required("window", JSON),
    Column("strata", Text),
)

# One picture that one model asks about. `version` and `request_id` are of its first answer.
# `image_received` is null, and `image_bytes` 0, once it has let go of its file. `turn` is its place
# in the audit sample, and `audit_label` the label that counts there.
cases = Table(
    "demur_cases",
    METADATA,
    Column("number", _NUMBER, primary_key=True, autoincrement=False),
    _required("id", Text),
    _required("request_id", Text),
    _required("model", Text),
    _required("version", Text),
    _required("image_sha256", Text),
    Column("frame", Integer),
    Column("channels", Text),
    Column("source", Text),
    _required("created", Double),
    _required("audit", Boolean),
    _required("priority", Integer),
    _required("state", Text),
    Column("label", Text),
    Column("lease", Text),
    _required("leased_until", Double),
    Column("image_received", Double),
    _required("image_bytes", BigInteger),
    Column("group_hash", Text),
    Column("turn", BigInteger),
    Column("audit_label", Text),
    Index("demur_cases_by_id", "id", unique=True),
    Index("demur_cases_by_state", "state", "number"),
    Index("demur_cases_by_priority", "state", "priority", "number"),
    Index("demur_cases_by_image_age", "state", "image_received"),
    Index("demur_cases_by_file", "image_sha256"),
    _sparse_index("demur_cases_by_group", "group_hash"),
    _sparse_index("demur_cases_by_turn", "state", "turn"),
    _sparse_index("demur_cases_by_lease", "state", "lease"),
)

# A file is stored once, under the first case that brought it. Others find it by its hash.
images = Table(
    "demur_images",
    METADATA,
    Column("case_number", _NUMBER, ForeignKey(cases.c.number), primary_key=True),
    _required("data", LargeBinary),
)

# A case's answer under each version and risk. `risk` is 0 without a certificate.
answers = Table(
    "demur_answers",
    METADATA,
    Column("number", _NUMBER, primary_key=True),
    _required("case_number", _NUMBER, ForeignKey(cases.c.number)),
    _required("model", Text),
    _required("version", Text),
    _required("risk", Double),
    Column("critical_risk", Double),
    _required("audit", Boolean),
    Column("accepted_as", Text),
    _required("time", Double),
    _required("answer", Text),
    UniqueConstraint("case_number", "version", "risk", "audit", name="demur_answers_once"),
    Index("demur_answers_by_version", "model", "version", "audit", "number"),
)

# A group, or an image that has none, that was drawn for the audit. `case_number` is its first
# image. `time` is when that came, and null once the draw has had its turn.
draws = Table(
    "demur_draws",
    METADATA,
    Column("number", _NUMBER, primary_key=True),
    _required("unit", Text),
    _required("case_number", _NUMBER, ForeignKey(cases.c.number)),
    Column("time", Double),
    Index("demur_draws_by_unit", "unit", unique=True),
    Index("demur_draws_by_time", "time", "number"),
)

# Rows are only ever added. One with no label withdraws the one before it.
labels = Table(
    "demur_labels",
    METADATA,
    Column("number", _NUMBER, primary_key=True),
    _required("case_number", _NUMBER, ForeignKey(cases.c.number)),
    Column("label", Text),
    _required("reviewer", Text),
    _required("time", Double),
    Index("demur_labels_by_case", "case_number"),
    Index("demur_labels_by_reviewer", "reviewer", "number"),
)
