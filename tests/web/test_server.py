import httpx
import pytest

from monitor.errors import CalmonError, UsageError
from monitor.settings import Settings
from monitor.web.server import serve
from tests.web.exported import StagedWorker, stream_report

ANY_PORT = Settings(listen="127.0.0.1:0")


@pytest.fixture
def worker():
    return StagedWorker(news=stream_report(), sport=stream_report(drifting=False))


@pytest.fixture
def http(worker):
    server = serve(worker, ANY_PORT)
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        yield client
    server.close()


def probes(http):
    return http.get("/healthz").status_code, http.get("/readyz").status_code


def test_the_report_is_served_whole_or_for_one_stream(http):
    assert list(http.get("/api/report").json()["streams"]) == ["news", "sport"]
    assert list(http.get("/api/report?stream=sport&start=&end=").json()["streams"]) == ["sport"]
    assert list(http.get("/api/report").json()["streams"]) == ["news", "sport"]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("start=yesterday", 400, "start: 'yesterday' is not an ISO 8601"),
        ("end=2026-02-30", 400, "end: '2026-02-30'"),
        ("end=0001-01-01T00:00:00%2B02:00", 400, "end: '0001-01-01"),
        ("start=2026-03-02&end=2026-03-01T23:00:00Z", 400, "start must be before end"),
        ("from=2026-03-01", 400, "unknown parameter 'from'"),
        ("stream=weather", 404, "no stream named 'weather'"),
    ],
)
def test_a_bad_query_is_told_its_cause(http, query, status, cause):
    response = http.get(f"/api/report?{query}")
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_the_page_reloads_itself_only_when_asked_to_follow(http):
    assert ["refresh" in http.get(path).raise_for_status().text for path in ("/", "/?follow=1")] == [False, True]


def test_a_refusal_shows_users_text_as_text(http):
    response = http.get("/", params={"start": "<script>"})
    assert response.status_code == 400
    assert response.headers["content-type"].startswith("text/plain")
    assert response.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("path", ["/", "/api/report", "/metrics", "/healthz"])
def test_nothing_can_be_written(http, path):
    assert {http.request(method, path).status_code for method in ("POST", "PUT", "DELETE")} == {405}


def test_a_half_read_report_is_not_served(http, worker):
    worker.caught_up = False
    assert [http.get(path).status_code for path in ("/", "/api/report", "/metrics")] == [503, 503, 200]


def test_a_worker_with_drift_and_no_partitions_is_alive_and_ready(http):
    assert probes(http) == (200, 200)


@pytest.mark.parametrize(
    ("field", "value", "statuses", "words"),
    [
        ("broker_up", False, (200, 503), "join: cannot reach the broker"),
        ("waiting", "the password was refused", (200, 503), "join: waiting: the password was refused"),
        ("restoring", True, (200, 503), "join: restoring"),
        ("failure", "a gap in calmon.rows", (200, 503), "join: stopped: a gap in calmon.rows"),
        ("turned_at", 0.0, (503, 503), "join: stuck for"),
    ],
)
def test_only_a_stuck_loop_fails_liveness(http, worker, field, value, statuses, words):
    setattr(worker.stages["join"], field, value)
    assert probes(http) == statuses
    assert words in http.get("/readyz").text


def test_a_worker_whose_loops_have_not_begun_is_not_ready(http, worker):
    worker.stages = {}
    assert probes(http) == (200, 503)


def test_large_answers_are_compressed_only_for_those_who_ask(http):
    packed, plain = http.get("/metrics"), http.get("/metrics", headers={"Accept-Encoding": "identity"})
    assert (packed.headers["content-encoding"], plain.headers.get("content-encoding")) == ("gzip", None)
    assert packed.text == plain.text


def test_a_port_is_refused_while_busy_and_free_once_closed(worker):
    first = serve(worker, ANY_PORT)
    same_port = Settings(listen=first.url.removeprefix("http://"))
    with pytest.raises(CalmonError, match="cannot listen on 127.0.0.1.*in use"):
        serve(worker, same_port)
    first.close()
    serve(worker, same_port).close()


@pytest.mark.parametrize("listen", ["9464", ":9464", "localhost", "localhost:http", "localhost:70000"])
def test_a_bad_address_is_a_usage_error(worker, listen):
    with pytest.raises(UsageError, match="HOST:PORT"):
        serve(worker, Settings(listen=listen))
