"""When a replay's judge runs a round, and how many of its rounds are played at once."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from monitor.arrays import Ints
from monitor.drift.looks import BUSY_PAIRS
from monitor.files.log import FIRST, LAST
from monitor.files.spool import Spool
from monitor.judge.judge import Judge
from monitor.sums.history import SLOT_STEPS_KEPT

FORECASTS_PER_ROUND = 10_000
PERIODS_PER_STEP = 24
_LONG_STRIDE, _SHORT_STRIDE = 64, SLOT_STEPS_KEPT // 4  # in rounds
_MOST_FORECASTS, _MORE_FOR_EACH_STREAM = 30_000, 300  # in a stride, which is held in memory


class Moment(NamedTuple):
    """When the judge runs a round."""

    at_ms: int
    forecasts: int  # since the round before


def period_of(step_ms: int) -> int:
    """The unit of time in which rounds fall: an hour of a day."""
    return step_ms if step_ms % PERIODS_PER_STEP else step_ms // PERIODS_PER_STEP


def moments_of(forecasts: Spool, outcomes: Spool, step_ms: int, silence_counts: bool) -> Iterator[Moment]:
    """The end of each step that brought outcomes, and the first period's end after FORECASTS_PER_ROUND forecasts.

    Each moment depends only on the rows before it.
    """
    period_ms = period_of(step_ms)
    made, resolved = (dict(np.transpose(spool.counts()).tolist()) for spool in (forecasts, outcomes))
    periods = sorted((made.keys() | resolved.keys()) - {FIRST // period_ms, LAST // period_ms})
    steps = [period * period_ms // step_ms for period in periods]
    unseen = 0
    has_news = False
    for period, step, next_step in zip(periods, steps, [*steps[1:], None], strict=False):
        unseen += made.get(period, 0)
        has_news |= period in resolved or silence_counts or next_step is None
        if unseen >= FORECASTS_PER_ROUND or (has_news and step != next_step):
            yield Moment((step + 1) * step_ms if step != next_step else (period + 1) * period_ms, unseen)
            unseen = 0
            has_news = False


def strides_of(moments: Iterable[Moment], judge: Judge, debuts_ms: Ints, moves_ms: Ints) -> Iterator[Ints]:
    """The moments in runs. Play each run before asking for the next.

    Within a stride a stream keeps its pool and its wait, and the judge keeps slots for only a few weeks. So a stream's
    move to a new pool begins a stride, and strides are short after its debut and while it is busy or has no known wait.
    """
    stride: list[int] = []
    forecasts = 0
    began_ms = FIRST
    longest = _SHORT_STRIDE
    for moment in moments:
        is_full = forecasts > _MOST_FORECASTS + _MORE_FOR_EACH_STREAM * len(judge.streams) or len(stride) >= longest
        if stride and (is_full or _any_between(moves_ms, stride[-1], moment.at_ms)):
            yield np.array(stride)
            active = (stream for stream in judge.streams.values() if stream.arrived_ms > began_ms)
            needs_care = any(stream.tracker.ripeness.wait_ms is None or stream.is_busy for stream in active)
            longest = _SHORT_STRIDE if needs_care else _LONG_STRIDE
            began_ms = stride[-1]
            stride = []
            forecasts = 0
        stride.append(moment.at_ms)
        forecasts += moment.forecasts
        if moment.forecasts >= BUSY_PAIRS:  # a stream may have become busy
            longest = min(longest, SLOT_STEPS_KEPT - _SHORT_STRIDE)
        if _any_between(debuts_ms, began_ms, moment.at_ms):
            longest = _SHORT_STRIDE
    if stride:
        yield np.array(stride)


def _any_between(sorted_ms: Ints, start_ms: int, stop_ms: int) -> bool:
    return bool(sorted_ms.searchsorted(start_ms) < sorted_ms.searchsorted(stop_ms))
