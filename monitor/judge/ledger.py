"""The judge's books: every stream's history and the counts, added up from the join's sum batches."""

from collections import Counter, defaultdict

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array
from monitor.join.batches import INPUT_GAPS, Activity, Block, SumBatch
from monitor.join.labels import OTHER
from monitor.join.names import StreamNames
from monitor.judge.stream import Stream
from monitor.settings import Settings
from monitor.sums import episodes
from monitor.sums.history import FIELDS, slice_cell

STREAMS_REFUSED = "streams_refused"  # a count. Until it is cleared, no stream begins
STREAMS_UNNAMED = "streams_unnamed"  # a count of the times that a shard had no room for a name
_MOST_QUEUED_ROWS = 500_000
_MOST_QUEUED_ROWS_PER_STREAM = 2000  # with fewer, posting a backlog costs more in calls than in rows
_WIDTHS = {name: len(fields) for name, fields in {**FIELDS, "episodes": episodes.FIELDS}.items()}


class Ledger:
    """Sum batches are queued and posted together, so the cost for each stream is paid once however many arrive."""

    def __init__(self, settings: Settings) -> None:
        self.streams: dict[str, Stream] = {}
        self.counts: Counter[str] = Counter()
        self.samples: dict[int, float] = {}  # by shard
        self.names = StreamNames()
        self.input_lost_ms = 0  # when a loss was last reported
        self._settings = settings
        self._queued: dict[str, list[Block]] = defaultdict(list)
        self._queued_streams: dict[str, int] = {}  # the labels of queued blocks
        self._queued_rows = 0

    @property
    def has_room(self) -> bool:
        return len(self.streams) < self._settings.limits.streams

    def admit(self, sum_batch: SumBatch) -> SumBatch:
        """The sum batch as it is to be counted: within the limits, and without episodes that no sample would keep."""
        names = [self.names.resolve(activity.label.stream, sum_batch.shard) for activity in sum_batch.activities]
        streams = list(map(self._stream_for, names, sum_batch.activities))
        activities = [
            _relabelled(activity, stream)
            for activity, stream in zip(sum_batch.activities, streams, strict=True)
            if stream
        ]
        counts, blocks = sum_batch.counts, sum_batch.blocks
        largest = np.array([stream.history.episodes.largest_kept if stream else -1 for stream in streams], np.int64)
        blocks = [
            b.rows((b.periods <= largest.take(b.labels)).nonzero()[0]) if b.table == "episodes" else b for b in blocks
        ]
        if len(activities) < len(streams):
            known = largest >= 0
            seen = zip(names, streams, sum_batch.activities, strict=True)
            left_out = (name for name, stream, activity in seen if name and not stream and activity.has_forecasts)
            counts = counts | {STREAMS_UNNAMED if name == OTHER else STREAMS_REFUSED: 1 for name in left_out}
            blocks = [block.rows(np.flatnonzero(known[block.labels])) for block in blocks]
            blocks = [replace(block, labels=(known.cumsum() - 1)[block.labels]) for block in blocks]
        roll_ups = {self.names.aliases.get(name, name): roll_up for name, roll_up in sum_batch.roll_ups.items()}
        return replace(sum_batch, activities=activities, blocks=blocks, counts=counts, roll_ups=roll_ups)

    def enter(self, sum_batch: SumBatch, now_ms: int) -> None:
        """Add an admitted sum batch. Its sums reach the histories at the next `post`."""
        self.counts.update(sum_batch.counts)
        if sum_batch.counts.get(INPUT_GAPS):
            self.input_lost_ms = now_ms
        if sum_batch.shard >= 0:
            self.samples[sum_batch.shard] = sum_batch.sample
        names = [activity.label.stream for activity in sum_batch.activities]
        variants = [
            self.stream(name).note(seen, now_ms) for name, seen in zip(names, sum_batch.activities, strict=True)
        ]
        numbers = np.array([self._queued_streams.setdefault(n, len(self._queued_streams)) for n in names], np.uint16)
        first_cells = slice_cell(np.array(variants), 0, 0)
        for block in sum_batch.blocks:
            cells = block.cells + first_cells.take(block.labels) if block.table == "slices" else block.cells
            self._queued[block.table].append(replace(block, labels=numbers.take(block.labels), cells=cells))
            self._queued_rows += len(cells)
        for name in sum_batch.roll_ups.keys() & self.streams.keys():
            self.streams[name].unpublished_steps |= self.streams[name].history.roll_up(sum_batch.roll_ups[name])
        if self._queued_rows > max(_MOST_QUEUED_ROWS, _MOST_QUEUED_ROWS_PER_STREAM * len(self._queued_streams)):
            self.post()

    def post(self) -> None:
        streams = [self.streams[name] for name in self._queued_streams]
        for table, blocks in self._queued.items():
            periods, cells, values = _stacked(blocks, _WIDTHS[table])
            start, stops = 0, [len(periods)]
            if len(streams) > 1:
                labels = np.concatenate([block.labels for block in blocks])
                order, stops = labels.argsort(kind="stable"), np.bincount(labels).cumsum().tolist()
                periods, cells, values = periods[order], cells[order], values.take(order, axis=1)
            for stream, stop in zip(streams, stops, strict=False):
                rows, start = slice(start, stop), stop
                if rows.start == stop:
                    continue
                if table == "episodes":
                    stream.history.episodes.add(periods[rows], values[:, rows])
                    continue
                changed = stream.history.add(table, periods[rows], cells[rows], values[:, rows])
                if table == "steps":
                    stream.note_changed(changed.tolist())
        self._queued, self._queued_streams, self._queued_rows = defaultdict(list), {}, 0

    def _stream_for(self, name: str | None, activity: Activity) -> Stream | None:
        """Only new forecasts begin a stream, and not the outcomes or the expiry of some that it was refused for."""
        if name is None or name == OTHER:
            return None
        may_begin = self.has_room and not self.counts[STREAMS_REFUSED] and activity.has_forecasts
        return self.stream(name) if may_begin else self.streams.get(name)

    def stream(self, name: str) -> Stream:
        """The stream of this name, begun if need be, whatever the limit."""
        if name not in self.streams:
            self.streams[name] = Stream(name, self._settings)
        return self.streams[name]


def _relabelled(activity: Activity, stream: Stream) -> Activity:
    label = activity.label
    label = stream.admit(label if label.stream == stream.name else label._replace(stream=stream.name))
    return activity if label is activity.label else replace(activity, label=label)


def _stacked(blocks: list[Block], width: int) -> tuple[Array, Array, Array]:
    if len(blocks) == 1 and len(blocks[0].values) == width:
        return blocks[0].periods, blocks[0].cells, blocks[0].values
    periods = np.concatenate([block.periods for block in blocks])
    values, start = np.zeros((width, len(periods))), 0
    for block in blocks:
        fields, rows = block.values.shape
        values[block.first_field : block.first_field + fields, start : start + rows] = block.values
        start += rows
    return periods, np.concatenate([block.cells for block in blocks]), values
