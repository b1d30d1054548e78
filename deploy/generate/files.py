"""What each generated file should hold."""

from pathlib import Path
from typing import Any

import orjson
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.generate.dashboards import DASHBOARDS
from deploy.generate.rules import grafana_rules, prometheus_rules
from monitor.web import catalogue

ROOT = Path(__file__).resolve().parents[2]
NOTICE = "Made by `python -m deploy.generate`. Change deploy/generate/alerts.py, not this file."
TABLE_MARK = "<!-- The rest is made from monitor/web/catalogue.py by `python -m deploy.generate`. -->"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def generated_files() -> dict[Path, str]:
    rules = _yaml(prometheus_rules())
    metrics_page = ROOT / "docs/metrics.md"
    return {
        ROOT / "deploy/prometheus/rules.yml": rules,
        ROOT / "deploy/helm/calmon/files/rules.yml": rules,  # a chart cannot read outside its folder
        ROOT / "grafana/provisioning/alerting/rules.yml": _yaml(grafana_rules()),
        **{ROOT / f"grafana/dashboards/{name}.json": _json(board().build()) for name, board in DASHBOARDS.items()},
        metrics_page: metrics_page.read_text("utf-8").partition(TABLE_MARK)[0] + _metric_tables(),
    }


def _yaml(document: dict[str, Any]) -> str:
    return f"# {NOTICE}\n" + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


def _json(dashboard: object) -> str:
    layout = orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(dashboard, JSONEncoder().default, layout).decode()


def _metric_tables() -> str:
    lines = [TABLE_MARK]
    for section in catalogue.SECTIONS:
        lines += ["", f"## {section.title}", "", "| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
        for metric in section.metrics:
            labels = ", ".join(filter(None, (section.label, *metric.labels)))
            lines.append(f"| `{metric.name}` | {metric.type} | {labels} | {metric.help} |")
    return "\n".join(lines) + "\n"
