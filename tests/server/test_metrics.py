import asyncio
import gc
import mmap
from collections import Counter
from itertools import product
from time import thread_time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from demur.policy.drift import ALERT, drift_limit
from demur.server.metrics.families import PREDICTIONS, exposition
from demur.server.metrics.instruments import Family, Histogram, add_up
from demur.server.metrics.store import SIZE, MetricStore
from support import tiny


def snapshot(server):
    return {(s.name, *sorted(s.labels.items())): s.value for s in server.samples()}


def test_the_metrics_are_the_sum_of_the_answers(server):
    images = [*tiny.draw(60, seed=9)[0], tiny.FOREIGN, tiny.DARK, tiny.AMBIGUOUS]
    before = snapshot(server)
    answers = server.predict_batch([*map(tiny.encode, images), b"?"]).json()["results"][:-1]
    after = snapshot(server)

    def rise(name, **labels):
        keys = [key for key in after if key[0] == name and set(labels.items()) <= set(key)]
        return sum(after[key] - before[key] for key in keys)

    assert after.keys() == before.keys()
    actions = Counter(answer["decision"]["action"] for answer in answers)
    assert len(actions) == 3
    for action, count in actions.items():
        assert rise("demur_decisions_total", model="tiny", action=action) == count
    for reason, count in Counter(r for a in answers for r in a["decision"]["reasons"]).items():
        assert rise("demur_reasons_total", reason=reason) == count
    for name, count in Counter(answer["best_guess"] for answer in answers).items():
        assert rise("demur_predictions_total", **{"class": name}) == count
        doubt = sum(answer["uncertainty"]["per_class"][name]["c"] for answer in answers)
        assert rise("demur_class_uncertainty_nats_total", **{"class": name}) == pytest.approx(doubt)
    low = sum(answer["ood"]["p_value"] <= 0.05 for answer in answers)
    assert rise("demur_ood_p_value_bucket", le="0.05") == low > 0
    for part in ("aleatoric", "epistemic"):
        total = sum(answer["uncertainty"][part] for answer in answers)
        assert rise(f"demur_{part}_nats_sum") == pytest.approx(total)
    assert rise("demur_stage_seconds_count", stage="decode") == rise("demur_batch_size_sum") == 63
    assert rise("demur_request_seconds_count") == 1
    assert rise("demur_errors_total") == rise("demur_errors_total", code="unsupported_image") == 1


def test_the_gauges_describe_the_certificate(server):
    info = server.http.get("/v1/models/tiny").json()
    (certificate,) = (each for each in info["certificates"] if each["risk"] == 0.05)
    labels = {"model": "tiny", "version": info["version"]}
    assert server.metric("demur_certified_risk", **labels) == 0.05
    for bound, level in {"errors": 0.05, "critical_misses": 0.1}.items():
        assert server.metric("demur_certified_bound", bound=bound, **labels) == level
    accept_rate = certificate["accepted"] / certificate["units"]
    assert server.metric("demur_expected_accept_rate", **labels) == accept_rate
    limit = drift_limit(np.arange(2, 902) / 901, chance=ALERT)
    assert server.metric("demur_drift_limit", **labels) == limit
    assert server.metric("demur_expected_class_share", **labels) == pytest.approx(1)
    assert server.metric("demur_model_info", **labels, device="cpu", runtime="onnx") == 1
    assert server.metric("demur_model_info", model='é "2"') == 1


def test_unknown_models_and_routes_create_no_series(server):
    before = snapshot(server).keys()
    server.predict(b"", model="made-up")
    server.http.get("/made-up")
    assert snapshot(server).keys() == before


def scraped(families, workers):
    return text_string_to_metric_families("".join(add_up(families, workers)))


@given(st.text())
def test_any_text_stays_one_label(text):
    counter, store = Family("c", "counter", ""), MetricStore()
    counter.cells(store, {"class": text, "model": "m"})[0] = 1e20
    (metric,) = scraped([counter], [store.read()])
    assert [each[:3] for each in metric.samples] == [
        ("c_total", {"class": text, "model": "m"}, 1e20)
    ]


def test_a_long_scrape_gives_requests_their_turns():
    store = MetricStore()
    for source, name in product(range(21), range(500)):
        PREDICTIONS.cells(store, {"source": str(source), "class": str(name)})

    async def turns():
        scrape, longest = asyncio.create_task(exposition([store.read()])), 0
        while not scrape.done():
            began = thread_time()
            await asyncio.sleep(0)
            longest = max(longest, thread_time() - began)
        return scrape.result(), longest

    gc.disable()  # A worker has frozen what the test run has piled up.
    try:
        text, longest = asyncio.run(turns())
    finally:
        gc.enable()
    assert text.count(b"demur_predictions_total{") == 10_500
    assert longest < 0.03


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-1, 0, 0.05, 0.07, 1, 3]))))
def test_histograms_add_up_across_workers(observations):
    family = Family("x", "histogram", "", edges=(0, 0.05, 1))
    stores = [MetricStore() for _ in range(3)]
    histograms = [Histogram(family, each, {}) for each in stores]
    for worker, value in observations:
        histograms[worker].observe(value)
    (metric,) = scraped([family], [each.read() for each in stores])
    values = [value for _, value in observations]
    buckets = [sum(value <= edge for value in values) for edge in (0, 0.05, 1, 99)]
    expected = [*buckets, len(values), pytest.approx(sum(values))]
    assert [sample.value for sample in metric.samples] == expected


def test_a_successor_keeps_the_counts_and_drops_the_gauges():
    counter, gauge = Family("c", "counter", ""), Family("g", "gauge", "")
    memory = mmap.mmap(-1, SIZE)
    first = MetricStore(memory)
    counter.cells(first, {})[0] += 2
    gauge.cells(first, {"version": "old"})[0] = 1
    MetricStore(memory).clear_gauges()
    second = MetricStore(memory)
    gauge.cells(second, {"version": "new"})[0] = 1
    counter.cells(second, {})[0] += 3
    metrics = scraped([counter, gauge], [first.read()])
    found = [(sample.labels, sample.value) for metric in metrics for sample in metric.samples]
    assert found == [({}, 5), ({"version": "new"}, 1)]


def test_dropped_series_make_room_and_readers_follow():
    counter, memory = Family("c", "counter", ""), mmap.mmap(-1, SIZE)
    writer, reader = MetricStore(memory), MetricStore(memory)
    lasting = counter.cells(writer, {})
    in_flight = counter.cells(writer, {"version": "dropped while in use"})
    for version in map(str, range(200)):
        counter.cells(writer, {"version": version})[0] += 7
        writer.drop(lambda series: series.label("version") not in (None, version))  # noqa: B023
        lasting[0] += 1
        in_flight[0] += 1
        if int(version) % 3:
            found = {series.label("version"): values for series, values in reader.read().items()}
            assert found == {None: [int(version) + 1], version: [7]}
    assert not any(memory[100:10_000])
