import os
import resource
import subprocess
import sys

import pytest

from demur.bundle.contents import Bundle
from demur.bundle.store import check_destination, read_bundle, write_bundle
from demur.schema.errors import BundleError, UsageError

# Writes a bundle again and again, and is killed one file operation later each time.
KILLED_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from demur.bundle.store import read_bundle, write_bundle

new, root, *old = map(Path, sys.argv[1:])
bundle = read_bundle(new)
for step in itertools.count():
    folder = root / str(step) / "model"
    folder.parent.mkdir(parents=True)
    if old:
        shutil.copytree(old[0], folder)
    if not os.fork():
        events = itertools.count()
        def die(*_):
            if next(events) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        write_bundle(bundle, folder, overwrite=bool(old))
        os._exit(0)
    if not os.WIFSIGNALED(status := os.wait()[1]):
        sys.exit(os.WEXITSTATUS(status))
"""


@pytest.fixture
def newer(tiny_bundle):
    bundle = read_bundle(tiny_bundle)
    return Bundle(bundle.manifest, {**bundle.files, "card.md": b"Newer."}).sealed()


def test_what_is_written_is_read_back(newer, tmp_path):
    write_bundle(newer, tmp_path / "a" / "b")
    assert read_bundle(tmp_path / "a" / "b") == newer
    assert list((tmp_path / "a").iterdir()) == [tmp_path / "a" / "b"]


def test_an_empty_folder_is_taken(newer, tmp_path):
    write_bundle(newer, tmp_path)
    assert read_bundle(tmp_path) == newer


def test_a_bundle_is_replaced_only_when_asked(newer, folder, tiny_bundle):
    with pytest.raises(UsageError, match="--overwrite"):
        write_bundle(newer, folder)
    assert read_bundle(folder) == read_bundle(tiny_bundle)
    write_bundle(newer, folder, overwrite=True)
    assert read_bundle(folder) == newer
    assert list(folder.parent.iterdir()) == [folder]


def test_replacing_keeps_the_users_files_and_drops_stale_graphs(newer, folder):
    (folder / ".notes").write_text("Mine.")
    (folder / "model.int8.onnx").write_text("Stale.")
    write_bundle(newer, folder, overwrite=True)
    assert (folder / ".notes").read_text() == "Mine."
    assert not (folder / "model.int8.onnx").exists()


def test_what_is_not_a_bundle_is_never_replaced(newer, tmp_path):
    (tmp_path / "thesis.txt").write_text("Mine.")
    for place in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(UsageError, match="is not a bundle"):
            write_bundle(newer, place, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "Mine."


def test_a_place_that_cannot_be_made_is_refused_before_the_work(folder):
    with pytest.raises(UsageError, match="Cannot make a folder in"):
        check_destination(folder / "card.md" / "a" / "b", overwrite=False)


def test_a_bundle_that_appears_during_the_write_is_kept(newer, folder, tiny_bundle, monkeypatch):
    place = folder.with_name("contested")
    monkeypatch.setattr(os, "fsync", lambda _: folder.exists() and folder.rename(place))
    with pytest.raises(BundleError, match="Cannot write"):
        write_bundle(newer, place)
    assert read_bundle(place) == read_bundle(tiny_bundle)


def test_running_out_of_room_leaves_everything_as_it_was(newer, folder, tiny_bundle):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for place in (folder, folder.with_name("fresh")):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(newer.files["scores.npz"]) - 1, limits[1]))
        try:
            with pytest.raises(BundleError, match="Cannot write the bundle"):
                write_bundle(newer, place, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(folder.parent.iterdir()) == [folder]
    assert read_bundle(folder) == read_bundle(tiny_bundle)


@pytest.mark.parametrize("replacing", [False, True], ids=["fresh", "replacing"])
def test_a_kill_at_any_step_leaves_no_half_bundle(newer, tiny_bundle, tmp_path, replacing):
    write_bundle(newer, tmp_path / "new")
    arguments = [tmp_path / "new", tmp_path / "runs", *[tiny_bundle] * replacing]
    subprocess.run([sys.executable, "-c", KILLED_AT_EVERY_STEP, *arguments], check=True)
    old, outcomes = read_bundle(tiny_bundle), set()
    for run in (tmp_path / "runs").iterdir():
        if (run / "model").exists():
            outcomes.add(["old", "new"][[old, newer].index(read_bundle(run / "model"))])
        else:
            outcomes.add("none")
            # Between the two renames of a replacement, the old bundle lies whole beside its place.
            assert [read_bundle(each) for each in run.glob(".*.old")] == [old] * replacing
    assert outcomes >= {"old" if replacing else "none", "new"}
