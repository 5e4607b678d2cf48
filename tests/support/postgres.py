"""A real PostgreSQL on a free loopback port."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pytest

from support.programs import require, run
from support.server import wait_until

PASSWORD = "hunter2"
_OWNER = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.


class Postgres:
    def __init__(self, folder):
        self._driver = pytest.importorskip("psycopg", reason="needs the postgres extra")
        self._folder, self._numbers = folder, itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        options = ["--auth=trust", "--username=demur", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run("initdb", *options, folder, cwd=folder, **_OWNER)

    def start(self):
        options = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = subprocess.Popen(
            [require("postgres"), *options], cwd=self._folder, stderr=subprocess.DEVNULL, **_OWNER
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

    def _url(self, name):
        return f"postgresql://demur:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def _execute(self, statement):
        with (
            suppress(self._driver.OperationalError),
            self._driver.connect(self._url("postgres"), autocommit=True) as connection,
        ):
            connection.execute(statement)
            return True
        return False


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter pytest's folder.
        if _OWNER:
            shutil.chown(folder, **_OWNER)
        postgres = Postgres(folder)
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.crash()
