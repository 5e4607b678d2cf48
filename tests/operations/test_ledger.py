from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from demur.server.ledger import SECONDS_TO_FORGET, Ledger
from demur.server.tally import Series


def readings(count):
    return {Series("demur_decisions", (), False): [count], Series("demur_workers", (), True): [1]}


def totals(ledger):
    families = text_string_to_metric_families(ledger.exposition().decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values["demur_decisions_total"], values["demur_workers"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1))
def test_reports_add_up(steps):
    ledger, counts = Ledger(), {}
    for replica, more in steps:
        is_first = replica not in counts
        counts[replica] = counts.get(replica, 0) + more
        ledger.enter(replica, readings(counts[replica]), is_first=is_first, now=0)
    assert totals(ledger) == (sum(counts.values()), len(counts))


def test_a_dead_replicas_counts_stay_and_its_gauges_go():
    ledger = Ledger()
    ledger.enter("dead", readings(5), is_first=True, now=0)
    ledger.enter("live", readings(2), is_first=True, now=SECONDS_TO_FORGET)
    assert totals(ledger) == (7, 1)


def test_a_new_ledger_does_not_count_old_answers_again():
    ledger = Ledger()
    ledger.enter("old", readings(1000), is_first=False, now=0)
    ledger.enter("old", readings(1003), is_first=False, now=1)
    assert totals(ledger) == (3, 1)
