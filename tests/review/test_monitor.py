"""The live monitor: its formulas, its error rates by simulation, and what it reads."""

import numpy as np
import pytest

from demur.claims import sequential
from demur.claims.outcomes import Marks
from demur.claims.sequential import read_monitor
from support import tiny
from support.review import fresh


def outcomes(failed, unlabelled=False):
    return Marks(failed | unlabelled, ~failed | unlabelled, np.zeros_like(failed))


def runs(rate, *, count, labels=5000):
    return np.random.default_rng(0).random((count, labels)) < rate


def labels_to_refute(failed):
    for end in np.flatnonzero(failed) + 1:
        if read_monitor(outcomes(failed[:end]), level=0.01).verdict == "refuted":
            return end
    return np.inf


@pytest.mark.parametrize(("errors", "wealth"), [(4, 8.105888), (5, 28.310463)])
def test_the_wealth_after_100_labels(errors, wealth):
    failed = np.arange(100) >= 100 - errors
    assert sequential.peak_wealth_against(failed, level=0.01) == pytest.approx(wealth)


def test_the_shortcuts_agree_with_a_reading_after_every_label():
    against, bets_for = np.array([0.5, 1, 2, 4]), np.array([-0.25, -0.5, -0.75, -0.9])
    for failed in runs(0.025, count=5, labels=1500):
        excess = failed[:, None] - 0.01
        for peak, bets in (
            (sequential.peak_wealth_against, against),
            (sequential.peak_wealth_for, bets_for),
        ):
            highest = max(1, np.cumprod(1 + bets * excess, axis=0).mean(axis=1).max())
            assert peak(failed, level=0.01) == pytest.approx(highest)
        detector, alarms = 0, []
        for count, step in enumerate(1 + against * excess, 1):
            if (detector := (detector + 1) * step).mean() >= sequential.ALARM_AT:
                detector, alarms = 0, [*alarms, count]
        assert alarms
        assert sequential.alarm_times(failed, level=0.01) == alarms


def test_a_rate_at_the_certified_one_is_seldom_refuted_or_confirmed_however_often_it_is_read():
    """A peak is the most that any reading could have seen."""
    for peak in (sequential.peak_wealth_against, sequential.peak_wealth_for):
        share = np.mean([peak(failed, level=0.01) >= 20 for failed in runs(0.01, count=2000)])
        print(f"{peak.__name__}: {share:.1%} of runs")
        assert 0.01 < share <= 0.05


@pytest.mark.slow
def test_three_times_the_certified_rate_is_refuted_within_300_labels():
    median = np.median([labels_to_refute(failed) for failed in runs(0.03, count=300)])
    print(f"median: {median} labels")
    assert median <= 300


def test_the_alarm_hears_a_change_that_a_good_past_hides_from_the_verdict():
    rate = np.repeat([0.003, 0.03], [5000, 1000])
    readings = [
        read_monitor(outcomes(run), level=0.01) for run in runs(rate, count=50, labels=6000)
    ]
    assert sum(each.alarm for each in readings) >= 47
    assert not any(each.verdict == "refuted" for each in readings)
    assert not any(each.alarm and each.verdict == "confirmed" for each in readings)
    alarms = sum(
        len(sequential.alarm_times(failed, level=0.01)) for failed in runs(0.01, count=200)
    )
    assert alarms <= 200 * 5000 / sequential.ALARM_AT


def test_after_an_alarm_only_new_labels_confirm_again():
    past = np.repeat([False, True], [20_000, 6])
    at_the_limit = np.arange(1500) % 100 == 99
    for later, verdict in ((at_the_limit, "watching"), (np.zeros(1500, bool), "confirmed")):
        reading = read_monitor(outcomes(np.append(past, later)), level=0.01)
        assert (reading.verdict, reading.alarm) == (verdict, False)


def test_a_missing_label_helps_neither_verdict():
    """People skip the hard images, or label them first."""
    place = np.arange(1000)
    clean, bad = outcomes(place < 0, place % 20 == 0), outcomes(place % 100 == 0, place % 100 > 0)
    assert {read_monitor(each, level=0.01).verdict for each in (clean, bad)} == {"watching"}


