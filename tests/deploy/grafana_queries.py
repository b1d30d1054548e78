"""Every query in grafana/, put to a Prometheus as Grafana would put it.

Variables are filled in as by sceneInterpolator.ts and formatRegistry.ts in @grafana/scenes, and by escaping.ts and
datasource.ts in @grafana/prometheus.
"""

import re
import time
from urllib.parse import quote

import orjson
import yaml

from tests.services.support import ROOT

VARIABLE = re.compile(r"\$(\w+)|\[\[(\w+?)(?::(\w+))?\]\]|\$\{(\w+)(?:\.[^:^}]+)?(?::([^}]+))?\}")
FORMATS = {
    None: lambda name, value: value.replace("\\", "\\\\").replace("'", "\\\\'"),  # the Prometheus data source's own
    "raw": lambda name, value: value,
    "percentencode": lambda name, value: quote(value, safe=""),
    "queryparam": lambda name, value: f"var-{name}={quote(value, safe='')}",
}


def interpolated(text, variables):
    def replacement(match):
        name, format = match[1] or match[2] or match[4], match[3] or match[5]
        return FORMATS[format](name, variables[name]) if name in variables else match[0]

    return VARIABLE.sub(replacement, text)


def dashboard(name):
    return orjson.loads((ROOT / f"grafana/dashboards/{name}.json").read_text())


def _data(prometheus, path, parameters):
    response = prometheus.get(f"/api/v1/{path}", params=parameters)
    assert response.is_success, f"{parameters}: {response.text}"
    return response.json()["data"]


def variables_of(prometheus, board, stream):
    """Each variable's first option, except that `stream` is chosen if it is on offer."""
    variables = {}
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            query = interpolated(variable["query"], variables)
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            options = _data(prometheus, f"label/{label}/values", {"match[]": selector})
            variables[variable["name"]] = stream if label == "stream" and stream in options else options[0]
    return variables


def numbers(prometheus, expr, variables, period, rate_interval="1m"):
    """What a query returns for a `period` with a `step`, or for one `time`. NaN is not a number."""
    # The data source fills variables in again after adding the filters, and its backend then fills in the interval.
    query = interpolated(interpolated(expr, variables), variables).replace("$__rate_interval", rate_interval)
    result = _data(prometheus, "query_range" if "step" in period else "query", {"query": query} | period)["result"]
    points = [point for series in result for point in series.get("values") or [series["value"]]]
    return [float(value) for _, value in points if value != "NaN"]


def _queries(prometheus, stream):
    """Yields where each query stands, its PromQL, its variables, and whether it is for one instant."""
    for path in sorted(ROOT.glob("grafana/dashboards/*.json")):
        board = dashboard(path.stem)
        variables = variables_of(prometheus, board, stream)
        for panel in board["panels"]:
            for target in panel["targets"]:
                yield f"{path.stem}/{panel['title']}/{target['refId']}", target["expr"], variables, target["instant"]
        for mark in board["annotations"].get("list", []):
            yield f"{path.stem}/marks/{mark['name']}", mark["expr"], variables, False
    for group in yaml.safe_load((ROOT / "grafana/provisioning/alerting/rules.yml").read_text())["groups"]:
        for rule in group["rules"]:
            for step in rule["data"]:
                if "expr" in step["model"]:
                    yield f"{rule['title']}/{step['refId']}", step["model"]["expr"], {}, True


def answers(prometheus, stream):
    """The numbers that each query returns, for the last ten minutes or for now."""
    now = time.time()
    lately = {"start": now - 600, "end": now, "step": 10}
    return {
        place: numbers(prometheus, expr, variables, {"time": now} if instant else lately)
        for place, expr, variables, instant in _queries(prometheus, stream)
    }
