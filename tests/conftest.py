import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from demur.bundle.store import write_bundle
from support import tiny

settings.register_profile("demur", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("demur")

ARCHIVES = Path(os.environ.get("DEMUR_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    """The folder of a certified bundle named `tiny`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    write_bundle(tiny.make_bundle(), folder)
    return folder


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """A folder with blood/, signs/ and photos/ in it."""
    archives = sorted(ARCHIVES.glob("*.tar.gz"))
    if not archives:
        pytest.skip("needs the image archives: set DEMUR_TEST_DATA to their folder")
    folder = tmp_path_factory.mktemp("data")
    for archive in archives:
        with tarfile.open(archive) as contents:
            contents.extractall(folder, filter="data")
    return folder