@pytest.mark.parametrize("level", [0.25, 0.5, 0.9])
def test_a_high_level_is_tested_too(level):
    assert read_monitor(outcomes(np.ones(300, bool)), level=level).verdict == "refuted"


@pytest.mark.slow
def test_with_a_quarter_of_the_audit_cases_labelled_it_is_valid_and_still_sees(
    sqlite, let_days_pass
):
    """The store never reads a truth, so one real run of its queue serves every simulated run."""
    rng, store, accepted, is_urgent, labelled = np.random.default_rng(0), sqlite, [], {}, []
    for _ in range(12):  # Days, in which reviewers label the urgent cases and some of the others.
        cases = [*store.cases(tiny.RED, 380, audit=True)]
        accepted += [case.id for case in cases]
        cases += store.cases(tiny.AMBIGUOUS, 20, audit=True, call="urgent")
        cases = [cases[place] for place in rng.permutation(400)]
        store.intake.add(cases)
        is_urgent |= {case.id: not case.priority for case in cases}
        for _ in range(100):
            store.label([id := store.labelling.lease().id], "red")
            labelled.append(id)
        let_days_pass(3)
        store.expire()
    assert len({*labelled}) == len(is_urgent) / 4

    sample = store.sample()
    count = sum(not is_urgent[id] for id in sample)
    reading = store.monitor(store.follow()).risk
    assert (reading.labels, reading.unlabelled, count > 900) == (count, 0, True)

    def share_refuted(failures):
        return np.mean([sequential.peak_wealth_against(f, level=0.01) >= 20 for f in failures])

    wrongly = share_refuted(runs(0.01, count=2000, labels=count))
    places = np.flatnonzero([not is_urgent[id] for id in sample])
    ends = [labels_to_refute(failed) for failed in runs(0.03, count=200, labels=count)]
    median = places[int(np.median(ends))]
    print(f"1% is refuted in {wrongly:.1%} of runs, and 3% after a median of {median} labels")
    assert (wrongly <= 0.05, median <= 300) == (True, True)

    # To count every drawn case, and the unlabelled ones as right, would be blind.
    has_label = np.isin(accepted, labelled)
    assert share_refuted(runs(0.03, count=200, labels=len(accepted)) & has_label) < 0.5
    # To count every label would fill the sample with the cases that were withheld.
    shares = [np.mean([is_urgent[id] for id in ids]) for ids in (sample, labelled)]
    assert shares == [pytest.approx(0.05, abs=0.02), pytest.approx(0.2)]


def test_it_counts_one_image_of_a_group_since_counting_all_would_refute_a_sound_model(sqlite):
    for group in range(20):
        sqlite.label(sqlite.add(tiny.RED, 5, audit=True, group=str(group)), "red")
    assert sqlite.monitor(sqlite.follow()).risk.labels == 20
    groups = runs(0.01, count=500, labels=1000)
    one, every = (
        np.mean([sequential.peak_wealth_against(f.repeat(n), level=0.01) >= 20 for f in groups])
        for n in (1, 5)
    )
    assert one <= 0.05 < 0.25 < every


def test_it_reads_each_audit_file_once_and_follows_a_mended_slip(store):
    sample, file = store.follow, fresh(tiny.RED)

    def counts(sample):
        monitor = store.monitor(sample)
        return [(each.labels, each.errors) for each in (monitor.risk, monitor.critical)]

    followed = sample()
    accepted = store.add(file, 2, audit=True) + store.add(file, audit=True)
    withheld = store.add(tiny.AMBIGUOUS, audit=True)
    assert counts(followed) == [(0, 0), (0, 0)]
    store.label([*accepted, *withheld, *store.add(tiny.AMBIGUOUS, 5)], "blue")
    assert counts(followed) == counts(sample()) == [(1, 1), (2, 1)]
    store.label(accepted, "red")
    assert counts(followed) == counts(sample()) == [(1, 0), (1, 0)]
    assert counts(sample("another")) == [(0, 0), (0, 0)]
