"""Each job names a step, and that step does help."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import demur
from demur.evaluation.advice import on_result
from demur.reporting.summaries import written
from demur.schema.manifest import Policy
from demur.workflows.drift import drift
from support import tiny
from support.bundles import variant
from support.new_sites import wrapped, write_site

BRIGHTER = tiny.CENTRES + 38
SWAPPED = np.roll(tiny.CENTRES, 1, axis=0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return wrapped(tmp_path_factory.mktemp("home"))


@pytest.fixture
def run(home, tmp_path):
    """Run a job on a new sample of a site, and return its result."""
    seeds = iter(range(2, 99))

    def run(job, count=600, *, model=home, centres=tiny.CENTRES, noise=15, **options):
        seed = next(seeds)
        data = write_site(tmp_path / f"{seed}.npz", count, seed=seed, centres=centres, noise=noise)
        return job(model, data, out=tmp_path / f"new{seed}", **options)

    return run


def answered(result):
    return next((each.accept_rate for each in result.certificates if each.risk == 0.05), 0)


def number_asked_for(result):
    return int(re.search(r"Next: .*?about ([\d,]+)", result.summary[-1].note)[1].replace(",", ""))


def test_gates_that_stop_a_site_are_retuned_if_the_guesses_are_still_right(run):
    plain = run(demur.calibrate, centres=BRIGHTER)
    assert plain.next_step == "retune"
    retuned = run(demur.calibrate, centres=BRIGHTER, retune=True)
    assert retuned.next_step == "serve"
    assert answered(retuned) > answered(plain) + 0.1


def test_wrong_guesses_take_new_heads(run, home):
    for retune in (False, True):
        result = run(demur.calibrate, centres=SWAPPED, retune=retune)
        assert (result.certified, result.next_step) == (False, "adapt")
        assert f"demur adapt {home} DATA" in result.summary[-1].note
    assert answered(run(demur.adapt, centres=SWAPPED)) > 0.9


def test_classes_that_the_encoder_cannot_tell_apart_take_a_new_training(run):
    alike = [[120] * 3] * 3
    assert run(demur.adapt, centres=alike).next_step == "train"
    assert run(demur.adapt, 150, centres=alike).next_step == "label", "too few to tell"


def test_too_few_labels_are_told_how_many_more(run):
    few = run(demur.adapt, 240, centres=SWAPPED, risk=0.01)
    assert (few.certified, few.next_step) == (False, "label")
    assert 350 < (more := number_asked_for(few)) < 1500
    assert run(demur.adapt, 240 + more, centres=SWAPPED, risk=0.01).certified


def test_old_heads_that_are_no_worse_are_calibrated_instead(run):
    result = run(demur.adapt, 400, risk=0.01)
    assert (result.certified, result.next_step) == (False, "calibrate")
    assert run(demur.calibrate, 400, risk=0.01).certified


@pytest.mark.parametrize(
    ("centres", "step"),
    [
        (tiny.CENTRES, None),
        (tiny.CENTRES[[0, 0, 1]], "calibrate"),
        (tiny.CENTRES + np.array([[60], [0], [0]]), "retune"),
        (255 - tiny.CENTRES, "adapt"),
    ],
    ids=["same", "another mix", "some stopped", "foreign"],
)
def test_drift_names_a_step_without_labels(home, tmp_path, centres, step):
    with np.load(write_site(tmp_path / "site.npz", 500, seed=2, centres=centres)) as site:
        for row, image in enumerate(site["val_images"]):
            (tmp_path / f"{row}.png").write_bytes(tiny.encode(image))
    report = drift(home, [tmp_path])
    assert report.next_step == step
    assert (report.advice is None) == (step is None)


@pytest.mark.parametrize(("count", "step"), [(20, "label"), (400, "train")])
def test_only_a_sample_that_can_show_it_calls_a_model_too_poor(count, step):
    """Half of the labels are wrong, however sure the model is."""
    data = tiny.labelled(count, seed=5)
    data = replace(data, labels=(data.labels + np.arange(count) % 2) % 3)
    bundle = variant(policy=Policy(risk=0.3), calibration=data)
    splits = SimpleNamespace(data=data, calibration=data, sizes={})
    advice = on_result("new", bundle, "float32", splits)
    said = written(bundle, "new", advice.words)[-1].note
    assert advice.step == step
    assert ("better model" in said) == (step == "train")
    assert ("too small to tell" in said) == (step == "label")
