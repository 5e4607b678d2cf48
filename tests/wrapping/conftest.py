import pytest

from support import tiny


@pytest.fixture(scope="session")
def held_back(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("held-back"), 450, seed=11)
