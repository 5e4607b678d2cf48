import numpy as np
import pytest

from demur import load
from demur.claims.binomial import upper_bound
from demur.evaluation.class_mix import weighted_upper_bound
from support import tiny


@pytest.fixture
def at_mix(demur, tiny_bundle, colours):
    return lambda mix: demur("evaluate", tiny_bundle, colours, "--json", "--prevalence", mix)


def test_reweighting_equals_repeating_images(at_mix, tiny_bundle):
    images, labels = tiny.draw(600, seed=7)
    answers = load(tiny_bundle).predict_many(images, channels="rgb")
    copies = {"red": 7, "green": 1, "blue": 2}
    truths = [tiny.CLASSES[label] for label in labels]
    pairs = [(t, a) for t, a in zip(truths, answers, strict=True) for _ in range(copies[t])]

    found = at_mix("red=0.7, green = 10%").json()["prevalence"]
    assert found["mix"] == pytest.approx({"red": 0.7, "green": 0.1, "blue": 0.2})
    assert found["accuracy"] == pytest.approx(np.mean([a.best_guess == t for t, a in pairs]))
    referred = np.mean([a.decision.action == "refer" for _, a in pairs])
    assert found["decisions"]["actions"]["refer"] == pytest.approx(referred)
    wrong_greens = np.mean([t != "green" for t, a in pairs if a.label == "green"])
    assert found["classes"][1]["false_labels"]["share"] == pytest.approx(wrong_greens)
    (served,) = (each for each in found["certificates"] if each["risk"] == 0.05)
    assert served["bounds"]["errors"]["share"] == pytest.approx(
        np.mean([a.label != t for t, a in pairs if a.label])
    )
    missed = np.mean([a.label in ("red", "green") for t, a in pairs if t == "blue"])
    assert served["bounds"]["critical_misses"]["share"] == pytest.approx(missed)


@pytest.mark.parametrize(
    ("mix", "cause"),
    [
        ("red=60", "a=0.6 or a=60%"),
        ("red=nan", "a=0.6 or a=60%"),
        ("red", "CLASS=SHARE"),
        ("", "CLASS=SHARE"),
        ("pink=0.5", "names pink"),
        ("red=0.1,red=0.2", "twice"),
        ("red=0.7,green=0.7", "adds up to 140.0%"),
        ("red=0.2,green=0.2,blue=0.2", "adds up to 60.0%"),
    ],
)
def test_a_mix_that_makes_no_sense_is_refused(at_mix, mix, cause):
    run = at_mix(mix)
    assert (run.code, cause in run.err) == (2, True), run.err


def test_a_class_with_no_images_cannot_be_given_a_share(demur, tiny_bundle, tmp_path):
    tiny.write_class_folders(tmp_path, 2, seed=8)
    run = demur("evaluate", tiny_bundle, tmp_path, "--prevalence", "blue=0.1")
    assert (run.code, "has blue, but the data has no such image" in run.err) == (2, True)


def test_at_the_data_s_own_mix_the_bound_is_close_to_the_exact_one():
    labels, wrong = np.arange(2000) % 2, np.arange(2000) < 20
    alone = {"among": np.ones(2000, bool), "groups": np.arange(2000)}
    bound = weighted_upper_bound(np.array([0.5, 0.5]), labels, wrong, **alone)
    assert bound == pytest.approx(upper_bound(errors=20, units=2000), rel=0.01)


@pytest.mark.parametrize("counts", [(1000, 1000), (30, 2000), (2000, 30)])
def test_the_bound_holds_in_95_per_cent_of_draws(counts):
    rng = np.random.default_rng(0)
    mix, answered, error = np.array([0.8, 0.2]), np.array([0.7, 0.95]), np.array([0.04, 0.01])
    truth = (mix * answered) @ error / (mix @ answered)
    labels = np.repeat([0, 1], counts)
    bounds = [
        weighted_upper_bound(
            mix,
            labels,
            rng.random(len(labels)) < error[labels],
            among=rng.random(len(labels)) < answered[labels],
            groups=np.arange(len(labels)),
        )
        for _ in range(1000)
    ]
    assert np.mean(np.array(bounds) >= truth) >= 0.94
    assert np.median(bounds) < 6 * truth


def test_the_bound_holds_for_images_where_large_groups_fail_most_and_together():
    rng, mix, held = np.random.default_rng(0), np.array([0.8, 0.2]), []
    truth = (0.2 * 8 * 0.1 + 0.8 * 0.01) / (0.2 * 8 + 0.8)
    for _ in range(1000):
        is_large = rng.random(300) < 0.2
        groups = np.repeat(np.arange(300), np.where(is_large, 8, 1))
        wrong = (rng.random(300) < np.where(is_large, 0.1, 0.01))[groups]
        every = np.ones(len(groups), bool)
        bound = weighted_upper_bound(mix, groups % 2, wrong, among=every, groups=groups)
        held.append(truth <= bound)
    assert 0.94 <= np.mean(held) < 1
