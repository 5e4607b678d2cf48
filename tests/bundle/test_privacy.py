"""A bundle is safe to hand to a stranger, and still refuses its own patients at home."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import demur
from demur.bundle.contents import SEEN, Bundle, pack_arrays
from demur.bundle.seen import Seen
from demur.bundle.store import read_bundle, write_bundle
from support import sites
from support.progress import Listener

IDS = [f"MRN{n:06}" for n in range(240)]


def table(folder, ids, seed):
    rows = sites.healthy(len(ids) // 3)
    listed = [row | {"group": id} for row, id in zip(rows, ids, strict=True)]
    return sites.write_table(folder, listed, seed=seed)


def recoverable(folder):
    """The ids that are in a bundle as text, or as a hash that a guess can be tested against."""
    bundle = read_bundle(folder)
    stored = [file.read_bytes() for file in folder.iterdir()]
    for name in filter(lambda name: name.endswith(".npz"), bundle.files):
        stored += [array.tobytes() for array in bundle.arrays(name).values()]
    everything, salt = b"".join(stored), bundle.manifest.salt

    def forms(id):
        return (
            id.encode(),
            id.encode("utf-32-le"),
            hashlib.sha256((salt + id).encode()).digest()[:8],
        )

    return [id for id in IDS if any(form in everything for form in forms(id))]


@pytest.fixture(scope="module")
def home(tiny_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    return demur.calibrate(tiny_bundle, table(folder, IDS, 0), retune=True, out=folder / "m").folder


def test_no_id_is_in_the_bundle_and_its_patients_are_refused_at_home(home, tmp_path):
    assert recoverable(home) == []
    (tmp_path / "current").symlink_to(home)
    with pytest.raises(demur.DatasetError, match="others of their groups"):
        demur.evaluate(tmp_path / "current", table(tmp_path, IDS, 1))


@pytest.mark.parametrize("beside", [None, b"another model's"])
def test_elsewhere_images_are_refused_and_patients_are_said_to_be_unchecked(home, tmp_path, beside):
    away = shutil.copytree(home, tmp_path / "away")
    if beside:
        Path(f"{away}.groups.npz").write_bytes(beside)
    with pytest.raises(demur.DatasetError, match="fitted or tuned on"):
        demur.calibrate(away, home.parent / "site.csv", out=tmp_path / "again")
    result = demur.calibrate(away, table(tmp_path / "a", IDS, 1), out=tmp_path / "again")
    demur.evaluate(result.folder, table(tmp_path / "b", IDS, 2), progress=(told := Listener()))
    for warnings in (result.warnings, told.warnings):
        assert any("groups could not be checked" in each for each in warnings)


def test_an_old_bundle_refuses_its_patients_and_calibrating_makes_it_safe(home, tmp_path):
    bundle, old = read_bundle(home), tmp_path / "old"
    arrays = {k: v for k, v in vars(Seen.of(bundle)).items() if isinstance(v, np.ndarray)}
    files = {**bundle.files, SEEN: pack_arrays({"seen": arrays})}  # As earlier releases wrote it.
    write_bundle(Bundle(bundle.manifest, files).sealed(), old)
    assert recoverable(old) == IDS
    same, others = table(tmp_path / "a", IDS, 1), table(tmp_path / "b", [*map(str, range(120))], 2)
    for _ in ("old", "new"):
        with pytest.raises(demur.DatasetError, match="others of their groups"):
            demur.evaluate(old, same)
        demur.calibrate(old, others, out=old, overwrite=True)
        assert recoverable(old) == []


def test_patients_cannot_be_strata(tiny_bundle, tmp_path):
    with pytest.raises(demur.UsageError, match="would show their ids"):
        demur.calibrate(
            tiny_bundle, table(tmp_path, IDS[:30], 0), strata="group", out=tmp_path / "m"
        )
