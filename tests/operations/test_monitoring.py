"""Real Prometheus, with the shipped configuration, against a real server under traffic."""

import json
import math
import re

import pytest
import yaml

from demur.bundle.store import read_bundle, write_bundle
from demur.policy.drift import LOW_P_VALUE, WINDOW
from support import tiny, tracks
from support.programs import ROOT, run
from support.prometheus import PROMETHEUS, scraping
from support.review import fresh, label_all
from support.server import serve, wait_until

GRAFANA = ROOT / "docker/grafana"
RULES = yaml.safe_load((PROMETHEUS / "rules.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((GRAFANA / "dashboards/demur.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def send_drifted_traffic(server):
    """A fifth is foreign, and one file in each batch is no image."""
    files = [*map(tiny.encode, [*tiny.draw(40, seed=9)[0], *[tiny.FOREIGN] * 10]), b"text"]
    for _ in range(12):
        server.predict_batch(files, source="bench").raise_for_status()


def send_series(server):
    route, frames = "/v1/models/series/predict/series", [("files", tiny.encode(tiny.RED))]
    for _ in range(WINDOW):
        server.http.post(route, files=frames, params={"source": "bench"}).raise_for_status()


@pytest.fixture(scope="module")
def query(tiny_bundle, series_bundle, sites_bundle, tmp_path_factory):
    store = tmp_path_factory.mktemp("review") / "cases.db"
    options = "--workers", "2", "--sources", "bench", "--review", store, "--audit-share", 1
    listed, both = tracks.examples(400, seed=3, frames=2), store.with_name("both")
    write_bundle(tracks.certified(read_bundle(tiny_bundle), listed, series=2, strata="site"), both)
    with (
        serve(tiny_bundle, series_bundle, sites_bundle, both, "blood-x4", *options) as server,
        scraping(server) as ask,
    ):
        send_series(server)
        send_drifted_traffic(server)
        server.predict_batch([fresh(tiny.RED) for _ in range(20)]).raise_for_status()
        server.predict(fresh(tiny.RED), model="sites", source="north").raise_for_status()
        label_all(server.http, lambda _: "red")
        wait_until(lambda: ask("sum(demur_decisions_total) == 621"))
        wait_until(lambda: ask("demur:accepted:share") and ask("ALERTS"))
        wait_until(lambda: ask("demur:series_accepted:share") and ask("demur_monitor_labels > 0"))
        wait_until(lambda: ask('demur_monitor_labels{stratum="north"}'))
        yield ask


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
@pytest.mark.slow
def test_every_query_of_every_panel_has_data(query, panel):
    for target in panel["targets"]:
        expression = target["expr"].replace("$model", ".*").replace("$__rate_interval", "5m")
        rows = [row for row in query(expression) if math.isfinite(float(row["value"][1]))]
        assert rows, expression
        legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
        assert set(legend) <= {name for row in rows for name in row["metric"]}


@pytest.mark.slow
def test_drifted_traffic_raises_the_alert_for_its_source(query):
    (alert,) = wait_until(lambda: query('ALERTS{alertname="DemurDrift"}'))
    assert (alert["metric"]["model"], alert["metric"]["source"]) == ("tiny", "bench")


@pytest.mark.slow
def test_the_rules_select_only_series_that_exist(query):
    text = " ".join(rule["expr"] for rule in RULES)
    selectors = set(re.findall(r"demur[_:][\w:]+(?:{.*?})?", text))
    assert [each for each in selectors if not query(each)] == []


def test_the_drift_rule_has_the_policys_constants():
    (rule,) = (r["expr"] for r in RULES if r.get("record") == "demur:low_p_value:share")
    assert set(re.findall(r'le="(.*?)"', rule)) == {str(LOW_P_VALUE)}
    assert set(re.findall(r">= (\d+)", rule)) == {str(WINDOW)}


def test_promtool_passes_the_configuration_and_the_rules_tests():
    run("promtool", "check", "config", PROMETHEUS / "prometheus.yml")
    run("promtool", "test", "rules", PROMETHEUS / "rules_test.yml")


def test_every_alert_has_a_test_and_a_runbook_entry():
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in RULES if "alert" in rule}
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert alerts == {name: f"docs/runbook.md#{name.lower()}" for name in entries}
    tested = re.findall(r'alertname="(\w+)"', (PROMETHEUS / "rules_test.yml").read_text())
    assert set(tested) == set(alerts)


def test_the_panels_use_the_provisioned_data_source():
    provisioned = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())
    (source,) = provisioned["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
