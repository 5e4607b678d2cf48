import json

import numpy as np
import pytest

from demur import load
from support import tiny, tracks
from support.server import serve


def test_familiar_images_are_quiet(demur, tiny_bundle, site):
    run = demur("drift", tiny_bundle, site)
    assert (run.code, "No drift" in run.out) == (0, True)


def test_a_mild_cast_is_drift_and_the_servers_metrics_agree(demur, tiny_bundle, tmp_path):
    cast = (tiny.draw(500, seed=8)[0] + np.array([20, 20, 20])).clip(0, 254).astype(np.uint8)
    files = [tiny.encode(image) for image in cast]
    for number, file in enumerate(files):
        (tmp_path / f"{number}.png").write_bytes(file)
    run = demur("drift", tiny_bundle, tmp_path, "--json")
    report = json.loads(run.out)
    assert (run.code, report["verdict"]) == (3, "drift")
    assert report["flag_rate"] < 0.1

    with serve(tiny_bundle) as server:
        for start in range(0, 500, 50):
            server.predict_batch(files[start : start + 50])
        assert report["limit"] < server.metric("demur_drift_limit") < report["low_p_share"]
        assert report["low_p_share"] == server.metric("demur_ood_p_value_bucket", le="0.05") / 500


def test_images_that_only_the_quality_gate_stops_are_counted(demur, tiny_bundle, tmp_path):
    images = (
        tiny.draw(300, seed=8)[0]
        // np.arange(1, 4, dtype=np.uint8).repeat(100)[:, None, None, None]
    )
    for number, image in enumerate(images):
        (tmp_path / f"{number}.png").write_bytes(tiny.encode(image))
    answers = load(tiny_bundle).predict_many(list(images), channels="rgb")
    stopped = np.mean([each.ood.flag or each.quality.flag for each in answers])
    report = json.loads(demur("drift", tiny_bundle, tmp_path, "--json").out)
    assert report["flag_rate"] < report["stop_rate"] == stopped


def test_a_new_class_mix_of_familiar_images_is_drift(demur, tiny_bundle, tmp_path):
    images, labels = tiny.draw(1200, seed=8)
    files = [tiny.encode(each) for each in (*images[labels == 0], *images[labels != 0][:100])]
    for number, file in enumerate(files):
        (tmp_path / f"{number}.png").write_bytes(file)
    run = demur("drift", tiny_bundle, tmp_path)
    assert (run.code, "Drift. The class mix is not" in run.out) == (3, True)
    report = json.loads(demur("drift", tiny_bundle, tmp_path, "--json").out)
    assert (report["causes"], report["low_p_share"] <= report["limit"]) == (["class_mix"], True)
    with serve(tiny_bundle) as server:
        limit = server.metric("demur_class_share_high", **{"class": "red"})
    assert report["class_mix"]["red"]["high"] < limit < report["class_mix"]["red"]["now"]


def test_too_few_images_get_figures_but_no_verdict(demur, tiny_bundle, site, tmp_path):
    (cut := tmp_path / "cut.png").write_bytes(tiny.encode(tiny.RED)[:60])
    run = demur("drift", tiny_bundle, site / "red", site / "red", cut, "--json")
    report = json.loads(run.out)
    assert (run.code, report["verdict"], report["images"]) == (1, "too_few_images", 200)
    assert "cut.png is left out" in run.err
    assert "needs 500" in run.err


def test_a_few_images_get_no_limits_and_advice_only_if_foreign(demur, tiny_bundle, site, tmp_path):
    familiar = demur("drift", tiny_bundle, site / "red")
    assert not any(word in familiar.out for word in ("Limit", "outside", "Next:"))
    for number in range(30):
        (tmp_path / f"{number}.png").write_bytes(tiny.encode(tiny.flat((255, 255, number))))
    foreign = demur("drift", tiny_bundle, tmp_path)
    assert (foreign.code, "Add more" in foreign.err, "Drift." in foreign.out) == (1, False, False)
    assert "demur adapt" in " ".join(foreign.out.split())


def test_a_stratum_is_compared_with_its_own_calibration_images(demur, sites_bundle, tmp_path):
    north, south, _ = tracks.SITES
    listed = tracks.examples(1100, seed=8, frames=1)
    tracks.write_table(tmp_path, [each for each in listed if each.values["site"] == south])
    own, other = (
        json.loads(demur("drift", sites_bundle, tmp_path, "--source", name, "--json").out)
        for name in (south, north)
    )
    assert (own["verdict"], other["verdict"]) == ("quiet", "drift")
    assert own["accept_rate"]["now"] == pytest.approx(own["accept_rate"]["calibration"], abs=0.05)
    assert "Name one with --source" in demur("drift", sites_bundle, tmp_path).err


def test_new_classes_are_sent_from_calibrate_to_adapt(demur, tiny_bundle, tmp_path):
    (folder := tmp_path / "data/yellow").mkdir(parents=True)
    (folder / "a.png").write_bytes(tiny.encode(tiny.FOREIGN))
    (folder := tmp_path / "data/red").mkdir()
    (folder / "a.png").write_bytes(tiny.encode(tiny.RED))
    run = demur("calibrate", tiny_bundle, tmp_path / "data", "--out", tmp_path / "new")
    assert (run.code, "use demur adapt" in " ".join(run.err.split())) == (1, True)
