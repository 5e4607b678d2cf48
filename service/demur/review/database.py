"""An open review store: its schema brought up to date, and its transactions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from sqlalchemy import Connection, column, inspect, select, table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from demur.review import tables
from demur.review.cases import Priority
from demur.review.engines import backend_for
from demur.review.errors import ReviewStoreError

_READ_TOTALS = select(tables.totals)
_LOCK_TOTALS = _READ_TOTALS.with_for_update()
_WRITE_TOTALS = tables.totals.update()
_SECONDS_FOR_A_TURN = 10


@dataclass
class Totals:
    secret: str
    """Keys the audit draw and the cases' ids, for every replica."""
    cases: int
    open_urgent: int
    open_referred: int
    open_audit: int
    image_bytes: int
    refused_bytes: int
    """The size of the latest new image, if the limit kept it out."""
    audit_passed_over: int
    """Leases in a row that went to other cases while an audit case waited."""
    checked: float

    def count_open(self, priority: int, change: int) -> None:
        vars(self)[f"open_{Priority(priority).name}"] += change

    @property
    def open(self) -> dict[Priority, int]:
        return {priority: getattr(self, f"open_{priority.name}") for priority in Priority}


class Database:
    """Thread-safe. Whatever goes wrong in the database is raised as a ReviewStoreError."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        self.backend = backend_for(location, create=create)
        self._turn = Lock()  # SQLite's own lock has no queue, so a busy thread would starve others.
        try:
            with self.reading() as connection:
                revision = _revision(connection)
                if not (revision or create):
                    raise ReviewStoreError(
                        f"{self.backend.name} is no review store. Name what --review was given."
                    )
                if revision != tables.REVISION:
                    self._migrate(connection)
            self.secret = bytes.fromhex(self.totals().secret)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.backend.engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self.backend.engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise self._failure(str(cause).strip().partition("\n")[0]) from error

    @contextmanager
    def writing(self) -> Iterator[tuple[Connection, Totals]]:
        """One transaction, alone among all replicas. Changes to the totals are saved with it."""
        if not self._turn.acquire(timeout=_SECONDS_FOR_A_TURN):
            raise self._failure("it does not answer")
        try:
            with self.reading() as connection:
                self.backend.begin(connection)
                before = connection.execute(_LOCK_TOTALS).one()._asdict()
                yield connection, (totals := Totals(**before))
                if vars(totals) != before:
                    connection.execute(_WRITE_TOTALS, vars(totals))
                connection.commit()
        finally:
            self._turn.release()

    def totals(self) -> Totals:
        with self.reading() as connection:
            return Totals(**connection.execute(_READ_TOTALS).one()._asdict())

    def _failure(self, cause: str) -> ReviewStoreError:
        return ReviewStoreError(f"Cannot use the review store {self.backend.name}: {cause}.")

    def _migrate(self, connection: Connection) -> None:
        """Run the missing revisions: all of them, or none."""
        from alembic.migration import MigrationContext  # Slow to import, and seldom needed.
        from alembic.operations import Operations
        from alembic.script import ScriptDirectory

        folder = Path(__file__).with_name("migrations")
        scripts = ScriptDirectory(folder, version_locations=[folder])
        self.backend.begin_migration(connection)
        current = _revision(connection)
        if current and current not in [each.revision for each in scripts.walk_revisions()]:
            raise ReviewStoreError(
                f"A newer demur wrote the review store {self.backend.name}. Upgrade this one."
            )
        context = MigrationContext.configure(
            connection, opts={"version_table": tables.VERSION_TABLE}
        )
        for script in reversed([*scripts.iterate_revisions("head", current)]):
            with Operations.context(context):
                script.module.upgrade()
            context.stamp(scripts, script.revision)
        connection.commit()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(tables.VERSION_TABLE):
        return None
    return connection.scalar(select(column("version_num")).select_from(table(tables.VERSION_TABLE)))
