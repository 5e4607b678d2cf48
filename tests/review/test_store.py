"""The store's rules, on SQLite and on PostgreSQL."""

import random
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from PIL import Image
from sqlalchemy import func, select, text

from benchmarks.speed.review import fill
from demur.review import errors, lookups, tables
from demur.review.cases import Priority
from demur.review.database import Database
from demur.review.deletion import Deleted
from demur.schema.errors import UsageError
from support import tiny
from support.postgres import PASSWORD
from support.review import Store, fresh

STACK = tiny.encode(
    tiny.AMBIGUOUS, "TIFF", save_all=True, append_images=[Image.fromarray(tiny.AMBIGUOUS)]
)


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.reading() as connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.METADATA) == []


def test_replicas_that_start_together_make_one_store(location):
    def secret(_):
        with closing(Database(location)) as database:
            return database.secret

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(secret, range(4)))) == 1


def test_a_file_sent_again_is_one_case_even_in_one_batch_or_after_its_label(store):
    file = fresh(tiny.AMBIGUOUS)
    (id,) = {*store.add(file, 3), *store.add(file)}
    assert store.listed("open") == [id]
    assert lookups.read_image(store.database, id).data == file
    store.label([id], "red")
    store.add(file)
    assert (store.listed("open"), store.database.totals().image_bytes) == ([], len(file))


def test_a_correction_adds_a_row(store):
    (id,) = store.add()
    store.labelling.label(id, "RED", reviewer="Ada")
    case = store.labelling.label(id, "Other", reviewer="Bo")
    assert (case.state, case.label) == ("labelled", "other")
    assert [(row.label, row.reviewer) for row in case.labels] == [("red", "Ada"), ("other", "Bo")]
    with pytest.raises(UsageError, match="'pink' is not one of red, green, blue, other"):
        store.label([id], "pink")


def test_urgent_cases_come_first_then_the_oldest_and_audit_cases_are_not_starved(store):
    referred, audit = store.add(count=7), store.add(tiny.RED, 3, audit=True)
    urgent = store.add(count=10, call="urgent")
    order = [case.id for case in iter(store.labelling.lease, None)]
    assert [id for id in order if id not in audit] == urgent + referred
    assert [order.index(id) for id in audit] == [9, 13, 17]


def test_a_lease_that_is_asked_for_again_has_the_same_case(store):
    first, second, third = store.add(count=3)
    ask = partial(store.labelling.lease, lease="a" * 32)
    assert ask().id == first
    (urgent,) = store.add(call="urgent")
    assert [ask().id, store.labelling.lease().id] == [first, urgent]
    store.labelling.label(first, "red", reviewer="Ada", lease="a" * 32)
    assert [ask().id, ask(skip=[second]).id] == [second, third]


def test_a_lease_takes_as_many_steps_in_a_large_store_as_in_a_small_one(tmp_path, tiny_bundle):
    def steps(count):
        with Store(tmp_path / f"{count}.db", tiny_bundle) as store:
            fill(store.database, next(store.cases()), count=count)
            with store.database.reading() as connection:  # The pool's only one.
                connection.connection.set_progress_handler(partial((taken := []).append, 1), 1)
            for _ in range(8):
                store.labelling.lease()
            return len(taken)

    assert 1000 < steps(8000) == pytest.approx(steps(80), rel=0.1)


@pytest.mark.parametrize(
    ("image", "call", "priority"),
    [
        (tiny.RED, "urgent", "urgent"),
        (tiny.DARK, "urgent", "urgent"),
        (tiny.RED, "unsure", "referred"),
        (tiny.AMBIGUOUS, "clear", "referred"),
        (tiny.RED, "clear", "audit"),
    ],
)
def test_triage_sets_the_priority_whatever_the_action(sqlite, image, call, priority):
    assert next(sqlite.cases(image, call=call)).priority.name == priority


def test_a_label_sent_again_adds_nothing(store):
    store.add()
    case = store.labelling.lease()
    first, again = (
        store.labelling.label(case.id, "red", reviewer="Ada", lease=case.lease) for _ in range(2)
    )
    assert (first, len(first.labels)) == (again, 1)


