"""What `--review` costs a server, and how leasing a case scales with the store."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import demur
from benchmarks.serving import Started, serve_demur, started
from benchmarks.speed.load import wrk
from benchmarks.speed.workload import Workload
from demur.datasets import find_images
from demur.review import tables
from demur.review.cases import NewCase, Priority, Upload, priority_of
from demur.review.database import Database
from demur.review.intake import Intake
from demur.review.labelling import Labelling

STORED = (1_000, 1_000_000)
_ROWS_AT_ONCE = 20_000
_LEASES = 200


def review(
    workload: Workload, images: Path, work: Path, *, rounds: int, seconds: int
) -> dict[str, Any]:
    """On all the images, and on those that need no case. Of each, 2% are drawn for the audit."""
    files = find_images([images])
    answers = zip(files, demur.load(workload.model).predict_many(files), strict=True)
    easy = [file for file, each in answers if priority_of(each.model_dump()) == Priority.audit]
    measured = {
        name: serving(workload, chosen, work / f"{name}.db", rounds=2 * rounds, seconds=seconds)
        for name, chosen in (("no_case", easy), ("serving", files))
    }
    return measured | {"needing_a_case": round(1 - len(easy) / len(files), 3)}


def shares_kept(measured: Mapping[str, Mapping[str, list[float]]]) -> list[float]:
    plain, stored = (measured[name]["per_second"] for name in ("plain", "review"))
    return [after / before for before, after in zip(plain, stored, strict=True)]


def serving(
    workload: Workload, files: Sequence[Path], store: Path, *, rounds: int, seconds: int
) -> dict[str, dict[str, list[float]]]:
    """Two servers in turn. No file is sent twice, because a repeat is not stored again."""
    flags = {"plain": (), "review": ("--review", str(store))}
    results: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in flags}
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(
                started(serve_demur(workload.model, "--workers", "2", *more), probe="/readyz")
            )
            for name, more in flags.items()
        }
        for turn, name in enumerate([*servers] * (rounds + 1)):
            url, before = servers[name].url + workload.route, _cpu_seconds(servers[name])
            run = wrk(url, files, connections=32, seconds=seconds, distinct=True)
            if turn >= len(servers):  # The first round warms up.
                used, answered = (
                    _cpu_seconds(servers[name]) - before,
                    run["requests"] - run["refused"],
                )
                results[name]["per_second"].append(round(answered / run["seconds"], 1))
                results[name]["cpu_ms"].append(round(1e3 * used / answered, 3))
                results[name]["failed"].append(run["refused"] + run["lost"])
    with closing(Database(str(store))) as database:
        results["review"]["cases"].append(database.totals().cases)
    return {name: dict(figures) for name, figures in results.items()}


def leasing(workload: Workload, work: Path) -> list[float]:
    """The median milliseconds for a lease from each new store, once it has its `STORED` cases."""
    answer = demur.load(workload.model).predict(workload.jpeg).model_dump()
    case = NewCase(
        "0" * 32, Upload(b".", ""), workload.info, None, answer, False, Priority.referred
    )
    with ExitStack() as stack:
        stores = [stack.enter_context(closing(Database(str(work / f"{n}.db")))) for n in STORED]
        for database, count in zip(stores, STORED, strict=True):
            fill(database, case, count=count)
        times: list[list[float]] = [[] for _ in stores]
        for _ in range(_LEASES):
            for database, own in zip(stores, times, strict=True):
                began = time.perf_counter()
                assert Labelling(database, lease_seconds=300).lease()
                own.append(time.perf_counter() - began)
    return [round(1e3 * median(each), 3) for each in times]


def fill(database: Database, case: NewCase, *, count: int) -> None:
    """Copy a case's rows, without its image. The older half is labelled, and 1 in 4 is audit."""
    Intake(database).add([case])
    with database.writing() as (connection, totals):
        first = connection.execute(tables.cases.select()).one()._asdict()
        answer = connection.execute(tables.answers.select()).one()._asdict() | {"answer": "{}"}
        del answer["number"]
        for start in range(2, count + 1, _ROWS_AT_ONCE):
            rows = []
            for number in range(start, min(start + _ROWS_AT_ONCE, count + 1)):
                is_audit, is_open = number % 4 == 0, number > count // 2
                priority = Priority.audit if is_audit else Priority.referred
                totals.count_open(priority, is_open)
                own = {"number": number, "id": f"{number:032x}", "priority": priority.value}
                rows.append(
                    first | own | {"audit": is_audit, "state": "open" if is_open else "labelled"}
                )
            connection.execute(tables.cases.insert(), rows)
            copies = [answer | {"case_number": row["number"]} for row in rows]
            connection.execute(tables.answers.insert(), copies)
        totals.cases = count


def _cpu_seconds(server: Started) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in psutil.Process(server.pid).children())
