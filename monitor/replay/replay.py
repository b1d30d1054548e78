"""A log played through the three stages in time order, so that nothing is calibrated or paged with hindsight."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.files.log import FIRST, LAST, Log
from monitor.files.spool import Spool, Unspool
from monitor.records.fields import SIDES, Side
from monitor.records.rows import Label, Rows
from monitor.replay.exact import ExactShard
from monitor.replay.pipeline import Pipeline
from monitor.settings import Duration, Settings

# The judge looks at the end of each step that brought outcomes, and at the first hour's end after this many forecasts.
FORECASTS_PER_LOOK = 10_000
PERIODS_PER_STEP = 24
_FOR_EVER = Duration(2**62)
_NEVER_FORGOTTEN_MS = (2**32 - 1) * 1000  # the latest arrival that a row can record

Progress = Callable[[list[int]], Iterable[int]]


class Replay:
    """Reads the whole log when it is made. With `keep_served`, it remembers what each row was served."""

    def __init__(self, log: Log, keep_served: bool = False) -> None:
        self.settings = _for_a_log(log)
        self.pipeline = Pipeline(self.settings)
        self.pipeline.shard = self.shard = ExactShard(self.settings)
        self.now_ms = 0
        step = self.settings.time.step
        self._period_ms = step if step % PERIODS_PER_STEP else step // PERIODS_PER_STEP
        self._spools = {side: Spool(log.database.new_path(), self._period_ms) for side in SIDES}
        self._latest_ms = log.now_ms if log.has_times else step + (self.settings.join.horizon or 0)
        self._assumes = self.settings.join.missing_outcome is not None
        self._width = len(log.forecasts.roles.probabilities)
        self._labels: list[Label] = []
        self._repeated_keys, rows = self._read(log, keep_served)
        # By the row's place in the file, and then by probability column.
        self.served: Floats = np.full((rows * keep_served, self._width), np.nan)
        self.versions: Ints = np.zeros(self.served.shape, np.int64)

    @property
    def pools(self) -> list[str]:
        return sorted({label.pool for label in self._labels})

    def _read(self, log: Log, keep_places: bool) -> tuple[Array, int]:
        """Put every row aside. Returns the keys that come more than once on a side, and the number of rows."""
        numbers: dict[Label, int] = {}
        keys, size = {side: bytearray() for side in SIDES}, 0
        for chunk in log.chunks():
            rows, positions = chunk.built.rows, chunk.cells.positions
            if chunk.side == "predictions" or log.outcomes is not log.forecasts:  # or they are the forecasts' keys
                keys[chunk.side] += rows["key"].copy().data
            if chunk.side == "outcomes":
                self._spools["outcomes"].add(chunk.due, rows, chunk.built.reasons)
                continue
            renumbered = np.array([numbers.setdefault(label, len(numbers)) for label in chunk.built.labels])
            rows["label"] = renumbered.take(rows["label"])
            places = [positions * self._width + chunk.stream] if keep_places else []
            self._spools["predictions"].add(chunk.due, rows, chunk.built.reasons, *places)
            size = int(positions[-1]) + 1
        self._labels = list(numbers)
        return np.union1d(*(_repeated(np.frombuffer(keys[side], np.uint64)) for side in SIDES)), size

    def play(self, progress: Progress = iter) -> None:
        forecasts, outcomes = (Unspool(self._spools[side]) for side in SIDES)
        for moment in progress(list(self._looks())):
            self._feed(forecasts, outcomes, moment)
            self.now_ms = min(moment, self._latest_ms)
            self.pipeline.advance(self.now_ms, expire=self._assumes)
        self._feed(forecasts, outcomes, LAST + 1)
        if self._assumes:  # by now the last forecasts' horizon has passed too, unless the log is fresh
            horizon = self.settings.join.horizon or 0
            self.now_ms = min(self.now_ms + horizon, self._latest_ms)
        self.pipeline.advance(self.now_ms, expire=self._assumes)

    def _looks(self) -> Iterator[int]:
        """When the judge looks. Each moment depends only on the rows before it."""
        forecasts, outcomes = (dict(np.transpose(self._spools[side].counts()).tolist()) for side in SIDES)
        limits = FIRST // self._period_ms, LAST // self._period_ms
        periods = sorted(period for period in forecasts.keys() | outcomes.keys() if period not in limits)
        step_ms, unseen, has_news = self.settings.time.step, 0, False
        steps = [period * self._period_ms // step_ms for period in periods]
        for period, step, next_step in zip(periods, steps, [*steps[1:], None], strict=False):
            unseen += forecasts.get(period, 0)
            has_news |= period in outcomes or self._assumes or next_step is None
            is_busy = unseen >= FORECASTS_PER_LOOK
            if is_busy or (has_news and step != next_step):
                yield (step + 1) * step_ms if step != next_step else (period + 1) * self._period_ms
                unseen, has_news = 0, False

    def _feed(self, forecasts: Unspool, outcomes: Unspool, moment: int) -> None:
        for _, rows, reasons, *places in forecasts.before(moment):
            for which, arrived_ms in self._by_need_to_remember(rows):
                served, versions = self.pipeline.forecasts(self._batch("predictions", rows, reasons, which), arrived_ms)
                for place in places:
                    self.served.flat[place[which]], self.versions.flat[place[which]] = served, versions
        for _, rows, reasons in outcomes.before(moment):
            for which, arrived_ms in self._by_need_to_remember(rows):
                self.pipeline.outcomes(self._batch("outcomes", rows, reasons, which), arrived_ms)

    def _by_need_to_remember(self, rows: Array) -> Iterator[tuple[Mask | slice, int]]:
        """The join forgets a pair at once, unless the log is known to hold its key again."""
        if self._assumes or not len(self._repeated_keys):
            yield slice(None), 0
            return
        keys = rows["key"]
        is_repeated = self._repeated_keys.take(self._repeated_keys.searchsorted(keys), mode="clip") == keys
        for which, arrived_ms in ((~is_repeated, 0), (is_repeated, _NEVER_FORGOTTEN_MS)):
            if which.any():
                yield which, arrived_ms

    def _batch(self, side: Side, rows: Array, reasons: Array, which: Mask | slice) -> Rows:
        if not isinstance(which, slice):
            rows, reasons = rows.compress(which), reasons[which]
        if side == "outcomes":
            return Rows(rows, reasons)
        if not np.count_nonzero(rows["label"] != (first := rows["label"][0])):
            rows["label"] = 0
            return Rows(rows, reasons, [self._labels[first]])
        used, rows["label"] = np.unique(rows["label"], return_inverse=True)
        return Rows(rows, reasons, [self._labels[number] for number in used.tolist()])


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
