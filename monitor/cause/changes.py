"""The log of model and prompt changes, read from which versions made each step's forecasts."""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.instants import to_datetime
from monitor.report.document import Change
from monitor.stats.batch import Runs, end_to_end
from monitor.stats.comparison import Comparison
from monitor.stats.correlation import repetition
from monitor.sums.history import History
from monitor.sums.periods import Period
from monitor.sums.slices import Labels, Slices, labels_of, totals
from monitor.sums.table import sum_by_key

Versioned = Literal["model", "prompt"]
VERSIONED: tuple[Versioned, ...] = ("model", "prompt")
COMPARED_STEPS = 90  # on each side of a change


class Handover(NamedTuple):
    """One version taking traffic from another, as codes of `Labels`."""

    at_ms: int
    what: Versioned
    before: int
    after: int
    step: int  # the first in which the new state of things can be seen
    compared: Period  # on which the two versions are compared
    completes: bool = False  # the end of a gradual rollout whose start is in the log already


class ChangeLog:
    """A stream's handovers, oldest first, without those in rolled-up steps, whose order and dates are not known.

    A version is out of use once it has `missed` so many of the forecasts that its usual share would have given it. By
    chance that happens once in e^missed gaps, so versions that run side by side at low volume do not come and go.
    Under `min_forecasts` make no version, since some producers send a new hash with every request.

    >>> from simulation.histories import Variant, add_pairs, from_events
    >>> history = from_events(np.arange(20), 0.7, 1, variant=Variant(model="old"))
    >>> log = ChangeLog(add_pairs(history, np.arange(20, 40), 0.7, 1, variant=Variant(model="new")))
    >>> [(change.before, change.after, change.at.day) for change in log.described(log.handovers, None)]
    [('old', 'new', 21)]
    """

    def __init__(self, history: History, missed: float = 12, min_forecasts: float = 3) -> None:
        self.history = history
        self.labels = labels_of(history)
        self.handovers: list[Handover] = []
        if kinds := [what for what in VERSIONED if self.labels[what].named.sum() > 1]:
            rows = Slices(history)
            for what in kinds:
                found = _Usage(history, self.labels[what], rows, min_forecasts).handovers(what, missed)
                self.handovers += [handover for handover in found if handover.step >= history.rolled_up.until]
            self.handovers.sort()

    def described(self, handovers: list[Handover], ripe_stop: int | None) -> list[Change]:
        """Each handover with its new version compared to the old, on the steps before `ripe_stop`."""
        changes = []
        for at_ms, what, old, new, *_ in handovers:
            names = self.labels[what].names
            changes.append(Change(at=to_datetime(at_ms), what=what, before=names[old], after=names[new]))
        if not handovers or ripe_stop is None:
            return changes
        (before, after), runs = end_to_end([self._old_and_new(handover, ripe_stop) for handover in handovers], axis=1)
        found = Comparison(runs.sum(before), runs.sum(after))
        z = found.z([before, after], runs, repetition(self.history))
        for i in np.flatnonzero(found.freedom):
            changes[i].shift_points = 100 * float(found.size[i])
            changes[i].z = _as_one_z(float(z[i] @ z[i]), found.freedom[i])
        return changes

    def _old_and_new(self, handover: Handover, ripe_stop: int) -> Floats:
        """(2, steps, 3, deciles)"""
        rows = Slices(self.history, Period(handover.compared.start, min(handover.compared.stop, ripe_stop)))
        version = self.labels[handover.what].of_variant[rows.variant]
        is_new = (version == handover.after) & (rows.step >= handover.step)
        return rows.decile_sums((version == handover.before) + 2 * is_new, 3)[1:]


def _as_one_z(chi_squared: float, freedom: int) -> float:
    """The normal deviate that is as unlikely as this chi-squared on one or two degrees of freedom."""
    p_value = math.exp(-chi_squared / 2)
    return abs(NormalDist().inv_cdf(p_value / 2)) if freedom == 2 and p_value > 1e-300 else math.sqrt(chi_squared)


class _Tenure(NamedTuple):
    """An unbroken period in which a version was in use. `first` and `last` count the stream's steps."""

    at_ms: int
    version: int
    first: int
    last: int
    arrived: bool  # False where it may have been there from the stream's start
    left: bool


