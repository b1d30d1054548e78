"""A stream over time: its scores and z by decile, with changes, incidents and promotions on the same axis."""

import math
from collections.abc import Callable
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np

from monitor.instants import to_epoch_ms
from monitor.report.calibration import Promotion
from monitor.report.cause import Change
from monitor.report.drift import Incident
from monitor.report.scores import Summary
from monitor.report.wording import moment, number
from monitor.stats.deciles import z_by_window
from monitor.stats.scores import summarise
from monitor.sums.periods import WINDOW_STEPS, Period
from monitor.web.page.axes import Axis, Point, path, time_axis, value_axis
from monitor.web.page.periods import Past
from monitor.web.page.reliability import Z_95

# Steps are merged into columns: few enough to read, and with enough pairs each that a slope means something.
COLUMN_WIDTHS = (1, 2, 3, 7, 14, 30, 61, 91, 182, 365)
MOST_COLUMNS = 60
FEWEST_COLUMNS = 8
PAIRS_PER_COLUMN = 400
# A column with a sliver of the usual data (a season's last game) is left out, and noisy estimates set no axis.
SLIVER = 0.1
NOISY = 3.0
STRAY_SHARE = 0.002  # of the pairs
FULL_COLOUR_Z = 5.0
MOST_CHANGE_LINES = 8


class Column(NamedTuple):
    period: Period
    summary: Summary


class Series(NamedTuple):
    css: str
    runs: list[list[Point]]
    band: str = ""

    @property
    def line(self) -> str:
        return "".join(map(path, self.runs))

    @property
    def points(self) -> str:
        """Strokes of no length, whose round ends are dots however the chart is stretched."""
        return "".join(path([point, point]) for run in self.runs for point in run)


class Chart(NamedTuple):
    axis: Axis
    series: list[Series]
    description: str


class Span(NamedTuple):
    x: float
    width: float


class Cell(NamedTuple):
    span: Span
    decile: int
    z: float
    strength: float  # of its colour: faint until z passes the limit
    until: datetime


