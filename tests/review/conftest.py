import time

import pytest

from demur.review import database, deletion, intake, labelling, lookups, turns
from support.postgres import running_postgres
from support.review import Store


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """What `--review` takes, for a store that does not exist yet."""
    if request.param == "sqlite":
        return str(tmp_path / "cases #1?.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(location, tiny_bundle):
    with Store(location, tiny_bundle) as opened:
        yield opened


@pytest.fixture
def sqlite(tmp_path, tiny_bundle):
    with Store(tmp_path / "cases.db", tiny_bundle) as opened:
        yield opened


@pytest.fixture
def let_days_pass(monkeypatch):
    passed = []
    for module in (database, deletion, intake, labelling, lookups, turns):
        monkeypatch.setattr(module, "time", lambda: time.time() + sum(passed) * database.DAY)
    return passed.append
