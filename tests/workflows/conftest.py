import pytest

from support import tiny


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Class folders of 450 images that the tiny model has not seen."""
    return tiny.write_class_folders(tmp_path_factory.mktemp("lab"), 450, seed=8)


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")
