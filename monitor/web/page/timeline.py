"""A stream over time: its scores and z by decile, with changes, incidents and promotions on the same axis."""

import math
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np

from monitor.instants import to_epoch_ms
from monitor.report.document import Change, Incident, Promotion
from monitor.report.wording import moment, number
from monitor.stats.deciles import z_by_window
from monitor.stats.scores import summarise_all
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


class Line(NamedTuple):
    css: str
    runs: list[list[Point]]
    band: str = ""

    @property
    def stroke(self) -> str:
        return "".join(map(path, self.runs))

    @property
    def points(self) -> str:
        """Strokes of no length, whose round ends are dots however the chart is stretched."""
        return "".join(path([point, point]) for run in self.runs for point in run)


class Chart(NamedTuple):
    axis: Axis
    lines: list[Line]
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
        self.past = past
        shown = _without_strays(past, shown)
        self._step_ms = past.history.step_ms
        self.axis = time_axis(shown.start * self._step_ms, shown.stop * self._step_ms)
        judged = shown.within(past.ripe)
        self.unripe = self.span(Period(judged.stop, shown.stop)) if judged.stop < shown.stop else None
        self.column_steps, periods = _column_periods(past, judged)
        self.columns = dict(zip(periods, summarise_all((past.history, period) for period in periods), strict=True))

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
        raw, served = self._scores("brier"), self._scores("calibrated_brier")
        if not raw:
            return None
        axis = value_axis([*raw.values(), *served.values()])
        lines = [Line(css, self._runs(values, axis)) for css, values in (("served", served), ("raw", raw)) if values]
        return Chart(axis, lines, self._describe("Brier score", raw, 4))

    def coefficient(self, name: str, ideal: float) -> Chart | None:
        """The slope or the intercept, in a band of its 95% interval."""
        values, errors = self._scores(name), self._scores(f"{name}_se")
        if not values:
            return None
        usual = float(np.median(list(errors.values())))
        precise = [value for period, value in values.items() if errors[period] <= NOISY * usual]
        axis = value_axis([*precise, ideal - Z_95 * usual, ideal + Z_95 * usual])
        edges = ({period: value + z * errors[period] for period, value in values.items()} for z in (Z_95, -Z_95))
        runs = zip(*(self._runs(edge, axis) for edge in edges), strict=True)
        band = "".join(path(upper + lower[::-1]) + "z" for upper, lower in runs)
        return Chart(axis, [Line("raw", self._runs(values, axis), band)], self._describe(name.capitalize(), values, 2))

    def z_cells(self, limit: float) -> list[Cell]:
        """z as it stood at the end of each column: the window that ends there, against its baseline."""
        cells = []
        windows = [Period(min(start, stop - WINDOW_STEPS), stop) for start, stop in self.columns]
        by_window = z_by_window(self.past.history, [(window, window.baseline) for window in windows])
        for period, by_decile in zip(self.columns, by_window, strict=True):
            span, until = self.span(period), self.past.time_of(period.stop)
            for decile, z in enumerate(by_decile.tolist()):
                if math.isfinite(size := abs(z)):
                    strength = 0.05 + 0.1 * size / limit if size <= limit else min(1, max(0.45, size / FULL_COLOUR_Z))
                    cells.append(Cell(span, decile, z, round(strength, 2), until))
        return cells

    def _scores(self, name: str) -> dict[Period, float]:
        """A field of the summaries, for the columns in which it is defined."""
        return {column: value for column, each in self.columns.items() if (value := getattr(each, name)) is not None}

    def _runs(self, values: dict[Period, float], axis: Axis) -> list[list[Point]]:
        """Points of adjacent columns. A line breaks where the stream was silent or the value is undefined."""
        runs = groupby(enumerate(values), lambda item: item[1].stop - item[0] * self.column_steps)
        return [[(self.axis.x(sum(p) / 2 * self._step_ms), axis.y(values[p])) for _, p in run] for _, run in runs]

    def _describe(self, name: str, values: dict[Period, float], digits: int) -> str:
        first, last = (
            f"{number(values.get(period), digits)} from {moment(self.past.time_of(period.start))}"
            for period in (min(self.columns), max(self.columns))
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
