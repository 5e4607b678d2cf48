"""Without the real images, a developer's run skips their tests, and CI fails."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import environment

TESTS = Path(__file__).parent
CASES = """
import pytest
def test_images(real_data): pass
def test_card(): pytest.skip("needs a GPU")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped in"), ("true", "1 skipped, 2 errors")])
def test_only_ci_fails_without_the_images(tmp_path, ci, summary):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_cases.py").write_text(CASES)
    (tmp_path / "test_whole_file.py").write_text("import pytest; pytest.importorskip('absent')")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=environment({"CI": ci, "DEMUR_TEST_DATA": "absent", "PYTHONPATH": str(TESTS)}),
        capture_output=True,
        text=True,
    )
    assert summary in done.stdout.splitlines()[-1]
    assert done.returncode == bool(ci)
