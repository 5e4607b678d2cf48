"""Checks that need root or minutes: `make check-image` and `make check-cluster` run them."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """These are asked for by name, so a missing program is a failure."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]} --deployment"
    return report