class Timeline:
    def __init__(self, past: Past, shown: Period) -> None:
        self.past, shown = past, _without_strays(past, shown)
        self._step_ms = past.history.step_ms
        self.axis = time_axis(shown.start * self._step_ms, shown.stop * self._step_ms)
        judged = shown.within(past.ripe)
        self.unripe = self.span(Period(judged.stop, shown.stop)) if judged.stop < shown.stop else None
        self.column_steps, periods = _column_periods(past, judged)
        self.columns = [Column(period, summarise(past.history, period)) for period in periods]

    def span(self, period: Period) -> Span:
        left, right = (self.axis.x(step * self._step_ms) for step in period)
        return Span(left, round(right - left, 2))

    def at(self, instant: datetime | None) -> float | None:
        """Where an instant falls, or None if that is off the axis."""
        if instant is None or not self.axis.low <= to_epoch_ms(instant) <= self.axis.high:
            return None
        return self.axis.x(to_epoch_ms(instant))

    def incidents(self) -> list[tuple[Span, Incident]]:
        spans = ((self.span(self.past.between(i.onset, i.cleared_at)), i) for i in self.past.stream.incidents)
        return [(span, incident) for span, incident in spans if span.width]

    def changes(self) -> list[tuple[float, Change]]:
        return [(x, change) for change in self.past.stream.breakdown.changes if (x := self.at(change.at)) is not None]

    def telling_changes(self) -> list[tuple[float, Change]]:
        """The changes that get a line across every chart: all of them, or if they are many, those near an onset."""
        changes, near = self.changes(), {c.at for incident in self.past.stream.incidents for c in incident.changes}
        return changes if len(changes) <= MOST_CHANGE_LINES else [(x, c) for x, c in changes if c.at in near]

    def promotions(self) -> list[tuple[float, Promotion]]:
        """One made after the newest forecast, as while a backlog is read, is placed where its data end."""
        newest = self.past.time_of(self.past.whole.stop)
        promoted = (entry for entry in self.past.stream.calibrator.history if entry.promoted_by)
        placed = ((self.at(entry.at if entry.at <= newest else entry.data_end), entry) for entry in promoted)
        return [(x, entry) for x, entry in placed if x is not None]

    def brier(self) -> Chart | None:
        scores: dict[str, Callable[[Summary], float | None]] = {
            "raw": lambda summary: summary.brier,
            "served": lambda summary: summary.calibrated_brier,
        }
        values = [value for score in scores.values() for c in self.columns if (value := score(c.summary)) is not None]
        if not values:
            return None
        axis = value_axis(values)
        series = [Series(css, runs) for css, score in reversed(scores.items()) if (runs := self._runs(score, axis))]
        return Chart(axis, series, self._describe("Brier score", scores["raw"], 4))

    def coefficient(self, name: str, ideal: float) -> Chart | None:
        """The slope or the intercept, in a band of its 95% interval."""

        def bound(errors: float) -> Callable[[Summary], float | None]:
            def of(summary: Summary) -> float | None:
                value: float | None = getattr(summary, name)
                return None if value is None else value + errors * (getattr(summary, f"{name}_se") or 0)

            return of

        estimates = [(getattr(c.summary, name), getattr(c.summary, f"{name}_se") or 0) for c in self.columns]
        known = np.array([estimate for estimate in estimates if estimate[0] is not None])
        if not len(known):
            return None
        values, errors = known.T
        usual = float(np.median(errors))
        axis = value_axis([*values[errors <= NOISY * usual], ideal - Z_95 * usual, ideal + Z_95 * usual])
        edges = zip(self._runs(bound(Z_95), axis), self._runs(bound(-Z_95), axis), strict=True)
        band = "".join(path(upper + lower[::-1]) + "z" for upper, lower in edges)
        line = self._runs(bound(0), axis)
        return Chart(axis, [Series("raw", line, band)], self._describe(name.capitalize(), bound(0), 2))

    def z_cells(self, limit: float) -> list[Cell]:
        """z as it stood at the end of each column: the window that ends there, against its baseline."""
        cells = []
        periods = [period for period, _ in self.columns]
        windows = [Period(min(start, stop - WINDOW_STEPS), stop) for start, stop in periods]
        by_window = z_by_window(self.past.history, [(window, window.baseline) for window in windows])
        for period, by_decile in zip(periods, by_window, strict=True):
            span, until = self.span(period), self.past.time_of(period.stop)
            for decile, z in enumerate(by_decile.tolist()):
                if math.isfinite(size := abs(z)):
                    strength = 0.05 + 0.1 * size / limit if size <= limit else min(1, max(0.45, size / FULL_COLOUR_Z))
                    cells.append(Cell(span, decile, z, round(strength, 2), until))
        return cells

    def _runs(self, value_of: Callable[[Summary], float | None], axis: Axis) -> list[list[Point]]:
        """Points of adjacent columns. A line breaks where the stream was silent or the value is undefined."""
        known = [(period, value) for period, summary in self.columns if (value := value_of(summary)) is not None]
        runs = groupby(enumerate(known), lambda item: item[1][0].stop - item[0] * self.column_steps)
        return [
            [(self.axis.x(sum(period) / 2 * self._step_ms), axis.y(value)) for _, (period, value) in run]
            for _, run in runs
        ]

    def _describe(self, name: str, value_of: Callable[[Summary], float | None], digits: int) -> str:
        first, last = (
            f"{number(value_of(summary), digits)} from {moment(self.past.time_of(period.start))}"
            for period, summary in (self.columns[0], self.columns[-1])
        )
        return f"{name} over time: first {first}, last {last}."


def _without_strays(past: Past, shown: Period) -> Period:
    """A few rows dated long before the rest, as in 1970, would squeeze everything else into the last column."""
    first, last = past.steps.searchsorted(shown)
    so_far = past.pairs[first:last].cumsum()
    if not so_far.any():
        return shown
    busy = Period(int(past.steps[first + so_far.searchsorted(STRAY_SHARE * so_far[-1])]), shown.stop)
    return busy if 2 * busy.length < shown.length else shown


def _column_periods(past: Past, judged: Period) -> tuple[int, list[Period]]:
    """The width of a column, and the columns with pairs. They are counted back from the end, so the newest is whole."""
    inside = (past.steps >= judged.start) & (past.steps < judged.stop) & (past.pairs > 0)
    if not inside.any():
        return 1, []
    ages, pairs = judged.stop - 1 - past.steps[inside], past.pairs[inside]
    wanted = min(MOST_COLUMNS, max(FEWEST_COLUMNS, pairs.sum() / PAIRS_PER_COLUMN))
    widths = (*COLUMN_WIDTHS, *(COLUMN_WIDTHS[-1] * 2**power for power in range(1, 32)))
    width = next(w for w in widths if judged.length / w <= 2 * MOST_COLUMNS and len(np.unique(ages // w)) <= wanted)
    support = np.bincount(ages // width, pairs)
    kept = np.flatnonzero(support >= min(PAIRS_PER_COLUMN, SLIVER * np.median(support[support > 0])))
    stops = (judged.stop - int(age) * width for age in kept[::-1])
    return width, [Period(stop - width, stop).within(judged) for stop in stops]
