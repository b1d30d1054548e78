"""Probes and scrapes are answered whatever else is asked. Heavy work is held up by an event, so nothing is timed."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import httpx
import pytest
from msgspec.structs import replace

from monitor.errors import UnavailableError
from monitor.settings import Settings
from monitor.web.limits import CONNECTIONS, PLACES, THREADS
from monitor.web.server import serve
from tests.services.support import wait_until
from tests.web.exported import StagedWorker, stream_report

ESSENTIAL = ("/healthz", "/readyz", "/metrics")
EVERY_STREAM = "/api/report?start=2026-01-01"
ONE_STREAM = "/api/report?start=2026-01-01&stream=held"
PAGE = "/?stream=held"
FLOOD = THREADS + 4


class HeldWorker(StagedWorker):
    """Reading the history of the stream `held` lasts until `released` is set."""

    def __init__(self):
        super().__init__(held=stream_report(), free=stream_report())
        self.released = Event()
        self.held = []

    def histories(self, streams):
        if "held" in streams:
            self.held.append(streams)
            self.released.wait()
        return super().histories(streams)


@pytest.fixture
def worker():
    return HeldWorker()


@pytest.fixture
def http(worker):
    unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=0)  # a probe connects anew each time
    with (
        closing(serve(worker, Settings(listen="127.0.0.1:0"))) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=30, limits=unlimited) as client,
    ):
        yield client


@pytest.fixture
def flood(http, worker):
    """Asks for a path many times at once, and returns the answers to come when all but `admitted` have come."""
    with ThreadPoolExecutor(3 * FLOOD) as pool:

        def ask(path, admitted):
            answers = [pool.submit(http.get, path) for _ in range(FLOOD)]
            wait_until(lambda: sum(not answer.done() for answer in answers) == admitted, 30, "the refusals", 0.01)
            return answers

        yield ask
        worker.released.set()


def statuses(http, *paths):
    return {http.get(path).status_code for path in paths}


@pytest.mark.parametrize(
    ("path", "kind", "others"),
    [
        (
            EVERY_STREAM,
            "reports of every stream for a period",
            ["/?stream=free", "/api/report?stream=free&end=2026-02-01"],
        ),
        (ONE_STREAM, "reports of one stream for a period", ["/?stream=free", "/api/report"]),
        (PAGE, "pages", ["/api/report"]),
    ],
)
def test_a_flood_of_one_kind_holds_up_no_other_and_its_excess_is_refused(http, worker, flood, path, kind, others):
    answers = flood(path, PLACES[kind])
    refused = [answer.result() for answer in answers if answer.done()]
    admitted = [answer for answer in answers if not answer.done()]
    assert {(response.status_code, response.headers["Retry-After"]) for response in refused} == {(503, "5")}
    assert f"too many requests for {kind}" in refused[0].text
    assert ("Refresh" in refused[0].headers) == (path == PAGE)
    assert statuses(http, *ESSENTIAL, *others) == {200}
    assert len(wait_until(lambda: worker.held)) == 1

    worker.released.set()
    assert {answer.result().status_code for answer in admitted} == {200}
    assert statuses(http, path) == {200}


def test_probes_and_scrapes_are_answered_with_every_other_queue_full(http, flood):
    flood(EVERY_STREAM, PLACES["reports of every stream for a period"])
    flood(ONE_STREAM, PLACES["reports of one stream for a period"])
    flood(PAGE, PLACES["pages"])
    assert statuses(http, *ESSENTIAL) == {200}


def test_ten_people_who_open_the_page_at_once_all_get_it(http):
    with ThreadPoolExecutor(10) as pool:
        assert {response.status_code for response in pool.map(http.get, ["/?stream=free"] * 10)} == {200}


def test_without_kafka_only_what_needs_the_history_is_refused(http, worker):
    def unreachable(streams):
        raise UnavailableError("the broker does not answer")

    worker.histories = unreachable
    assert statuses(http, *ESSENTIAL, "/api/report", "/api/report?stream=free") == {200}
    for response in map(http.get, (PAGE, ONE_STREAM, EVERY_STREAM)):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert "the broker does not answer" in response.text


def test_a_request_that_fails_gives_its_place_back(http):
    assert statuses(http, *["/api/report?stream=absent"] * (PLACES["reports"] + 1)) == {404}


def test_clients_that_stay_connected_do_not_shut_out_a_probe_or_a_request_in_hand(http, worker, flood):
    in_hand = [answer for answer in flood(PAGE, PLACES["pages"]) if not answer.done()]
    with ExitStack() as connections:
        for _ in range(CONNECTIONS + 10):
            connections.enter_context(socket.create_connection((http.base_url.host, http.base_url.port)))
        assert statuses(http, *ESSENTIAL) == {200}
    worker.released.set()
    assert {answer.result().status_code for answer in in_hand} == {200}


def test_clients_that_do_not_read_their_answers_hold_no_thread_and_no_place(http, worker):
    beyond_socket_buffers = replace(stream_report(), verdict="x" * 5_000_000)
    worker.published = replace(worker.published, streams={"free": beyond_socket_buffers})
    with ExitStack() as connections:
        for _ in range(FLOOD):
            client = connections.enter_context(socket.create_connection((http.base_url.host, http.base_url.port), 30))
            client.sendall(b"GET /api/report HTTP/1.1\r\nHost: calmon\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.1 200"
        assert statuses(http, *ESSENTIAL, "/api/report") == {200}
