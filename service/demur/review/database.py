"""An open review store: its schema brought up to date, and its transactions."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from time import time

from sqlalchemy import Connection, column, inspect, select, table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from demur.review import tables
from demur.review.cases import Priority
from demur.review.engines import LOCK_SECONDS, backend_for
from demur.review.errors import ReviewOutageError, ReviewStoreError

logger = logging.getLogger("demur")
_READ_TOTALS = select(tables.totals)
_LOCK_TOTALS = _READ_TOTALS.with_for_update()
_WRITE_TOTALS = tables.totals.update()
_A_FEW_IMAGES = 1 << 20
DAY = 86_400


@dataclass
class Totals:
    secret: str
    """Keys the audit draw and the cases' ids, for every replica."""
    cases: int
    open_urgent: int
    open_referred: int
    open_audit: int
    image_bytes: int
    audit_passed_over: int
    """Leases in a row that went to other cases while an audit case waited."""
    turns: int
    """How many cases have joined the audit sample."""
    next_draw: int | None
    """The draw that joins it next."""
    keep_days: float | None
    """None where an older demur kept images for longer than the default, and did not say."""
    max_bytes: int
    checked: float

    def count_open(self, priority: int, change: int) -> None:
        vars(self)[f"open_{Priority(priority).name}"] += change

    @property
    def open(self) -> dict[Priority, int]:
        return {priority: getattr(self, f"open_{priority.name}") for priority in Priority}


class Database:
    """Thread-safe. Whatever goes wrong in the database is raised as a ReviewStoreError."""

    def __init__(self, location: str, *, create: bool = True, open: bool = True) -> None:
        self.backend, self._may_create = backend_for(location), create
        self._queue = Lock()  # SQLite's own lock has none, so a busy thread would starve others.
        self.secret = b""
        """Empty until the store is open."""
        if open:
            self.open()

    def open(self) -> None:
        """After a failure, this may be tried again."""
        try:
            self.backend.find(create=self._may_create)
            with self._connected() as connection:
                revision = _revision(connection)
            if not (revision or self._may_create):
                raise ReviewStoreError(
                    f"{self.backend.name} is no review store. Name what --review was given."
                )
            with self._connected() as connection:
                if revision != tables.REVISION:
                    self._migrate(connection)
                self.backend.attach()
                self.secret = bytes.fromhex(connection.execute(_READ_TOTALS).one().secret)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.secret = b""
        self.backend.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        if not self.secret:
            raise ReviewOutageError(self._failure("it is not open"))
        with self._connected() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[tuple[Connection, Totals]]:
        """One transaction, alone among all replicas. Changes to the totals are saved with it."""
        with self._queued() as connection:
            self.backend.lock(connection)
            before = connection.execute(_LOCK_TOTALS).one()._asdict()
            yield connection, (totals := Totals(**before))
            if vars(totals) != before:
                connection.execute(_WRITE_TOTALS, vars(totals))
            connection.commit()
        if self.backend.needs_checkpoint():
            with suppress(ReviewStoreError):  # The write stands, whatever becomes of this.
                self.checkpoint()

    def checkpoint(self) -> None:
        with self._queued() as connection:
            self.backend.checkpoint(connection)

    def check(self, *, keep_days: float | None = None, max_bytes: int | None = None) -> None:
        """Raise unless the store takes a write. A limit that is given stays in the store."""
        self.checkpoint()
        with self.writing() as (_, totals):
            totals.checked = time()
            totals.keep_days = keep_days or totals.keep_days
            totals.max_bytes = max_bytes or totals.max_bytes

    def require_room(self) -> None:
        """Raise if the disk is too full for new images. A check writes so little that it passes."""
        with self.reading() as connection:
            self.backend.require_room(connection, _A_FEW_IMAGES)

    def totals(self) -> Totals:
        with self.reading() as connection:
            return Totals(**connection.execute(_READ_TOTALS).one()._asdict())

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self.backend.engine.connect() as connection:
                self.backend.limit_waits(connection)
                yield connection
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = (error.orig if isinstance(error, DBAPIError) else None) or error
            kind = ReviewOutageError if self.backend.is_outage(cause) else ReviewStoreError
            raise kind(self._failure(str(cause).strip().partition("\n")[0])) from error

    @contextmanager
    def _queued(self) -> Iterator[Connection]:
        if not self._queue.acquire(timeout=LOCK_SECONDS):
            raise ReviewOutageError(self._failure("it does not answer"))
        try:
            with self.reading() as connection:
                yield connection
        finally:
            self._queue.release()

    def _failure(self, cause: str) -> str:
        return f"Cannot use the review store {self.backend.name}: {cause.rstrip('.')}."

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
        if current != tables.REVISION:
            done = "Upgraded" if current else "Created"
            logger.info("%s the review store %s.", done, self.backend.name)


def fold_log(location: str) -> None:
    """Leave a SQLite store as one file, which it is once a last connection closes alone.

    Workers that close together each leave that to the others, and a killed one never closes.
    """
    if "://" not in location:
        with suppress(ReviewStoreError):
            Database(location, create=False).close()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(tables.VERSION_TABLE):
        return None
    return connection.scalar(select(column("version_num")).select_from(table(tables.VERSION_TABLE)))
