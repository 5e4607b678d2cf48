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
from sqlalchemy import func, select, text

from benchmarks.speed.review import fill
from demur.review import errors, intake, lookups, tables
from demur.review.database import Database
from demur.schema.errors import UsageError
from support import tiny
from support.postgres import PASSWORD
from support.review import Store, fresh


def listed(store, state=None):
    page = lookups.list_cases(store.database, state=state, after=0, limit=1000)
    return [case.id for case in page.cases]


def let_days_pass(monkeypatch, days):
    later = intake.time() + days * 86_400
    monkeypatch.setattr(intake, "time", lambda: later)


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
    assert listed(store, "open") == [id]
    assert lookups.read_image(store.database, id).data == file
    store.label([id], "red")
    store.add(file)
    assert (listed(store, "open"), store.database.totals().image_bytes) == ([], len(file))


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
    urgent = store.add(count=10, urgent=True)
    order = [case.id for case in iter(store.labelling.lease, None)]
    assert [id for id in order if id not in audit] == urgent + referred
    assert [order.index(id) for id in audit] == [9, 13, 17]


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


def test_an_audit_case_hides_its_answer_until_it_has_a_label(store):
    (id,) = store.add(audit=True)
    assert store.labelling.lease().answer is None
    assert store.labelling.label(id, "red", reviewer="Ada").answer["decision"]["action"] == "refer"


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


def test_old_images_go_and_labels_stay(store, monkeypatch):
    labelled, waiting = store.add(count=2)
    store.label([labelled], "red")
    let_days_pass(monkeypatch, 29)
    (recent,) = store.add()
    assert store.intake.expire() == 0
    let_days_pass(monkeypatch, 2)
    assert store.intake.expire() == 2
    states = [listed(store, state) for state in ("labelled", "expired", "open")]
    assert states == [[labelled], [waiting], [recent]]
    assert lookups.read_case(store.database, labelled).label == "red"
    with pytest.raises(errors.ImageGoneError):
        lookups.read_image(store.database, labelled)


def test_a_deleted_image_leaves_no_trace_in_sqlites_files(tmp_path, tiny_bundle, monkeypatch):
    def is_on_disk():
        return any(b"a patient's name" in file.read_bytes() for file in tmp_path.iterdir())

    with Store(tmp_path / "cases.db", tiny_bundle) as store:
        store.add(fresh(tiny.AMBIGUOUS) + b"a patient's name" * 1000)
        assert is_on_disk()
        let_days_pass(monkeypatch, 31)
        store.intake.expire()
        assert not is_on_disk()


def test_at_the_limit_new_images_are_refused_until_old_ones_go(location, tiny_bundle, monkeypatch):
    with Store(location, tiny_bundle, max_bytes=2 * len(fresh(tiny.AMBIGUOUS))) as store:
        cases = [*store.cases(count=3)]
        results = store.intake.add([*cases, cases[0]])
        assert [bool(each) for each in results] == [False, False, True, False]
        with pytest.raises(errors.ReviewStoreFullError):
            store.intake.check()
        let_days_pass(monkeypatch, 31)
        store.intake.expire()
        store.intake.check()
        assert store.intake.add(cases[2:]) == [None]


def test_the_totals_match_the_rows_after_any_sequence_of_moves(store, monkeypatch):
    rng, files, held = random.Random(0), [fresh(tiny.AMBIGUOUS) for _ in range(12)], []
    labelling = store.labelling
    moves = [
        lambda: store.add(rng.choice(files), audit=rng.random() < 0.3, urgent=rng.random() < 0.2),
        lambda: held.extend(filter(None, [labelling.lease()])),
        lambda: held and labelling.release(held[-1].id, lease=held[-1].lease),
        lambda: held and labelling.label(held[-1].id, "red", reviewer="A", lease=held[-1].lease),
        lambda: held and labelling.undo(held[0].id, reviewer="A", lease=held.pop(0).lease),
        lambda: (let_days_pass(monkeypatch, 7), store.intake.expire()),
    ]
    for _ in range(150):
        with suppress(errors.LeaseLostError, errors.ImageGoneError):
            rng.choice(moves)()
        with store.database.reading() as connection:
            rows = connection.execute(select(tables.cases)).all()
            size = connection.scalar(select(func.sum(func.length(tables.images.c.data))))
        totals = store.database.totals()
        assert (totals.cases, totals.image_bytes) == (len(rows), size or 0)
        assert +Counter(totals.open) == Counter(r.priority for r in rows if r.state == "open")
    assert {row.state for row in rows} == {"open", "labelled", "expired"}


def test_a_store_of_a_newer_demur_is_refused(store, location):
    with store.database.reading() as connection:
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
