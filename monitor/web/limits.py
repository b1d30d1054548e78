"""Limits that keep a thread, a connection and a share of the interpreter free for probes and scrapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, Semaphore
from typing import Any

from waitress.channel import HTTPChannel
from werkzeug.exceptions import ServiceUnavailable

RETRY_SECONDS = 5
# How many requests of each kind may be in hand, at work or waiting. Each of them holds a thread.
PLACES = {
    "scrapes": 8,
    "pages": 12,
    "reports": 8,
    "reports of one stream for a period": 8,
    "reports of every stream for a period": 4,
}
THREADS = sum(PLACES.values()) + 4  # the rest answer probes, and refuse the excess
IDLE_CONNECTIONS = 100
CONNECTIONS = 2 * IDLE_CONNECTIONS + THREADS  # at this many, waitress accepts no more


def unavailable(message: str) -> ServiceUnavailable:
    return ServiceUnavailable(message, retry_after=RETRY_SECONDS)


class Lane:
    """Requests of one kind, served one at a time.

    They share the interpreter lock with each other and with the stages, so more at once would finish no sooner.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._places = Semaphore(PLACES[kind])
        self._working = Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise unavailable(f"this worker has too many requests for {self._kind}; try again shortly")
        try:
            with self._working:
                yield
        finally:
            self._places.release()


class EvictingChannel(HTTPChannel):
    """A connection that, when too many others are idle or not reading their answers, closes the longest silent.

    Without this they would fill waitress's connection limit, and a probe would not be accepted.
    """

    def __init__(self, server: Any, *args: Any, **kwargs: Any) -> None:
        idle = [channel for channel in server.active_channels.values() if not channel.requests]
        if len(idle) >= IDLE_CONNECTIONS:
            min(idle, key=lambda channel: channel.last_activity).handle_close()
        super().__init__(server, *args, **kwargs)
