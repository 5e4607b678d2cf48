"""Which cases join the audit sample, when reviewers are behind and label referrals first."""

from collections import Counter

import pytest

from demur.review import lookups
from support import tiny


def label_next(store, label="red"):
    case = store.labelling.lease()
    store.labelling.label(case.id, label, reviewer="Ada", lease=case.lease)
    return case.id


def test_an_urgent_case_is_labelled_early_and_its_label_waits_for_its_turn(store):
    accepted = store.add(tiny.RED, 2, audit=True)
    (urgent,), (last,) = store.add(audit=True, call="urgent"), store.add(tiny.RED, audit=True)
    assert (label_next(store, "blue"), store.sample()) == (urgent, {})
    assert [label_next(store), label_next(store)] == accepted
    assert [*store.sample().items()] == [*((id, "red") for id in accepted), (urgent, "blue")]
    assert label_next(store) == last


def test_one_whose_turn_never_came_leaves_by_age_even_if_it_is_open_or_labelled(
    store, let_days_pass
):
    store.add(tiny.RED, audit=True)
    early, late = store.add(count=2, audit=True)
    store.label([early], "red")
    let_days_pass(31)
    store.expire()
    (new,) = store.add(tiny.RED, audit=True)
    assert [label_next(store), label_next(store)] == [late, new]
    assert [*store.sample()] == [new]


def test_a_skipped_case_stays_in_the_sample_and_goes_to_the_next_reviewer(store):
    skipped, second, _ = store.add(tiny.RED, 3, audit=True)
    store.labelling.release(skipped, lease=store.labelling.lease().lease)
    assert store.labelling.lease(skip=[skipped]).id == second
    assert store.sample() == {skipped: None, second: None}
    assert store.labelling.lease().id == skipped


def test_under_a_backlog_the_sample_follows_the_last_day(store, let_days_pass):
    old = store.add(tiny.RED, 3, audit=True)
    let_days_pass(2)
    new = store.add(tiny.RED, 2, audit=True)
    assert [label_next(store) for _ in range(5)] == [old[0], *new, old[2], old[1]]


def test_a_program_that_labels_by_id_fills_the_sample_too(store):
    ids = store.add(tiny.RED, 2, audit=True) + store.add(count=2, audit=True)
    store.label(ids[::-1], "red")
    assert [*store.sample()] == ids


def test_a_group_has_one_turn_which_goes_to_any_of_its_images_alike(sqlite):
    groups = [sqlite.add(tiny.RED, 3, audit=True, group=f"patient {n}") for n in range(90)]
    offered = [label_next(sqlite) for _ in groups]
    places = Counter(group.index(id) for group, id in zip(groups, offered, strict=True))
    assert min(places[place] for place in range(3)) >= 8
    sqlite.add(tiny.RED, audit=True, group="patient 0")
    sqlite.label(sqlite.listed("open"), "red")
    assert [*sqlite.sample()] == offered


def test_no_route_of_the_store_shows_an_audit_cases_answer(store):
    (id,) = store.add(audit=True)
    case, desk = store.labelling.lease(), store.labelling
    seen = [
        case,
        desk.label(id, "red", reviewer="Ada", lease=case.lease),
        lookups.read_case(store.database, id),
        *lookups.recent_cases(store.database, reviewer="Ada", limit=1).cases,
        desk.renew(id, lease=case.lease),
        desk.undo(id, reviewer="Ada", lease=case.lease),
    ]
    assert [each.answer for each in seen] == [None] * 6


@pytest.mark.parametrize(
    ("reviewer", "days", "counted"), [("Ada", 0.01, "green"), ("Ada", 1, "red"), ("Bo", 0, "red")]
)
def test_only_a_slip_that_is_mended_soon_changes_the_label_that_counts(
    sqlite, let_days_pass, reviewer, days, counted
):
    (id,) = sqlite.add(tiny.RED, audit=True)
    label_next(sqlite, "red")
    let_days_pass(days)
    sqlite.label([id], "green", reviewer)
    assert sqlite.sample() == {id: counted}
    assert lookups.read_state(sqlite.database, id).label == "green"
