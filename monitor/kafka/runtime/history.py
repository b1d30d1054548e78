"""The history topic: each stream's sums by step, as blocks of steps and one patch (see judge/patch.py).

A key is a block's first step or `patch`, then a slash and the stream. Where two records hold a step, the later one
counts. Every change of a stream ends with its patch, and takes effect for a reader only then. Format 1 wrote a record
for each step and no patch; those read as blocks of one step, until the judge writes a block over them.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from threading import Lock
from typing import Any, ClassVar, NamedTuple

import numpy as np
from confluent_kafka import KafkaError, Message
from msgspec import Struct

from monitor.arrays import Ints
from monitor.errors import UnavailableError
from monitor.kafka.cluster.tail import Reader
from monitor.kafka.cluster.topics import names
from monitor.kafka.runtime.start import MEND
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.periods import Period
from monitor.sums.rollup import RollUp
from monitor.sums.series import Series

Fetch = Callable[[Mapping[int, bytes]], dict[int, bytes]]  # from keys to values, both by offset

_PATCH = "patch"
_KEY = re.compile(rf"({_PATCH}|-?[0-9]+)/(.*)", re.DOTALL)
_GROUP_BYTES = 32 * 2**20  # of records, that one request holds at a time
_FETCHES = {"max.partition.fetch.bytes": 2**20, "auto.offset.reset": "error"}
_PATIENCE_SECONDS = 5


class StepSums(Struct, array_like=True):
    """The sums of some steps. They are for drawing, so those by bin are single precision."""

    stored_as: ClassVar = "StepSums"
    steps: np.ndarray  # counted from the step in the record's key, and from 0 in a patch
    totals: np.ndarray  # fields by steps
    bin_counts: np.ndarray  # how many of the `bins` each step has
    bins: np.ndarray
    cells: np.ndarray  # fields by `bins`
    rolled_up: RollUp


class _Entry(NamedTuple):
    """What the index knows of a record."""

    offset: int
    size: int
    value: bytes | None  # only where it cannot be fetched again


class HistoryIndex:
    """Where each stream's records lie in the topic. Without `fetch`, it holds the records themselves."""

    def __init__(self, fetch: Fetch | None = None) -> None:
        self._fetch = fetch
        self._lock = Lock()
        self._entries: dict[str, dict[str, _Entry]] = {}  # by stream, and by what comes before it in the key
        self._before_patch: dict[str, dict[str, _Entry | None]] = {}  # changes that are not complete yet
        self._last_offset = -1
        self._newest_ms = 0

    def take(self, message: Message) -> None:
        """Note the topic's next record. One that has come before is ignored, and so is one with a foreign key."""
        offset = message.offset() or 0
        _, time_ms = message.timestamp()
        # A change of leader can repeat records. In a topic that was made again the offsets repeat, but not the times.
        if offset <= self._last_offset and time_ms <= self._newest_ms:
            return
        self._last_offset = offset
        self._newest_ms = max(self._newest_ms, time_ms)
        if not (key := _KEY.fullmatch((message.key() or b"").decode(errors="replace"))):
            return
        part, stream = key.groups()
        value = message.value()
        entry = _Entry(offset, len(value), None if self._fetch else value) if value else None
        self._before_patch.setdefault(stream, {})[part] = entry
        if part == _PATCH or (value and value[0] == 1):  # the first byte is the format
            with self._lock:
                entries = self._entries.setdefault(stream, {})
                for part, entry in self._before_patch.pop(stream).items():
                    entries.pop(part, None)
                    if entry:
                        entries[part] = entry
                if not entries:
                    del self._entries[stream]

    def __contains__(self, stream: object) -> bool:
        """Whether the judge monitors this stream, as far as it has published."""
        return stream in self._entries

    def records_of(
        self, stream: str, series: Series, blocks: list[Period], patch_steps: set[int] | None
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """The keys and values that publish these blocks and then the patch. None deletes a record, or the patch."""
        known = self._entries_of(stream) if blocks else {}
        for block in blocks:
            # Only format 1 had keys within a block.
            yield from ((_key(step, stream), None) for step in range(block.start + 1, block.stop) if str(step) in known)
            steps = series.steps.periods(*block)[0]
            yield _key(block.start, stream), _packed(series, steps, block.start) if len(steps) else None
        patch = None if patch_steps is None else _packed(series, np.array(sorted(patch_steps), np.int64), 0)
        yield _key(_PATCH, stream), patch

    def read(self, streams: Iterable[str]) -> Iterator[list[tuple[int, StepSums]]]:
        """For each stream, its records from the oldest on, each with the step that it counts from."""
        group: dict[str, dict[str, _Entry]] = {}
        size = 0
        for stream in streams:
            group[stream] = self._entries_of(stream)
            size += sum(entry.size for entry in group[stream].values())
            if size > _GROUP_BYTES:
                yield from self._read_group(group)
                group = {}
                size = 0
        yield from self._read_group(group)

    def _read_group(self, group: dict[str, dict[str, _Entry]]) -> Iterator[list[tuple[int, StepSums]]]:
        keys = {entry.offset: _key(part, stream) for stream in group for part, entry in group[stream].items()}
        values = self._fetch(keys) if self._fetch and keys else {}
        for entries in group.values():
            yield [
                (0 if part == _PATCH else int(part), wire.unpack(entry.value or values.pop(entry.offset), StepSums))
                for part, entry in entries.items()
            ]

    def _entries_of(self, stream: str) -> dict[str, _Entry]:
        with self._lock:
            return dict(self._entries.get(stream, {}))


def fetch_records(settings: Settings, keys: Mapping[int, bytes]) -> dict[int, bytes]:
    """The values at these offsets. Raises UnavailableError if Kafka is silent for five seconds, or one has gone."""
    topic = names(settings).history
    partition = topic, 0
    values: dict[int, bytes] = {}
    offsets = np.sort(list(keys))
    # Compaction has just removed one that was replaced, or the topic was deleted.
    gone = UnavailableError(f"a record has left topic {topic}: try again, and if that lasts, {MEND}")

    def on_error(notice: Any) -> None:
        if notice.error().code() == KafkaError._AUTO_OFFSET_RESET:
            raise gone

    with closing(Reader(settings, {partition: int(offsets[0])}, _FETCHES, on_error)) as reader:
        heard_at = time.monotonic()
        while reader.positions[partition] <= offsets[-1] and not reader.ended:
            messages = reader.poll(0.2).get(partition, [])
            found = {at: m.value() or b"" for m in messages if (at := m.offset() or 0, m.key()) in keys.items()}
            values |= found
            if messages:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise UnavailableError(f"topic {topic} could not be read: the broker does not answer")
            # A seek drops what has been fetched ahead, so it pays only where the records lie far apart.
            if messages and not found and len(ahead := offsets[offsets >= reader.positions[partition]]):
                reader.seek({partition: int(ahead[0])})
    if len(values) < len(keys):
        raise gone
    return values


def series_of(records: list[tuple[int, StepSums]], step_ms: int, design_effect: float) -> Series:
    """One stream's sums, from what `HistoryIndex.read` gives. Each step is taken from the last record that has it."""
    parts = [sums for _, sums in records]
    steps = np.concatenate([first + sums.steps for first, sums in records])
    steps, from_end = np.unique(steps[::-1], return_index=True)
    totals, bin_counts, bins, cells = (
        np.concatenate([getattr(sums, name) for sums in parts], axis=-1)
        for name in ("totals", "bin_counts", "bins", "cells")
    )
    chosen = len(bin_counts) - 1 - from_end
    counts = bin_counts[chosen].astype(np.int64)
    rows = _ranges(bin_counts.cumsum(dtype=np.int64)[chosen], counts)
    series = Series(step_ms, design_effect, parts[-1].rolled_up)
    series.steps.add(steps, 0, totals.take(chosen, axis=1))
    series.cells.add(steps.repeat(counts), bins.take(rows), cells.take(rows, axis=1))
    return series


def _packed(series: Series, steps: Ints, first: int) -> bytes:
    """The record of these steps, which are in order and all have sums."""
    span = (steps[0], steps[-1] + 1) if len(steps) else (0, 0)
    all_steps, totals = series.steps.periods(*span)
    cell_steps, bins, cells = series.cells.rows(*span)
    stops = cell_steps.searchsorted(steps, "right")
    counts = stops - cell_steps.searchsorted(steps)
    rows = _ranges(stops, counts)
    sums = StepSums(
        steps=steps - first,
        totals=totals.take(all_steps.searchsorted(steps), axis=1),
        bin_counts=counts.astype(np.uint8),
        bins=bins.take(rows).astype(np.uint8),
        cells=cells.take(rows, axis=1).astype(np.float32),
        rolled_up=series.rolled_up,
    )
    return wire.pack(sums)


def _ranges(stops: Ints, lengths: Ints) -> Ints:
    """The numbers in each range, one range after another.

    >>> _ranges(np.array([3, 9]), np.array([2, 3])).tolist()
    [1, 2, 6, 7, 8]
    """
    return np.asarray(np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths))


def _key(part: int | str, stream: str) -> bytes:
    return f"{part}/{stream}".encode()
