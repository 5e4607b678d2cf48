"""What differs between SQLite and PostgreSQL: connecting, locking, and erasing."""

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from demur.review.errors import ReviewStoreError
from demur.review.tables import VERSION_TABLE
from demur.schema.errors import UsageError

_LOCK_SECONDS = 8
_MIGRATION_LOCK = int.from_bytes(b"demur")
# Reads take no locks and hold no snapshot, and a write begins its transaction itself.
_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_timeout": _LOCK_SECONDS,
}


class Backend(ABC):
    name: str
    """For messages. It holds no password."""
    engine: Engine
    insert: ClassVar[Callable[..., sqlite.Insert | postgresql.Insert]]
    """The dialect's INSERT, which has ON CONFLICT."""

    @abstractmethod
    def begin(self, connection: Connection) -> None:
        """Begin a write."""

    @abstractmethod
    def begin_migration(self, connection: Connection) -> None:
        """Begin a write that may find no tables, while no other process migrates."""

    @abstractmethod
    def erase_deleted(self, connection: Connection) -> None:
        """Remove what is left of deleted rows, as far as a client can."""


def backend_for(location: str, *, create: bool) -> Backend:
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return _Sqlite(Path(location).expanduser().absolute(), create=create)
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        with suppress(ArgumentError, ValueError):
            return _Postgres(make_url(location))
    raise UsageError(
        "A review store is a file, such as cases.db, or postgresql://USER:PASSWORD@HOST/DATABASE."
    )


class _Sqlite(Backend):
    insert = staticmethod(sqlite.insert)

    def __init__(self, path: Path, *, create: bool) -> None:
        self.name, self._path = str(path), path
        try:
            if create:
                with suppress(FileExistsError):
                    path.touch(0o640, exist_ok=False)
            self._file = path.stat()
        except OSError as error:
            raise ReviewStoreError(
                f"Cannot open the review store {path}: {error.strerror}. Check the path."
            ) from error
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, creator=self._connect, **_OPTIONS)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, _LOCK_SECONDS, check_same_thread=False, uri=True)
        for pragma in ("synchronous = FULL", "secure_delete = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def begin(self, connection: Connection) -> None:
        # SQLite would go on committing to a file that nobody can open again.
        if not os.path.samestat(self._file, self._path.stat()):
            raise OSError("its file was replaced. Restart the server")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_migration(self, connection: Connection) -> None:
        if (names := inspect(connection).get_table_names()) and VERSION_TABLE not in names:
            raise ReviewStoreError(f"{self.name} is another program's database. Name a new file.")
        give_up = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                break
            except OperationalError:  # Workers start together, and this one waits for no lock.
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.05)
        self.begin(connection)

    def erase_deleted(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()


class _Postgres(Backend):
    insert = staticmethod(postgresql.insert)

    def __init__(self, url: URL) -> None:
        if not find_spec("psycopg"):
            raise ReviewStoreError(
                'PostgreSQL needs its driver. In the checkout, run: pip install ".[postgres]"'
            )
        self.name = url.set(query={}).render_as_string(hide_password=True)
        patience = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
        url = url.set(drivername="postgresql+psycopg", query=patience | dict(url.query))
        self.engine = create_engine(url, pool_pre_ping=True, client_encoding="utf8", **_OPTIONS)
        event.listen(self.engine, "connect", self._limit_waits)

    @staticmethod
    def _limit_waits(connection: Any, _: object) -> None:
        """A replica that freezes in the middle of a write must not hold up the others for ever."""
        connection.execute(f"SET lock_timeout = '{_LOCK_SECONDS}s'")
        connection.execute(f"SET idle_in_transaction_session_timeout = '{2 * _LOCK_SECONDS}s'")

    def begin(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")

    def begin_migration(self, connection: Connection) -> None:
        self.begin(connection)
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    def erase_deleted(self, connection: Connection) -> None:
        """That is up to the database's own vacuum."""
