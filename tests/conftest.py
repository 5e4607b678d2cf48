import json
import os
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from demur.bundle.store import read_bundle, write_bundle
from demur.cli import main
from support import tiny, tracks

settings.register_profile("demur", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("demur")

ARCHIVES = Path(os.environ.get("DEMUR_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def _fail_a_skip_in_ci(report):
    """CI must have the images, the programs and the pretrained models. It may lack only a GPU."""
    if os.environ.get("CI") == "true" and report.skipped and "GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"CI may not skip this: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """A whole file can be skipped too, while it is imported."""
    return _fail_a_skip_in_ci((yield))


@dataclass
class Run:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def demur(monkeypatch, capsys):
    """Run the command's real entry point in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["demur", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Run(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    """The folder of a certified bundle named `tiny`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    write_bundle(tiny.make_bundle(), folder)
    return folder


@pytest.fixture(scope="session")
def series_bundle(tiny_bundle, tmp_path_factory):
    """`tiny` under the name `series`, certified for series of up to four frames."""
    listed, folder = tracks.examples(400, seed=3), tmp_path_factory.mktemp("bundles") / "series"
    write_bundle(tracks.certified(read_bundle(tiny_bundle), listed, series=tracks.FRAMES), folder)
    return folder


@pytest.fixture(scope="session")
def sites_bundle(tiny_bundle, tmp_path_factory):
    """`tiny` under the name `sites`, with a stratum for each of `tracks.SITES`."""
    listed, folder = (
        tracks.examples(1500, seed=3, frames=1),
        tmp_path_factory.mktemp("bundles") / "sites",
    )
    write_bundle(tracks.certified(read_bundle(tiny_bundle), listed, strata="site"), folder)
    return folder


@pytest.fixture(scope="session")
def graded_bundle(tmp_path_factory):
    """`tiny` under the name `graded`, certified to within one of `tiny.GRADES`."""
    folder = tmp_path_factory.mktemp("bundles") / "graded"
    policy = tiny.POLICY.model_copy(update={"grades": tiny.GRADES, "within": 1})
    write_bundle(tiny.make_bundle(policy=policy), folder)
    return folder


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """A folder with blood/test, blood/other-lab, signs/ and photos/ in it."""
    archives = [ARCHIVES / f"{name}.tar.gz" for name in ("blood-test", "signs", "photos")]
    if not all(archive.is_file() for archive in archives):
        pytest.skip("needs the image archives: set DEMUR_TEST_DATA to their folder")
    folder = tmp_path_factory.mktemp("data")
    for archive in archives:
        with tarfile.open(archive) as contents:
            contents.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """600 images that the tiny model has not seen, in one file, which is quick to read."""
    images, labels = tiny.draw(600, seed=7)
    file = tmp_path_factory.mktemp("colours") / "colours.npz"
    np.savez(file, test_images=images, test_labels=labels, class_names=np.array(tiny.CLASSES))
    return file
