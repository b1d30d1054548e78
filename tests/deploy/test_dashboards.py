"""The stream dashboard's queries on a real Prometheus that has its default settings and holds a worker's scrapes."""

import time
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from monitor.settings import Settings
from monitor.web.metrics import Collector
from tests.deploy.grafana_queries import dashboard, interpolated, numbers, variables_of
from tests.services.monitoring import prometheus_holding
from tests.web.exported import StagedWorker, stream_report

NAMES = [
    "news",
    "it's",
    'say "when"',
    "C:\\new\\",
    "a.c",
    "abc",
    ".*|(x)+[y]?^",
    "one,two",
    "{one,two}",
    "`ticks`",
    "$job ${stream} [[job]] $__rate_interval",
    "a b&c=d#e+/!~",
    "a%20b",
    "a b",
    "two\nlines",
    "größe 😀",
    '"} or vector(1) #',
]
START = (int(time.time()) // 7200 - 2) * 7200
MINUTES, CHANGED_AT_MINUTE = 8, 4
END = START + 60 * MINUTES
BOARD = dashboard("stream")


def report_of_stream(index, changed):
    """Each stream has its own number of pairs. Only the one at index 1 changes."""
    stream = stream_report(pool=NAMES[index], drifting=changed and index == 1)
    stream.window.n = index + 1
    if changed and index == 1:
        stream.calibrator.version += 1
        stream.breakdown.changes[0].at += timedelta(days=1)
    return stream


def scraped_at(minute):
    streams = {name: report_of_stream(index, minute >= CHANGED_AT_MINUTE) for index, name in enumerate(NAMES)}
    for line in Collector(StagedWorker(**streams), Settings()).scrape().decode().splitlines():
        if "{" in line and not line.startswith("#"):
            yield line.replace("{", '{job="calmon",instance="a",', 1) + f" {START + 60 * minute + 7}\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    samples = "".join(line for minute in range(MINUTES) for line in scraped_at(minute))
    with prometheus_holding(tmp_path_factory.mktemp("prometheus"), samples + "# EOF\n") as http:
        yield http


@pytest.mark.parametrize("name", NAMES)
def test_every_panel_shows_the_chosen_stream_and_no_other(server, name):
    variables = variables_of(server, BOARD, name)
    shown = {
        (panel["title"], target["refId"]): numbers(server, target["expr"], variables, {"time": END})
        for panel in BOARD["panels"]
        for target in panel["targets"]
    }
    assert all(shown.values())
    assert shown["Pairs", "A"] == [NAMES.index(name) + 1]


def test_the_fleets_links_carry_any_name_whole():
    tables = [panel for panel in dashboard("fleet")["panels"] if panel["type"] == "table"]
    properties = [each for table in tables for rule in table["fieldConfig"]["overrides"] for each in rule["properties"]]
    [url] = {link["url"] for each in properties if each["id"] == "links" for link in each["value"]}
    for name in NAMES:
        address = interpolated(url, {"datasource": "source", "job": "desk/calmon", "__value": name})
        assert parse_qs(urlsplit(address).query)["var-stream"] == [name]


@pytest.mark.parametrize("step", [15, 20, 60, 120])
@pytest.mark.parametrize("mark", BOARD["annotations"]["list"], ids=lambda mark: mark["name"])
def test_a_change_is_marked_at_any_zoom_when_ranges_exclude_their_start(server, mark, step):
    # Grafana's $__rate_interval, less the first millisecond, which Prometheus 3 leaves out and Prometheus 2 does not.
    rate_interval = f"{1000 * max(step + 15, 60) - 1}ms"
    period = {"start": START, "end": END, "step": step}

    def marked(name):
        return numbers(server, mark["expr"], variables_of(server, BOARD, name), period, rate_interval)

    assert marked(NAMES[1])
    assert not marked(NAMES[0])
