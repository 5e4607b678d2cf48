import pytest

from support.server import serve


@pytest.fixture(scope="session")
def server(tiny_bundle):
    with serve(tiny_bundle, "--sources", "bench 1") as running:
        yield running