def test_a_reviewer_finds_their_own_standing_labels_newest_first(store):
    mended, withdrawn, corrected, kept, theirs = store.add(count=5)
    store.label([mended, corrected, kept], "red")
    case = store.labelling.lease()
    store.labelling.label(withdrawn, "red", reviewer="Ada", lease=case.lease)
    store.labelling.undo(withdrawn, reviewer="Ada", lease=case.lease)
    store.label([corrected, theirs], "blue", "Bo")
    store.label([mended], "green")
    recent = lookups.recent_cases(store.database, reviewer="Ada", limit=9).cases
    assert [(each.id, each.label) for each in recent] == [(mended, "green"), (kept, "red")]


def test_an_abandoned_case_comes_back_and_its_first_holder_is_told(store, location, tiny_bundle):
    (id,) = store.add()
    with Store(location, tiny_bundle, lease_seconds=0) as hasty:
        abandoned = hasty.labelling.lease()
    assert (store.labelling.lease().id, store.labelling.lease()) == (id, None)
    with pytest.raises(errors.LeaseLostError):
        store.labelling.label(id, "red", reviewer="Ada", lease=abandoned.lease)


def test_undo_opens_the_case_again_for_the_same_reviewer_alone(store):
    store.add()
    case = store.labelling.lease()
    store.labelling.label(case.id, "red", reviewer="Ada", lease=case.lease)
    again = store.labelling.undo(case.id, reviewer="Ada", lease=case.lease)
    assert (again.state, [each.label for each in again.labels]) == ("open", ["red", None])
    assert store.labelling.lease() is None


def test_old_images_go_but_labels_stay_and_so_does_a_case_that_someone_waits_for(
    store, let_days_pass
):
    labelled, waiting = store.add(count=2)
    (urgent,), (audit,) = store.add(tiny.RED, call="urgent"), store.add(tiny.RED, audit=True)
    store.label([labelled], "red")
    let_days_pass(29)
    assert store.expire() == 0
    let_days_pass(400)
    assert store.expire() == 2
    states = [store.listed(state) for state in ("labelled", "expired", "open")]
    assert states == [[labelled], [audit], [waiting, urgent]]
    assert lookups.read_case(store.database, labelled).label == "red"
    with pytest.raises(errors.ImageGoneError):
        lookups.read_image(store.database, labelled)

    store.label([urgent], "blue")
    let_days_pass(14)
    assert store.expire() == 0  # A late label leaves time for an export.
    let_days_pass(2)
    assert store.expire() == 1


def test_the_store_remembers_its_limits(location, tiny_bundle, let_days_pass):
    with Store(location, tiny_bundle, keep_days=365, max_bytes=1 << 40) as store:
        store.label(store.add(), "red")
    let_days_pass(31)
    with Store(location, tiny_bundle) as store:
        assert (store.expire(), store.database.totals().max_bytes) == (0, 1 << 40)
    with Store(location, tiny_bundle, keep_days=30) as store:
        assert store.expire() == 1


def test_a_deleted_image_leaves_no_trace_in_sqlites_files(sqlite, tmp_path, let_days_pass):
    def is_on_disk():
        return any(b"a patient's name" in file.read_bytes() for file in tmp_path.iterdir())

    sqlite.label(sqlite.add(fresh(tiny.AMBIGUOUS) + b"a patient's name" * 1000), "red")
    assert is_on_disk()
    let_days_pass(31)
    sqlite.expire()
    assert not is_on_disk()


def test_at_the_limit_labelled_images_go_first_then_audit_ones_and_never_an_awaited_one(
    location, tiny_bundle
):
    def add(*, audit=False, size=1000):
        file = fresh(tiny.RED if audit else tiny.AMBIGUOUS).ljust(size)
        return store.intake.add([*store.cases(file, audit=audit)])[0]

    def held():
        with store.database.reading() as connection:
            holding = select(tables.cases.c.number).where(tables.cases.c.image_bytes > 0)
            return sorted(connection.scalars(holding))

    with Store(location, tiny_bundle, max_bytes=4000) as store:
        assert {add(audit=True), add(), add(), add()} == {"whole"}
        store.label(store.listed()[3:1:-1], "red")
        assert (add(size=3001), held()) == ("no room", [1, 2, 3, 4])  # Nothing goes in vain.
        assert (add(), held()) == ("whole", [1, 2, 4, 5])
        assert (add(audit=True), held()) == ("whole", [1, 2, 5, 6])
        assert (add(audit=True), held()) == ("no room", [1, 2, 5, 6])
        assert (add(), add(), add(), held()) == ("whole", "whole", "no room", [2, 5, 7, 8])
        assert store.deleted == {Deleted("room", True): 2, Deleted("room", False): 2}


