"""Every query in grafana/, put to a Prometheus as Grafana would put it."""

import json
import re
import time
from string import Template

import yaml

from tests.services.support import ROOT


def _queries():
    """Yields where each query stands, its PromQL, and whether it is for one instant."""
    for path in sorted(ROOT.glob("grafana/dashboards/*.json")):
        dashboard = json.loads(path.read_text())
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                yield f"{path.stem}/{panel['title']}/{target['refId']}", target["expr"], target["instant"]
        for mark in dashboard["annotations"].get("list", []):
            yield f"{path.stem}/marks/{mark['name']}", mark["expr"], False
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                yield f"{path.stem}/${variable['name']}", f"group by ({label}) ({selector})", True
    for group in yaml.safe_load((ROOT / "grafana/provisioning/alerting/rules.yml").read_text())["groups"]:
        for rule in group["rules"]:
            for step in rule["data"]:
                if "expr" in step["model"]:
                    yield f"{rule['title']}/{step['refId']}", step["model"]["expr"], True


def answers(prometheus, stream):
    """The numbers that each query returns, for the last ten minutes or for now. NaN is not a number."""
    found, now = {}, time.time()
    for place, text, instant in _queries():
        query = Template(text).substitute(job="calmon", stream=stream, __rate_interval="1m")
        period = {} if instant else {"start": now - 600, "end": now, "step": 10}
        response = prometheus.post(
            "/api/v1/query" if instant else "/api/v1/query_range", data={"query": query} | period
        )
        assert response.is_success, f"{place}: {response.text}"
        points = [
            point for series in response.json()["data"]["result"] for point in series.get("values") or [series["value"]]
        ]
        found[place] = [float(value) for _, value in points if value != "NaN"]
    return found
