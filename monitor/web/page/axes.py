"""Positions on a chart, in percent of its width or height, so that it fits any screen while its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from monitor.instants import to_datetime, to_epoch_ms

MOST_TIME_TICKS = 6  # what a phone has room for
NARROWEST = 1e-5  # range of values whose labels still fit beside a chart
MINUTE_MS = 60_000
DAY_MINUTES = 1440
TICK_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720, *(days * DAY_MINUTES for days in (1, 2, 7, 14)))
TICK_MONTHS = (1, 2, 3, 6, *(12 * years for years in (1, 2, 5, 10, 20, 50, 100, 500, 2000)))

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()  # values and their labels

    def x(self, value: float) -> float:
        """A value beyond the axis is put on its edge."""
        return round(min(100.0, max(0.0, 100 * (value - self.low) / (self.high - self.low))), 2)

    def y(self, value: float) -> float:
        return round(100 - self.x(value), 2)


def value_axis(values: Sequence[float], intervals: int = 3) -> Axis:
    """From a round number below the values to one above them, in about so many intervals."""
    low, high = min(values), max(values)
    rough = max(high - low, abs(high) / 100, NARROWEST) / intervals
    magnitude = 10.0 ** math.floor(math.log10(rough))
    gap = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= rough * 0.8)
    first = math.floor(low / gap)
    last = max(math.ceil(high / gap), first + 1)
    digits = max(0, -math.floor(math.log10(gap) + 1e-9))
    return Axis(first * gap, last * gap, [(i * gap, f"{i * gap:.{digits}f}") for i in range(first, last + 1)])


def time_axis(start_ms: int, end_ms: int) -> Axis:
    """Ticks on round times, days, months or years: the finest that are few enough."""
    for minutes in TICK_MINUTES:
        gap = minutes * MINUTE_MS
        instants = range(-(-start_ms // gap) * gap, end_ms, gap)
        if len(instants) <= MOST_TIME_TICKS:
            return Axis(start_ms, end_ms, [(at, _day_or_time(to_datetime(at))) for at in instants])
    first, last = (at.year * 12 + at.month - 1 for at in (to_datetime(start_ms - 1), to_datetime(end_ms - 1)))
    stride = next(months for months in TICK_MONTHS if last // months - first // months <= MOST_TIME_TICKS)
    starts = [month_start(month) for month in range((first // stride + 1) * stride, last + 1, stride)]
    return Axis(start_ms, end_ms, [(to_epoch_ms(at), f"{at:%b}" if at.month > 1 else str(at.year)) for at in starts])


def month_start(months_since_year_zero: int) -> datetime:
    year, month = divmod(months_since_year_zero, 12)
    return datetime(year, month + 1, 1, tzinfo=UTC)


def _day_or_time(at: datetime) -> str:
    return f"{at:%H:%M}" if at.hour or at.minute else f"{at.day} {at:%b}"


def path(points: Iterable[Point]) -> str:
    """An SVG path through the points."""
    through = "L".join(f"{x:g} {y:g}" for x, y in points)
    return f"M{through}" if through else ""
