"""A job that loses a part of triage fails, and asks for enough labels to get it back."""

import re

import numpy as np
import pytest

from demur import calibrate
from demur.bundle.store import read_bundle
from demur.certify.needs import needs
from demur.certify.split_choice import growth
from demur.policy.rules import has_passed
from support import tiny
from support.new_sites import write_site


@pytest.fixture
def site(tmp_path):
    """Write a sample with this many images of each class."""

    def write(*counts):
        labels = np.repeat(range(3), counts)
        colours = tiny.CENTRES[labels]
        file = tmp_path / f"{len(labels)}.npz"
        write_site(file, len(labels), seed=2, centres=colours, classes=labels, noise=5)
        with np.load(file) as drawn:
            images = drawn["val_images"]
        np.savez(file, val_images=images, val_labels=labels, class_names=tiny.CLASSES)
        return file

    return write


def last_line(result):
    return result.summary[-1].note.splitlines()[-1]


def more(words):
    return int(re.search(r"Label about ([\d,]+) more", words)[1].replace(",", ""))


@pytest.mark.parametrize(("counts", "call"), [((135, 135, 30), "clear"), ((30, 30, 90), "urgent")])
def test_a_lost_call_fails_the_job_and_the_labels_asked_for_bring_it_back(
    demur, tiny_bundle, site, tmp_path, counts, call
):
    run = demur("calibrate", tiny_bundle, site(*counts), "--out", tmp_path / "lost")
    assert run.code == 3
    assert "Labels are certified at 5%, but triage falls short" in run.out
    assert f"Next: Do not serve it yet: its triage calls nothing {call}, so" in run.out
    assert "demur serve" not in run.out
    grown = np.ceil(np.multiply(counts, 1 + more(run.out) / sum(counts))).astype(int)
    result = calibrate(tiny_bundle, site(*grown), out=tmp_path / "whole")
    assert (result.certified, result.next_step) == (True, "serve")


def test_the_labels_asked_for_cover_triage_where_the_labels_failed_too(tiny_bundle, site, tmp_path):
    result = calibrate(tiny_bundle, site(95, 95, 10), out=tmp_path / "new")
    assert result.certified is False
    assert 10 * (1 + more(last_line(result)) / 200) > 36, "labels alone need 29 critical images"


def test_a_sample_with_no_critical_image_still_gets_a_number(tiny_bundle, site, tmp_path):
    tiny_sample = calibrate(tiny_bundle, site(2, 1, 0), out=tmp_path / "new")
    assert 3 * 36 < more(last_line(tiny_sample)) < 200, "a third was critical when it was made"
    larger = calibrate(tiny_bundle, site(100, 100, 0), out=tmp_path / "new")
    assert re.search(r"at least \d+ more images .* 36 critical ones", last_line(larger))


def test_a_certified_triage_that_clears_nothing_has_not_passed(tiny_bundle):
    sound = read_bundle(tiny_bundle).manifest.graphs["float32"].calibration
    claims = [each.model_copy(update={"safe_calls": {"unsure": 99}}) for each in sound.claims]
    idle = sound.model_copy(update={"claims": tuple(claims)})
    assert (has_passed(tiny.POLICY, sound), has_passed(tiny.POLICY, idle)) == (True, False)


def test_the_size_asked_for_leaves_room_for_a_poor_draw():
    rng, pool, enough = np.random.default_rng(0), tiny.labelled(900, seed=0), []
    policy = tiny.POLICY.model_copy(update={"critical_risk": 0.05})
    least = max(each.least for each in needs(policy, pool) if each.bound.population == "critical")
    critical, others = np.flatnonzero(pool.labels == 2), np.flatnonzero(pool.labels != 2)
    for found in rng.binomial(500, 0.09, 60):
        sample = pool.subset(np.r_[critical[:found], others[: 500 - found]])
        further = round(500 * (growth(policy, sample, new_gates=False) - 1))
        enough.append(found + rng.binomial(further, 0.09) >= least)
    assert 0.8 < np.mean(enough) < 1
