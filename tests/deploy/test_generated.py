"""The rules, dashboards and docs agree with their sources and with each other."""

import re
from typing import get_args

import orjson
import pytest
import yaml

from deploy.generate.alerts import GROUPS
from deploy.generate.files import generated_files
from monitor.report.notices import NoticeCode
from monitor.web.catalogue import SECTIONS
from tests.services.monitoring import output_of
from tests.services.support import ROOT

ALERTS = {alert.name for alerts in GROUPS.values() for alert in alerts}


def read(path):
    return (ROOT / path).read_text()


def provisioned(path):
    return yaml.safe_load(read(f"grafana/provisioning/{path}"))


def test_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run python -m deploy.generate"


def test_prometheus_accepts_the_configuration_and_the_rules_pass_their_cases():
    assert "SUCCESS" in output_of("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    assert "SUCCESS" in output_of("promtool", "test", "rules", "deploy/prometheus/rules.test.yml")


def test_every_alert_has_a_case_in_which_it_fires_and_a_runbook_entry():
    tests = yaml.safe_load(read("deploy/prometheus/rules.test.yml"))["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", [])]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERTS
    assert set(re.findall(r"^### (Calmon\w+)$", read("docs/runbook.md"), re.MULTILINE)) == ALERTS


def test_alertmanager_names_only_alerts_that_exist():
    assert set(re.findall(r"Calmon\w+", read("deploy/alertmanager/alertmanager.yml"))) <= ALERTS


@pytest.mark.parametrize(
    "path", ["deploy/prometheus/rules.yml", "docs/runbook.md", *sorted(ROOT.glob("grafana/*/*.json"))]
)
def test_only_metrics_and_warnings_that_exist_are_named(path):
    text = read(path)
    named = {name.removesuffix("_bucket") for name in re.findall(r"\bcalmon_[a-z_]+[a-z]\b", text)}
    assert named and named <= {metric.name for section in SECTIONS for metric in section.metrics}
    for codes in re.findall(r'code=~?"([^"]+)"', text):
        assert set(codes.split("|")) <= set(get_args(NoticeCode))


def test_grafanas_rules_are_provisioned_as_its_documentation_asks():
    [source] = provisioned("datasources/calmon.yml")["datasources"]
    [contact] = provisioned("alerting/contact-points.yml")["contactPoints"]
    rules = [rule for group in provisioned("alerting/rules.yml")["groups"] for rule in group["rules"]]
    assert {rule["title"] for rule in rules} == ALERTS
    for rule in rules:
        steps = {step["refId"]: step for step in rule["data"]}
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
        assert {step["datasourceUid"] for step in steps.values()} == {source["uid"], "__expr__"}
        assert set(re.findall(r"\$(\w+)", steps[rule["condition"]]["model"]["expression"])) == {"value", "standby"}
        assert rule["noDataState"] in {"OK", "KeepLast"}
        assert rule["notification_settings"]["receiver"] == contact["name"]
        assert "$" not in "".join(rule["labels"].values()).replace("$$", "")
        text = " ".join(rule["annotations"].values())
        assert set(re.findall(r"\$+\w*", text)) <= {"$labels", "$values"} and "query" not in text
        assert set(re.findall(r"\$values\.(\w+)", text)) <= steps.keys()
    for path in ROOT.glob("grafana/provisioning/alerting/*"):
        assert not yaml.safe_load(path.read_text()).keys() & {"policies", "resetPolicies"}


@pytest.mark.parametrize("name", ["fleet", "stream", "pipeline"])
def test_a_dashboards_panels_fill_its_grid_without_overlap(name):
    places = [panel["gridPos"] for panel in orjson.loads(read(f"grafana/dashboards/{name}.json"))["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
