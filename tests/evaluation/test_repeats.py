"""Images and groups that a model has met before."""

import pytest

import demur
from demur.progress import WarningRecorder
from support import sites, tiny


def patients(count, prefix):
    return [row | {"group": f"{prefix}{place}"} for place, row in enumerate(sites.healthy(count))]


@pytest.fixture(scope="module")
def calibrated(tiny_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    table = sites.write_table(folder / "site", patients(40, "p"))
    return demur.calibrate(tiny_bundle, table, out=folder / "model").folder, table


def test_other_images_of_the_calibration_patients_confirm_nothing(calibrated, tmp_path):
    model, _ = calibrated
    same, others = (
        demur.evaluate(model, sites.write_table(tmp_path / name, patients(40, name), seed=1))
        for name in "pq"
    )
    assert (same.calibration_images, same.labels.verdict) == (120, "not_independent")
    assert (others.calibration_images, others.labels.verdict) == (0, "confirmed")


def test_tuning_again_on_the_calibration_images_is_warned_of(calibrated, tiny_bundle, tmp_path):
    model, table = calibrated
    again = demur.calibrate(model, table, retune=True, out=tmp_path / "again")
    assert any("already certified on 120 of these 120" in each for each in again.warnings)
    first = demur.calibrate(tiny_bundle, table, retune=True, out=tmp_path / "first")
    assert not any("already certified" in each for each in first.warnings)


@pytest.mark.parametrize(("seed", "count", "how"), [(1, 300, "tuned"), (2, 900, "certified")])
def test_a_few_repeats_are_left_out_and_named(tiny_bundle, tmp_path, seed, count, how):
    table = sites.write_table(tmp_path, sites.healthy(40))
    (tmp_path / "7.png").write_bytes(tiny.encode(tiny.draw(count, seed=seed)[0][0]))
    progress = WarningRecorder(None)
    found = demur.evaluate(tiny_bundle, table, report=tmp_path / "a.html", progress=progress)
    assert (found.images, *found.left_out.values(), found.labels.verdict) == (119, 1, "confirmed")
    (warning,) = progress.warnings
    assert "Left out 1 of 120 images" in warning
    assert f"{how} on them: '7.png'" in warning
    assert "Left out: 1 images that the model had met." in (tmp_path / "a.html").read_text()


def test_more_than_a_few_are_still_refused(tiny_bundle, tmp_path):
    table = sites.write_table(tmp_path, sites.healthy(40))
    for place, image in enumerate(tiny.draw(300, seed=1)[0][:2]):
        (tmp_path / f"{place}.png").write_bytes(tiny.encode(image))
    with pytest.raises(demur.DatasetError, match="tuned on 2 of these 120"):
        demur.evaluate(tiny_bundle, table)
