"""The worker's HTTP port: the page, the report, metrics and probes. Nothing here changes any state."""

import gzip
import logging
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from threading import Thread
from typing import Any

import msgspec
from flask import Flask, Response, request
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import BadRequest, HTTPException, NotFound, ServiceUnavailable

from monitor.errors import CalmonError, UsageError
from monitor.report.document import Report
from monitor.report.vitals import Vitals
from monitor.settings import Settings
from monitor.web.limits import CONNECTIONS, PLACES, THREADS, EvictingChannel, Lane, unavailable
from monitor.web.metrics import CONTENT_TYPE, Collector
from monitor.web.status import Worker

COMPRESS_FROM_BYTES = 16_384
MAX_BODY_BYTES = 4096  # no endpoint reads a body
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Server:
    def __init__(self, app: Flask, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._channels: dict[int, Any] = {}
        server: Any = create_server(
            app,
            self._channels,
            sockets=[listener],
            threads=THREADS,
            connection_limit=CONNECTIONS,
            max_request_body_size=MAX_BODY_BYTES,
            ident="calmon",
            asyncore_use_poll=True,
        )
        server.channel_class = EvictingChannel
        self._waitress = server
        self._thread = Thread(target=self._waitress.run, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._waitress.task_dispatcher.shutdown()
            # The sockets belong to waitress's thread, whose loop ends when none is left.
            self._waitress.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()


def serve(worker: Worker, settings: Settings) -> Server:
    """Bind `settings.listen` now, and answer on background threads until closed."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that waits a moment
    return Server(create_app(worker, settings), _bind(settings.listen))


def _bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise UsageError(f"setting listen: {listen!r} is not HOST:PORT, such as 127.0.0.1:9464 or 0.0.0.0:9464")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        raise CalmonError(f"cannot listen on {listen}: {error.strerror}; choose another with --listen") from None


def create_app(worker: Worker, settings: Settings) -> Flask:
    app = Flask("calmon", static_folder=None)
    collector = Collector(worker, settings)
    lanes = {kind: Lane(kind) for kind in PLACES}

    @app.get("/")
    def page() -> Response:
        start, end = _period()
        stream, follow = request.args.get("stream") or None, bool(request.args.get("follow"))
        with lanes["pages"].turn():
            from monitor.web.page import render_page

            html = render_page(_report(worker), worker.histories, stream=stream, start=start, end=end, follow=follow)
            return _compressed(Response(html))

    @app.get("/api/report")
    def api_report() -> Response:
        if unknown := sorted(request.args.keys() - {"stream", "start", "end"}):
            raise BadRequest(f"unknown parameter {unknown[0]!r}: use stream, start or end")
        start, end = _period()
        stream = request.args.get("stream")
        kind = f"reports of {'one' if stream else 'every'} stream for a period" if start or end else "reports"
        with lanes[kind].turn():
            report = _report(worker)
            if stream:
                if stream not in report.streams:
                    raise NotFound(f"there is no stream named {stream!r}")
                report = msgspec.structs.replace(report, streams={stream: report.streams[stream]})
            if start or end:
                from monitor.web.page import report_for_period

                report = report_for_period(report, worker.histories, start, end)
            return _compressed(Response(msgspec.json.encode(report), mimetype="application/json"))

    @app.get("/metrics")
    def metrics() -> Response:
        with lanes["scrapes"].turn():
            return _compressed(Response(collector.scrape(), content_type=CONTENT_TYPE))

    @app.get("/healthz")
    def healthz() -> Response:
        return _probe(worker, Vitals.is_alive)

    @app.get("/readyz")
    def readyz() -> Response:
        if not worker.vitals():
            raise ServiceUnavailable("starting")
        return _probe(worker, Vitals.is_ready)

    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(UsageError, lambda error: _refusal(BadRequest(str(error))))
    app.register_error_handler(CalmonError, lambda error: _refusal(unavailable(str(error))))
    app.after_request(_finish)
    return app


def _report(worker: Worker) -> Report:
    if not worker.has_report():
        raise ServiceUnavailable("the report is still being read from Kafka; try again shortly", retry_after=2)
    return worker.report()


def _period() -> tuple[datetime | None, datetime | None]:
    start, end = _instant("start"), _instant("end")
    if start and end and start >= end:
        raise BadRequest("start must be before end")
    return start, end


def _instant(parameter: str) -> datetime | None:
    if not (text := request.args.get(parameter)):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "such as 2026-03-01 or 2026-03-01T12:00:00Z; in a URL, + is written %2B"
        raise BadRequest(f"{parameter}: {text!r} is not an ISO 8601 date or time, {hint}") from None


def _probe(worker: Worker, passes: Callable[[Vitals, float], bool]) -> Response:
    vitals, now = worker.vitals(), time.time()
    body = "".join(f"{stage}: {_condition(stage_vitals, now)}\n" for stage, stage_vitals in vitals.items())
    passed = all(passes(stage_vitals, now) for stage_vitals in vitals.values())
    return Response(body, 200 if passed else 503, mimetype="text/plain")


def _condition(vitals: Vitals, now: float) -> str:
    if vitals.failure is not None:
        return f"stopped: {vitals.failure}"
    if not vitals.is_alive(now):
        return f"stuck for {now - vitals.turned_at:.0f} s"
    if vitals.waiting:
        return f"waiting: {vitals.waiting}"
    if not vitals.broker_up:
        return "cannot reach the broker"
    return "restoring" if vitals.restoring else "ok"


def _refusal(error: HTTPException) -> Response:
    headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    if request.path.startswith("/api/"):
        return Response(msgspec.json.encode({"error": error.description}), error.code, headers, "application/json")
    if request.path == "/" and isinstance(error, ServiceUnavailable):
        headers.append(("Refresh", str(error.retry_after)))
    return Response(f"{error.description}\n", error.code, headers, "text/plain")


def _finish(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response


def _compressed(response: Response) -> Response:
    if (response.content_length or 0) >= COMPRESS_FROM_BYTES and request.accept_encodings["gzip"]:
        response.set_data(gzip.compress(response.get_data(), compresslevel=1))
        response.content_encoding = "gzip"
    return response
