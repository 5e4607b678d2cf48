"""What differs between SQLite and PostgreSQL: connecting, locking, and room on the disk."""

import errno
import os
import re
import shutil
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, ClassVar

from sqlalchemy import URL, Connection, Engine, create_engine, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from demur.review.errors import ReviewStoreError
from demur.review.tables import VERSION_TABLE
from demur.schema.errors import UsageError

LOCK_SECONDS = 5
_MIGRATION_LOCK = int.from_bytes(b"demur")
# The backends begin their transactions themselves.
_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_timeout": LOCK_SECONDS,
}
# libpq gives no code for a login that is refused.
_WRONG_ADDRESS = re.compile("authentication failed|no password|pg_hba|does not exist|no such data")


class Backend(ABC):
    """What is not abstract here is needed by one backend only."""

    name: str
    """For messages. It holds no password."""
    engine: Engine
    insert: ClassVar[Callable[..., sqlite.Insert | postgresql.Insert]]
    """The dialect's INSERT, which has ON CONFLICT."""
    spare_bytes = 64 << 20
    """The room that deleting can count on, on a disk that is full."""

    @abstractmethod
    def begin_migration(self, connection: Connection) -> None:
        """Begin a write that may find no tables, while no other process migrates."""

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool:
        """Whether waiting could help, as it cannot with a wrong path or password."""

    def find(self, *, create: bool) -> None:  # noqa: B027
        """Before the first connection."""

    def attach(self) -> None:  # noqa: B027
        """Once the tables exist."""

    def limit_waits(self, connection: Connection) -> None:  # noqa: B027
        """Before each use of a connection."""

    def lock(self, connection: Connection) -> None:  # noqa: B027
        """Before a write, unless locking the totals is enough."""

    def require_room(self, connection: Connection, size: int) -> None:  # noqa: B027
        """Raise an OSError if new images of this size would leave no room for labels."""

    def needs_checkpoint(self) -> bool:
        return False

    def checkpoint(self, connection: Connection) -> None:  # noqa: B027
        """Move what is committed into the store's file. The next write empties the log."""

    def keep_reserve(self) -> None:  # noqa: B027
        """Hold `spare_bytes` of the disk, or what is to be had."""

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        yield

    def close(self) -> None:
        self.engine.dispose()


def backend_for(location: str) -> Backend:
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return _Sqlite(Path(location).expanduser().absolute())
    # The password would end at its own @, and the rest of it be shown as the host.
    if rest.partition(":")[2].count("@") > 1:
        raise UsageError("The review store's URL has several @. In a password, write it as %40.")
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        with suppress(ArgumentError, ValueError):
            return _Postgres(make_url(location))
    raise UsageError(
        "A review store is a file, such as cases.db, or postgresql://USER:PASSWORD@HOST/DATABASE."
    )


class _Sqlite(Backend):
    insert = staticmethod(sqlite.insert)

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._copier: sqlite3.Connection | None = None
        self._reserve: IO[bytes] | None = None
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, creator=self._connect, **_OPTIONS)

    def find(self, *, create: bool) -> None:
        try:
            if create:
                with suppress(FileExistsError):
                    self._path.touch(0o640, exist_ok=False)
            self._file, self._target = self._path.stat(), self._path.resolve()
            self.spare_bytes = min(Backend.spare_bytes, shutil.disk_usage(self._path).total // 8)
        except OSError as error:
            raise ReviewStoreError(
                f"Cannot open the review store {self._path}: {error.strerror}. Check the path."
            ) from error

    def attach(self) -> None:
        self._copier = self._connect()
        self._copier.execute("PRAGMA schema_version").fetchall()  # This opens the log.

    def _connect(self) -> sqlite3.Connection:
        self._require_same_file()
        uri = f"{self._path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, LOCK_SECONDS, check_same_thread=False, uri=True)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;"
            "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0"
        )
        return connection

    def _require_same_file(self) -> None:
        """SQLite would go on committing to a file that nobody can open again."""
        if not os.path.samestat(self._file, self._path.stat()):
            raise OSError("its file was replaced. Restart the server")

    def is_outage(self, error: BaseException) -> bool:
        name = getattr(error, "sqlite_errorname", "")
        return name.startswith(("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR"))

    def lock(self, connection: Connection) -> None:
        self._require_same_file()
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_migration(self, connection: Connection) -> None:
        if (names := inspect(connection).get_table_names()) and VERSION_TABLE not in names:
            raise ReviewStoreError(f"{self.name} is another program's database. Name a new file.")
        give_up = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                break
            except OperationalError:  # Workers start together, and this one waits for no lock.
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.05)
        self.lock(connection)

    def require_room(self, connection: Connection, size: int) -> None:
        """A log that cannot be moved into the file would stop every write, deletions too."""
        if self._free_bytes() - self._log_bytes() - 2 * size < self.spare_bytes:
            unused = (
                "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            )
            if connection.exec_driver_sql(unused).scalar_one() < size:
                raise OSError(errno.ENOSPC, "its disk is full")

    def needs_checkpoint(self) -> bool:
        return self._log_bytes() > self.spare_bytes // 8

    def checkpoint(self, connection: Connection) -> None:
        # Under the write lock, and never by SQLite itself: up to 3.51.2, it can lose a commit
        # that one connection makes while another checkpoints.
        assert self._copier
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        self._copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def keep_reserve(self) -> None:
        """The file has no name, so it goes when the process does."""
        if hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                self._reserve = self._reserve or TemporaryFile(dir=self._target.parent)  # noqa: SIM115
                held = os.fstat(self._reserve.fileno()).st_size
                size = min(self.spare_bytes, held + self._free_bytes() - self.spare_bytes // 2)
                if size > held:
                    os.posix_fallocate(self._reserve.fileno(), 0, size)

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        with suppress(OSError):
            if self._reserve and self._free_bytes() < self.spare_bytes:
                self._reserve.truncate(0)
        try:
            yield
        finally:
            self.keep_reserve()

    def close(self) -> None:
        for each in (self._copier, self._reserve):
            if each:
                each.close()
        self._reserve = None
        super().close()

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._target.parent).free

    def _log_bytes(self) -> int:
        try:
            return Path(f"{self._target}-wal").stat().st_size
        except OSError:
            return 0


class _Postgres(Backend):
    """It keeps nothing in a session, which a pool such as PgBouncer would hand to others."""

    insert = staticmethod(postgresql.insert)

    def __init__(self, url: URL) -> None:
        if not find_spec("psycopg"):
            raise ReviewStoreError(
                'PostgreSQL needs its driver. In the checkout, run: pip install ".[postgres]"'
            )
        self.name = url.set(query={}).render_as_string(hide_password=True)
        patience = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=patience | dict(url.query)),
            connect_args={"prepare_threshold": None},
            pool_pre_ping=True,
            client_encoding="utf8",
            **_OPTIONS,
        )

    def is_outage(self, error: BaseException) -> bool:
        from psycopg import OperationalError

        return isinstance(error, OperationalError) and not _WRONG_ADDRESS.search(str(error))

    def limit_waits(self, connection: Connection) -> None:
        """A replica that freezes in the middle of a write must not hold up the others for ever."""
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_SECONDS}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{3 * LOCK_SECONDS}s'"
        )

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
