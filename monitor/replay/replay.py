"""A log played through the join and the judge in time order, so that nothing is calibrated with hindsight.

A *stride* of many rounds is joined and judged at once. The trainers then go through its rounds, each as it stood.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array, Floats, Ints
from monitor.calibration.registry import Record, Registry
from monitor.calibration.serving import Calibrate
from monitor.calibration.sources import Source
from monitor.drift.ripeness import NEVER
from monitor.files.log import LAST, Log
from monitor.files.spool import Spool, Unspool
from monitor.join.batches import RowBatch, Watermark
from monitor.join.labels import OTHER
from monitor.judge.judge import Judge
from monitor.judge.stream import Stream
from monitor.records.fields import SIDES
from monitor.records.rows import Label, Rows
from monitor.replay.exact import ExactShard, NewPairs
from monitor.replay.served import Served, add_served, groups
from monitor.replay.strides import Moment, moments_of, period_of, strides_of
from monitor.settings import Duration, Settings
from monitor.sums.arrivals import Arrivals
from monitor.sums.history import History

_FOR_EVER = Duration(2**62)
_SHARING_SURPRISE = 1.25  # a design effect that grows by more than this within a stride was too low to learn with

Progress = Callable[[list[Moment]], Iterable[Moment]]


class Replay:
    """Reads the whole log when it is made. With `keep_places`, it can tell what each row was served."""

    def __init__(self, log: Log, keep_places: bool = False) -> None:
        self.settings = settings = _for_a_log(log)
        self.judge = Judge(settings, Registry(), journal=False)
        self.now_ms = 0
        self._served = Served(self.judge.registry)
        self._intake = Calibrate(self.judge.registry)
        self._spools = {side: Spool(log.database.new_path(), period_of(settings.time.step)) for side in SIDES}
        self._latest_ms = log.now_ms if log.has_times else settings.time.step + (settings.join.horizon or 0)
        self._silence_counts = settings.join.missing_outcome is not None
        self._shape = 0, len(log.forecasts.roles.probabilities)  # the file's rows and probability columns
        self._labels: list[Label] = []
        self._first_ms: Ints = np.zeros(0, np.int64)  # of each label
        self.shard = ExactShard(settings, self._read(log, keep_places))
        self._forecasts, self._outcomes = (Unspool(self._spools[side]) for side in SIDES)

    @property
    def pools(self) -> list[str]:
        return sorted({label.pool for label in self._labels})

    def _read(self, log: Log, keep_places: bool) -> Array:
        """Put every row aside. Returns the keys that come more than once on a side."""
        numbers: dict[Label, int] = {}
        keys = {side: bytearray() for side in SIDES}
        for chunk in log.chunks():
            rows, positions = chunk.built.rows, chunk.cells.positions
            if chunk.side == "predictions" or log.outcomes is not log.forecasts:  # or they are the forecasts' keys
                keys[chunk.side] += rows["key"].copy().data
            if chunk.side == "outcomes":
                self._spools["outcomes"].add(chunk.due, rows, chunk.built.reasons)
                continue
            renumbered = np.array([numbers.setdefault(label, len(numbers)) for label in chunk.built.labels])
            rows["label"] = labels = renumbered.take(rows["label"])
            self._first_ms = np.append(self._first_ms, np.full(len(numbers) - len(self._first_ms), LAST))
            np.minimum.at(self._first_ms, labels, chunk.due)
            places = [positions * self._shape[1] + chunk.stream] if keep_places else []
            self._spools["predictions"].add(chunk.due, rows, chunk.built.reasons, *places)
            self._shape = int(positions[-1]) + 1, self._shape[1]
        self._labels = list(numbers)
        return np.union1d(*(_repeated(np.frombuffer(keys[side], np.uint64)) for side in SIDES))

    def play(self, progress: Progress = iter) -> None:
        step_ms, join = self.settings.time.step, self.settings.join
        moments = moments_of(self._spools["predictions"], self._spools["outcomes"], step_ms, self._silence_counts)
        for moments_ms in strides_of(progress(list(moments)), self.judge, *self._debuts_and_moves()):
            self._play_stride(moments_ms, np.minimum(moments_ms, self._latest_ms))
        # Then come the outcomes that have no time, and the last forecasts' horizon passes, unless the log is fresh.
        last_ms = min(self.now_ms + self._silence_counts * (join.horizon or 0), self._latest_ms)
        self._play_stride(np.array([LAST + 1]), np.array([last_ms]), everything=True)

    def _debuts_and_moves(self) -> tuple[Ints, Ints]:
        """The times at which a stream has its first forecast, and those at which it first names another pool."""
        pools: dict[str, set[str]] = defaultdict(set)
        debuts_ms: list[int] = []
        moves_ms: list[int] = []
        for first_ms, label in sorted(zip(self._first_ms.tolist(), self._labels, strict=True)):
            if label.pool not in pools[label.stream]:
                (moves_ms if pools[label.stream] else debuts_ms).append(first_ms)
                pools[label.stream].add(label.pool)
        return np.array(debuts_ms, np.int64), np.array(moves_ms, np.int64)

    def histories(self, streams: Iterable[str]) -> list[History]:
        return [self.judge.streams[stream].history for stream in streams]

    def served_rows(self) -> tuple[Floats, Ints]:
        """After `play`: the probabilities and versions, by the row's place in the file and then by column."""
        served, versions = np.full(self._shape, np.nan), np.zeros(self._shape, np.int64)
        for due, rows, _, places in self._spools["predictions"].blocks():
            for number, which in groups(rows["label"]):
                label = self._labels[number]
                found = self._served.serve(label.pool, label.stream, due[which], rows["p"][which])
                served.flat[places[which]], versions.flat[places[which]] = found
        return served, versions

    def _play_stride(self, moments_ms: Ints, clock_ms: Ints, everything: bool = False) -> None:
        """Play the rows before the last of these moments. `clock_ms` is the time at each, capped at now."""
        judge = self.judge
        design_effects = {name: stream.history.design_effect for name, stream in judge.streams.items()}
        # Where silence counts, an outcome that comes after the round that ended its horizon is too late.
        for place in range(len(moments_ms)) if self._silence_counts else (-1,):
            self.now_ms = int(clock_ms[place])
            self._join(int(moments_ms[place]))
        pairs = self.shard.take_new_pairs()
        arrivals = {name: self._arrivals(new, moments_ms) for name, new in pairs.items()}
        records: list[Record] = []
        for pool in judge.pools_due(everything):
            records += judge.inherit(pool, int(clock_ms[0]))
            sources = {
                stream.name: _look_back(
                    stream, clock_ms, arrivals.get(stream.name, Arrivals()), design_effects.get(stream.name, 1.0)
                )
                for stream in judge.streams_of(pool)
            }
            judge.track(pool, self.now_ms)
            for stream in judge.streams_of(pool):  # its wait may have been learned anew
                sources[stream.name].settled[-1] = Source.now(stream.history, stream.tracker.ripeness).settled[0]
            records += [event.record(pool) for event in judge.trainer(pool).follow(sources, clock_ms, judge.registry)]
        for record in records:
            self._served.publish(record)
        for name in pairs.keys() & judge.streams.keys():
            self._serve_pairs(judge.streams[name], pairs[name], arrivals[name])

    def _join(self, until_ms: int) -> None:
        """Join the rows before this moment, as if all were served raw, and give their sums to the judge."""
        row_batches = []
        for _, rows, reasons, *_ in self._forecasts.before(until_ms):
            used = RowBatch(labels=self._labels).with_own_labels(rows).labels
            row_batches += self._intake.row_batches(Rows(rows, reasons, used), "predictions", 0)
        for _, rows, reasons in self._outcomes.before(until_ms):
            row_batches += self._intake.row_batches(Rows(rows, reasons), "outcomes", 0)
        if self._silence_counts:
            row_batches.append(RowBatch(watermarks=[Watermark("clock", 0, 1, self.now_ms, caught_up=True)], sources=1))
        self.judge.absorb(self.shard.process(row_batches, self.now_ms), self.now_ms)
        for stage in (self.shard, self.judge):
            if stage.needs_compaction:
                stage.compact()

    def _arrivals(self, new: NewPairs, moments_ms: Ints) -> Arrivals:
        moment = moments_ms[:-1].searchsorted(np.maximum(new.time_ms, new.resolved_ms), "right")
        return Arrivals(moment, new.time_ms // self.settings.time.step, new.weight, new.outcome, new.p, new.resolved_ms)

    def _serve_pairs(self, stream: Stream, new: NewPairs, arrivals: Arrivals) -> None:
        served = np.empty(len(new.p))
        for number, rows in groups(new.pool):
            pool = stream.pool if (named := self.shard.pools[number]) == OTHER else named
            served[rows] = self._served.serve(pool, stream.name, new.time_ms[rows], new.p[rows])[0]
        add_served(stream.history, arrivals, served)


def _look_back(stream: Stream, clock_ms: Ints, arrivals: Arrivals, design_effect: float) -> Source:
    """A stream at each round of a stride that has been added to its history, and has not been judged yet."""
    history, tracker = stream.history, stream.tracker
    if history.design_effect > _SHARING_SURPRISE * design_effect:
        return Source(history, np.full(len(clock_ms), NEVER), history.design_effect, arrivals)
    settled = tracker.ripener.settled_at(history, clock_ms, arrivals, tracker.ripeness)
    return Source(history, settled, design_effect, arrivals)


def _repeated(keys: Array) -> Array:
    keys.sort()
    repeats: Array = keys[1:][keys[1:] == keys[:-1]]
    return repeats


def _for_a_log(log: Log) -> Settings:
    """A log's rows all arrive at once, so none of them waits too long, and all of its steps are of interest."""
    settings = replace(log.settings, history=replace(log.settings.history, keep=_FOR_EVER))
    settings = replace(settings, join=replace(settings.join, max_wait=_FOR_EVER, dedupe=_FOR_EVER))
    if log.has_resolution_times:
        return settings
    return replace(settings, calibration=replace(settings.calibration, method="none"))
