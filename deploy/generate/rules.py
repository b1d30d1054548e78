"""The alerts as a Prometheus rule file and as Grafana-managed rules."""

from typing import Any

from deploy.generate.alerts import DEPLOYMENT_LABELS, GROUPS, MEMORY, STREAM, Alert, Detail

DATASOURCE_UID = "calmon-prometheus"
CONTACT_POINT = "calmon-alertmanager"
# Prometheus records this while it evaluates the rules. Grafana's copies then stand by, so that one drift pages once.
RULES_LOADED = "calmon:rules_loaded:bool"


def prometheus_rules() -> dict[str, Any]:
    groups = [{"name": name, "rules": [_prometheus_rule(alert) for alert in alerts]} for name, alerts in GROUPS.items()]
    marker = {"name": "calmon-marker", "rules": [{"record": RULES_LOADED, "expr": "vector(1)"}]}
    return {"groups": [*groups, marker]}


def grafana_rules() -> dict[str, Any]:
    groups = [
        {"orgId": 1, "name": name, "folder": "calmon", "interval": "30s", "rules": [*map(_grafana_rule, alerts)]}
        for name, alerts in GROUPS.items()
    ]
    return {"apiVersion": 1, "groups": groups}


def _annotations(alert: Alert, details: list[str]) -> dict[str, str]:
    return {
        "summary": alert.summary,
        "description": "\n".join([alert.description, *details]),
        "runbook": f"docs/runbook.md#{alert.name.lower()}",
    }


def _last_known(detail: Detail, selector: str = "") -> str:
    series = detail.metric + selector
    return f"{series} or on ({STREAM}) last_over_time({series}[{MEMORY}])"


def _prometheus_rule(alert: Alert) -> dict[str, Any]:
    return {
        "alert": alert.name,
        "expr": f"(\n{_indented(alert.value)}\n) > {alert.above:g}",
        "for": alert.pending_for,
        **({"keep_firing_for": alert.lingers_for} if alert.lingers_for else {}),
        "labels": {"severity": alert.severity},
        "annotations": _annotations(alert, _prometheus_details(alert)),
    }


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())


def _prometheus_details(alert: Alert) -> list[str]:
    if not alert.details:
        return []
    labels = (*DEPLOYMENT_LABELS, "stream")
    matchers = ",".join(f"{label}=%q" for label in labels)  # %q keeps a stream's name from being read as PromQL
    values = " ".join(f"$labels.{label}" for label in labels)
    return [
        f'{{{{- $stream := printf "{{{matchers}}}" {values} }}}}',
        *(
            f'{{{{ with printf "{_last_known(detail, "%[1]s")}" $stream | query }}}}'
            f"{{{{ with first . }}}}{detail.text}{{{{ end }}}}{{{{ end }}}}"
            for detail in alert.details
        ),
    ]


def _grafana_rule(alert: Alert) -> dict[str, Any]:
    queries = {"value": alert.value, "standby": f"count({RULES_LOADED}) or vector(0)"}
    # One empty query would put the whole rule in No Data, so a stream without the detail gets a zero.
    filler = f"0 * group by ({STREAM}) (last_over_time(calmon_structural_drift[{MEMORY}]))"
    for detail in alert.details:
        queries[detail.metric] = f"topk by ({STREAM}) (1, {_last_known(detail)})\nor on ({STREAM})\n{filler}"
    details = [f"{{{{ with $values.{detail.metric} }}}}{detail.text}{{{{ end }}}}" for detail in alert.details]
    # Provisioning expands $VARIABLES in labels, but leaves annotations and query models as they are.
    annotations = {key: _grafana_text(text) for key, text in _annotations(alert, details).items()}
    condition = {"type": "math", "expression": f"$value > {alert.above:g} && $standby == 0"}
    return {
        "uid": alert.name,
        "title": alert.name,
        "condition": "firing",
        "data": [
            *(
                _step(ref, DATASOURCE_UID, {"expr": expr, "instant": True, "range": False})
                for ref, expr in queries.items()
            ),
            _step("firing", "__expr__", condition),
        ],
        "for": alert.pending_for,
        **({"keepFiringFor": alert.lingers_for} if alert.lingers_for else {}),
        # CalmonDown speaks for missing data. If Prometheus fails, it alone says so, and the rest keep their state.
        "noDataState": "OK" if alert.name == "CalmonDown" else "KeepLast",
        "execErrState": "Error" if alert.name == "CalmonDown" else "KeepLast",
        "labels": {"severity": alert.severity},
        "annotations": annotations,
        # Named here, so that the operator's notification policies are left alone. An Alertmanager forgets an alert
        # that is not sent again within its resolve_timeout, five minutes by default.
        "notification_settings": {
            "receiver": CONTACT_POINT,
            "group_wait": "5s",
            "group_interval": "30s",
            "repeat_interval": "1m",
        },
    }


def _grafana_text(text: str) -> str:
    return text.replace("$value }}", "$values.value.Value }}")


def _step(ref: str, datasource: str, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "refId": ref,
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": ref, **model},
    }
