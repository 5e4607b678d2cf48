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
)

REVISION = "0001"
"""The newest of `migrations/`."""
VERSION_TABLE = "demur_schema"
METADATA = MetaData()
# SQLite numbers rows by itself only under the name INTEGER, which has 64 bits there.
_NUMBER = BigInteger().with_variant(Integer, "sqlite")
_required = partial(Column, nullable=False)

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
    _required("refused_bytes", BigInteger),
    _required("audit_passed_over", Integer),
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
)

# One picture that one model asks about. `version` and `request_id` are of its first answer.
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
    Index("demur_cases_by_id", "id", unique=True),
    Index("demur_cases_by_state", "state", "number"),
    Index("demur_cases_by_priority", "state", "priority", "number"),
    Index("demur_cases_by_audit", "state", "audit", "number"),
    Index("demur_cases_by_image_age", "image_received"),
)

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
)
