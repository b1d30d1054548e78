"""The shipped routes, inhibitions and receivers, on a real Alertmanager."""

import pytest

from tests.services.monitoring import alertmanager, output_of, receiver
from tests.services.support import wait_until

LONG_AGO = "2020-01-01T00:00:00Z"  # an alert this old is sent without the group's wait


def alert(name, severity="warning", job="calmon", **labels):
    text = {"summary": f"{name} of {labels.get('stream')}", "description": "Kind: too_high.", "runbook": "runbook.md"}
    labels |= {"alertname": name, "severity": severity, "job": job}
    return {"labels": labels, "annotations": text, "startsAt": LONG_AGO}


@pytest.fixture
def start(tmp_path):
    """Alertmanager with every receiver pointed at the test's own, and its pages routed to the named one."""
    with receiver() as (address, posts):
        (tmp_path / "pagerduty").write_text("key")
        (tmp_path / "slack").write_text(f"http://{address}/slack")
        addresses = {
            "127.0.0.1:5001": address,
            "- routing_key_file": f"- url: http://{address}/pagerduty\n        routing_key_file",
            "/etc/alertmanager/secrets": str(tmp_path),
        }
        yield lambda pages: (alertmanager(tmp_path / "am", addresses | {"webhook # PAGES": f"{pages} #"}), posts)


@pytest.mark.parametrize(("severity", "goes_to"), [("critical", "webhook"), ("warning", "webhook"), ("info", "nobody")])
def test_each_severity_has_its_route(severity, goes_to):
    config = "--config.file=deploy/alertmanager/alertmanager.yml"
    assert output_of("amtool", "config", "routes", "test", config, f"severity={severity}").strip() == goes_to


def test_one_setting_sends_each_streams_page_to_pagerduty(start):
    server, posts = start("pagerduty")
    with server as http:
        drifts = [alert("CalmonStructuralDrift", "critical", stream=stream) for stream in ("news", "sport")]
        http.post("/api/v2/alerts", json=[*drifts, alert("CalmonLagging")]).raise_for_status()
        wait_until(lambda: len(posts) == 3, what=lambda: f"three notifications in {posts}")
    events = [body for path, body in posts if path == "/pagerduty"]
    assert {event["payload"]["summary"] for event in events} == {drift["annotations"]["summary"] for drift in drifts}
    assert len({event["dedup_key"] for event in events}) == 2
    assert all("Kind: too_high." in event["payload"]["custom_details"]["firing"] for event in events)


def test_slack_is_sent_a_streams_name_as_text(start):
    server, posts = start("slack")
    with server as http:
        drift = alert("CalmonStructuralDrift", "critical", stream="<!channel>")
        http.post("/api/v2/alerts", json=[drift]).raise_for_status()
        [(path, message)] = wait_until(lambda: posts, what="a message")
    assert path == "/slack"
    assert message["attachments"][0]["text"] == "CalmonStructuralDrift of &lt;!channel>\nKind: too_high.\nrunbook.md"
    assert "<!" not in str(message)


def test_a_page_silences_only_what_it_explains(start):
    heard = [
        alert("CalmonStructuralDrift", "critical", stream="news"),
        alert("CalmonResolutionLost", stream="news"),
        alert("CalmonDecilesDrifting", stream="sport"),
        alert("CalmonDecilesDrifting", job="other", stream="news"),
        alert("CalmonOutcomesStopped", stream="sport"),
        alert("CalmonDown", "critical", job="down"),
        alert("CalmonInputLost", "critical", job="down"),
        alert("CalmonInputLost", "critical", job="stuck"),
        alert("DiskFull", job="down"),
        alert("CalmonStuck", "critical", job="stuck", stage="judge"),
    ]
    silenced = [
        alert("CalmonDecilesDrifting", stream="news"),
        alert("CalmonLowCoverage", stream="sport"),
        alert("CalmonStructuralDrift", "critical", job="down", stream="news"),
        alert("CalmonLagging", job="stuck", stage="judge"),
    ]
    server, _ = start("webhook")
    with server as http:
        http.post("/api/v2/alerts", json=heard + silenced).raise_for_status()

        def audible():
            return [found["labels"] for found in http.get("/api/v2/alerts", params={"inhibited": "false"}).json()]

        wait_until(lambda: len(audible()) == len(heard), what=lambda: f"inhibitions among {audible()}")
        assert all(expected["labels"] in audible() for expected in heard)
