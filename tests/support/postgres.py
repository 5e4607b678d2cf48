"""A real PostgreSQL on a free loopback port, and a PgBouncer before it."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.programs import require, run, with_small_disk
from support.server import wait_until

PASSWORD = "hunter2"
_OWNER = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    def __init__(self, folder):
        self._driver = pytest.importorskip("psycopg", reason="needs the postgres extra")
        self._folder, self._numbers = folder, itertools.count()
        self._port = _free_port()
        options = ["--auth=trust", "--username=demur", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run("initdb", *options, folder, cwd=folder, **_OWNER)

    def start(self, *, under=()):
        options = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = subprocess.Popen(
            [*under, require("postgres"), *options],
            cwd=self._folder,
            stderr=subprocess.DEVNULL,
            **_OWNER,
        )
        wait_until(lambda: self._execute("SELECT 1"))

    def crash(self):
        """No checkpoint is made, so the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"review{next(self._numbers)}"
        assert self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    @contextmanager
    def pooled(self, url):
        """The same database through PgBouncer, in transaction mode with few connections."""
        port, settings = _free_port(), Path(self._folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=demur\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_login_retry = 1\n"
        )
        url = url.replace(f":{self._port}/", f":{port}/")
        with subprocess.Popen([require("pgbouncer"), "-q", settings], **_OWNER) as process:
            try:
                wait_until(lambda: self._execute("SELECT 1", url))
                yield url
            finally:
                process.kill()

    def _url(self, name):
        return f"postgresql://demur:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def _execute(self, statement, url=None):
        with (
            suppress(self._driver.OperationalError),
            self._driver.connect(url or self._url("postgres"), autocommit=True) as connection,
        ):
            connection.execute(statement)
            return True
        return False


@contextmanager
def running_postgres(*, small_disk=None):
    """`small_disk` is the size of a file system for the tables that tests make."""
    with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter pytest's folder.
        if _OWNER:
            shutil.chown(folder, **_OWNER)
        postgres = Postgres(folder)
        disk = Path(folder, "small")
        postgres.start(under=with_small_disk(disk, small_disk) if small_disk else ())
        try:
            if small_disk:
                assert postgres._execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
                assert postgres._execute("ALTER ROLE demur SET default_tablespace = small")
            yield postgres
        finally:
            postgres.crash()
