import asyncio

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from demur.server.metrics.replicas import SECONDS_TO_FORGET, ReplicaMetrics
from demur.server.metrics.store import MetricKey


def readings(count):
    return {
        MetricKey("demur_decisions", (), False): [count],
        MetricKey("demur_workers", (), True): [1],
    }


def totals(metrics):
    families = text_string_to_metric_families(asyncio.run(metrics.exposition()).decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values["demur_decisions_total"], values["demur_workers"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1))
def test_reports_add_up(steps):
    metrics, counts = ReplicaMetrics(), {}
    for replica, more in steps:
        is_first = replica not in counts
        counts[replica] = counts.get(replica, 0) + more
        asyncio.run(metrics.add(replica, readings(counts[replica]), is_first=is_first))
    assert totals(metrics) == (sum(counts.values()), len(counts))


def test_a_dead_replicas_counts_stay_and_its_gauges_go():
    metrics = ReplicaMetrics(clock=iter([0, SECONDS_TO_FORGET]).__next__)
    asyncio.run(metrics.add("dead", readings(5), is_first=True))
    asyncio.run(metrics.add("live", readings(2), is_first=True))
    assert totals(metrics) == (7, 1)


def test_a_new_total_does_not_count_old_answers_again():
    metrics = ReplicaMetrics()
    asyncio.run(metrics.add("old", readings(1000), is_first=False))
    asyncio.run(metrics.add("old", readings(1003), is_first=False))
    assert totals(metrics) == (3, 1)