def test_a_stack_is_stored_once_and_goes_with_the_last_of_its_frames(store, let_days_pass):
    first, second = (store.add(STACK, frame=frame)[0] for frame in range(2))
    assert store.database.totals().image_bytes == len(STACK)
    store.label([first], "red")
    let_days_pass(31)
    assert store.expire() == 1
    assert lookups.read_image(store.database, second)[:2] == (STACK, 1)
    store.label([second], "red")
    let_days_pass(31)
    assert (store.expire(), store.database.totals().image_bytes) == (1, 0)


def test_the_totals_match_the_rows_after_any_sequence_of_moves(
    location, tiny_bundle, let_days_pass
):
    rng, held, awaited = random.Random(0), [], set()
    files = [(fresh(each), None) for each in (tiny.AMBIGUOUS, tiny.RED) for _ in range(12)]
    files += [(STACK, frame) for frame in range(2)]

    def add():
        (file, frame), group = rng.choice(files), rng.choice([None, "a", "b"])
        (case,) = store.cases(file, frame=frame, group=group, audit=rng.random() < 0.5)
        if store.intake.add([case]) != ["no room"] and case.priority != Priority.audit:
            awaited.add(case.id)

    with Store(location, tiny_bundle, max_bytes=len(STACK) + 800) as store:
        desk = store.labelling
        moves = [
            *[add] * 3,
            lambda: held.extend(filter(None, [desk.lease()])),
            lambda: held and desk.release(held[-1].id, lease=held[-1].lease),
            lambda: held and desk.label(held[-1].id, "red", reviewer="A", lease=held[-1].lease),
            lambda: held and desk.undo(held[0].id, reviewer="A", lease=held.pop(0).lease),
            lambda: (let_days_pass(4), store.expire()),
        ]
        for _ in range(250):
            with suppress(errors.LeaseLostError, errors.ImageGoneError):
                rng.choice(moves)()
            with store.database.reading() as connection:
                rows = connection.execute(select(tables.cases)).all()
                size = connection.scalar(select(func.sum(func.length(tables.images.c.data))))
            totals, sizes = (
                store.database.totals(),
                {r.image_sha256: r.image_bytes for r in rows if r.image_bytes},
            )
            assert (totals.cases, totals.image_bytes) == (len(rows), size or 0)
            assert sum(sizes.values()) == totals.image_bytes <= totals.max_bytes
            assert +Counter(totals.open) == Counter(r.priority for r in rows if r.state == "open")
            assert sorted(r.turn for r in rows if r.turn) == [*range(1, totals.turns + 1)]
            assert not [r for r in rows if r.state == "expired" and r.id in awaited]
        assert {row.state for row in rows} == {"open", "labelled", "expired"}
        assert store.deleted


@pytest.mark.parametrize("password", ["p@ssword", "p@ss/word", "p@ss?word"])
def test_a_password_with_an_at_sign_is_not_shown(password):
    with pytest.raises(UsageError, match="%40") as refused:
        Database(f"postgresql://demur:{password}@127.0.0.1:1/cases")
    assert "word@" not in str(refused.value)


def test_a_store_of_a_newer_demur_is_refused(store, location):
    with store.database.writing() as (connection, _):
        connection.execute(text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(errors.ReviewStoreError, match="A newer demur wrote") as refused:
        Database(location)
    assert PASSWORD not in str(refused.value)


def test_a_file_that_holds_something_else_is_refused_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE patients (name)")
    for file, cause in ((notes, "not a database"), (other, "another program's database")):
        before = file.read_bytes()
        with pytest.raises(errors.ReviewStoreError, match=cause):
            Database(str(file))
        assert file.read_bytes() == before