class _Usage:
    """The forecasts of each named version in each step, sorted by version and then by step."""

    def __init__(self, history: History, labels: Labels, rows: Slices, min_forecasts: float) -> None:
        self.steps = rows.steps
        self.step_ms = history.step_ms
        self.so_far = np.append(0, rows.by_step(rows.emitted).cumsum())  # forecasts before each step
        version = labels.of_variant[rows.variant]
        is_version = labels.named & (totals(version, rows.emitted, len(labels.names)) >= min_forecasts)
        keys = version * len(self.steps) + rows.place
        runs = Runs.of_equal(keys)  # adding up neighbours first leaves much less to sort
        keys, (forecasts,) = sum_by_key(keys[runs.starts], runs.sum(rows.emitted)[None])
        kept = is_version[keys // len(self.steps)] & (forecasts > 0)
        self.forecasts = forecasts[kept]
        self.version, self.place = np.divmod(keys[kept], len(self.steps))
        self.first_seen_ms = np.full(len(labels.names), np.iinfo(np.int64).max)
        np.minimum.at(self.first_seen_ms, labels.of_variant, history.first_seen_ms)

    def tenures(self, missed: float) -> list[_Tenure]:
        versions = Runs.of_equal(self.version)
        is_debut = np.diff(self.version, prepend=-1) > 0
        is_final = np.roll(is_debut, -1)
        start, stop = self.so_far[self.place], self.so_far[self.place + 1]
        made = versions.repeat(versions.sum(self.forecasts))
        span = versions.repeat(stop[is_final] - start[is_debut])
        gap = start - np.where(is_debut, 0, np.roll(stop, 1))
        arrives = gap * made >= missed * (span - gap * ~is_debut)
        leaves = ((self.so_far[-1] - stop) * made >= missed * span) | ~is_final
        is_first = is_debut | arrives
        is_last = np.roll(is_first, -1)
        at_ms = np.where(is_debut, self.first_seen_ms[self.version], self.steps[self.place] * self.step_ms)
        columns = at_ms[is_first], self.version[is_first], self.place[is_first], self.place[is_last]
        rows = zip(*(column.tolist() for column in (*columns, arrives[is_first], leaves[is_last])), strict=True)
        return sorted(map(_Tenure._make, rows))

    def handovers(self, what: Versioned, missed: float) -> list[Handover]:
        steps = self.steps.tolist()
        ending: dict[int, list[_Tenure]] = {}  # those that no later version has been found to replace, by last step
        handovers = []

        def note(at_ms: int, before: int, after: int, place: int, first: int, last: int, ends: bool = False) -> None:
            step = steps[place]
            compared = Period(steps[max(first, place - COMPARED_STEPS)], min(steps[last] + 1, step + COMPARED_STEPS))
            handovers.append(Handover(at_ms, what, before, after, step, compared, ends))

        for new in self.tenures(missed):
            ousts_on_first_step = not new.first and any(s.left and s.at_ms < new.at_ms for s in ending.get(0, ()))
            if new.arrived or ousts_on_first_step:
                if replaced := ending.get(new.first - 1) or ending.get(new.first):
                    old = replaced.pop()
                    note(new.at_ms, old.version, new.version, new.first, old.first, new.last)
                elif (before := self._busiest(new.first - 1, new.version)) is not None:
                    note(new.at_ms, before, new.version, new.first, 0, new.last)
            ending.setdefault(new.last, []).append(new)
        begun = {(handover.before, handover.after): handover.at_ms for handover in handovers}
        for old in (tenure for group in ending.values() for tenure in group if tenure.left):
            if (after := self._busiest(old.last + 1, old.version)) is not None:
                completes = begun.get((old.version, after), old.at_ms) > old.at_ms
                note(steps[old.last + 1] * self.step_ms, old.version, after, old.last, old.first, -1, completes)
        return handovers

    def _busiest(self, place: int, other_than: int) -> int | None:
        rows = np.flatnonzero((self.place == place) & (self.version != other_than))
        return int(self.version[rows[self.forecasts[rows].argmax()]]) if len(rows) else None
