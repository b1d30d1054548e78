"""The users' records as they come off a topic, and as they go to the rejected topic."""

import gc
from base64 import b64encode
from functools import cache
from itertools import chain, compress
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Message

from monitor.arrays import Mask
from monitor.records.fields import BACKFILL_HEADER
from monitor.records.messages import Decoded, MessageDecoder, Messages
from monitor.records.rows import REASON, Rows
from monitor.records.times import LAST_MS

_REJECTED_FORMAT = 1
_REJECTED_BYTES_KEPT = 128 * 1024  # escaped, this still fits a record


class Arrivals:
    """The records of one topic from one poll, decoded."""

    def __init__(self, runs: dict[int, list[Message]], decoder: MessageDecoder, now_ms: int) -> None:
        self.runs = runs
        self.records = records = list(chain.from_iterable(runs.values()))
        stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, records)), np.int64, len(records))
        self.messages = Messages(
            list(map(Message.value, records)),
            np.where((stamps > 0) & (stamps <= LAST_MS), stamps, now_ms),  # absent, or not in milliseconds
            cache(lambda: list(map(Message.key, records))),
            cache(lambda: _headers(records)),
        )
        self.decoded: Decoded = decoder.decode(self.messages)

    def finish(self, built: Rows) -> Mask | None:
        """Add the reasons that only the message shows, and say which rows are backfill, if any."""
        built.reasons = np.where(self.decoded.reasons, self.decoded.reasons, built.reasons)
        headers = self.messages.headers()
        if not any(headers):
            return None
        if headers[0] == [(BACKFILL_HEADER, b"")] and headers.count(headers[0]) == len(headers):
            return np.ones(len(headers), np.bool_)
        marks = [dict(found).get(BACKFILL_HEADER, False) if found else False for found in headers]
        for row in compress(range(len(marks)), marks):  # `send` names what it found wrong with a row of its file
            built.reasons[row] = REASON.get(bytes(marks[row] or b"").decode(errors="replace"), built.reasons[row])
        return np.array([mark is not False for mark in marks])


def _headers(records: list[Message]) -> list[Any]:
    """Each record's headers, without those whose name is not UTF-8: the client can neither read nor write one."""
    found: list[Any] = []
    unread = iter(records)
    while True:
        try:
            found.extend(map(Message.headers, unread))
            return found
        except (SystemError, UnicodeDecodeError):
            # The client raises once, and keeps a list in which that name is a null pointer. To touch it would crash
            # the process, so the pairs are counted as the garbage collector sees them, which skips null pointers.
            record = records[len(found)]
            whole = [pair for pair in record.headers() or () if len(gc.get_referents(pair)) == 2]
            record.set_headers(whole)  # type: ignore[arg-type]  # the batch may be decoded again
            found.append(whole)


def rejection(message: Message, reason: str) -> bytes:
    origin = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
    record: dict[str, object] = {"format": _REJECTED_FORMAT, "reason": reason, **origin}
    for name, data, kept in (("key", message.key(), 1024), ("value", message.value(), _REJECTED_BYTES_KEPT)):
        try:
            record[name] = None if data is None else data[:kept].decode()
        except UnicodeDecodeError:
            record[f"{name}_base64"] = b64encode((data or b"")[:kept]).decode()
    size = len(message.value() or b"")
    return msgspec.json.encode(record | {"size": size, "truncated": size > _REJECTED_BYTES_KEPT})
