"""The log of model and prompt changes, read from which versions made each step's forecasts."""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.instants import to_datetime
from monitor.report.cause import Change
from monitor.stats.batch import Runs
from monitor.stats.comparison import Comparison
from monitor.stats.contrast import PAIRS
from monitor.stats.correlation import repetition
from monitor.sums.history import History
from monitor.sums.periods import Period
from monitor.sums.slices import Labels, Part, Slices, totals
from monitor.sums.table import sum_by_key

Versioned = Literal["model", "prompt"]
VERSIONED: tuple[Versioned, ...] = ("model", "prompt")
# A version is out of use once it has missed this many of the forecasts that its usual share would have given it.
# By chance that happens once in e^12 gaps, so versions that run side by side at low volume do not come and go.
MISSED_FORECASTS = 12
MIN_FORECASTS = 3  # fewer make no version: some producers send a new hash with every request
COMPARED_STEPS = 90  # on each side of a change
MIN_COMPARED_PAIRS = 20  # of each version


class Handover(NamedTuple):
    """One version taking traffic from another, as codes of `Labels`."""

    at_ms: int
    what: Versioned
    before: int
    after: int
    step: int  # the first in which the new state of things can be seen
    compared: Period  # on which the two versions are compared
    completes: bool = False  # the end of a gradual rollout whose start is in the log already


class _Tenure(NamedTuple):
    """An unbroken period in which a version was in use. `first` and `last` count the stream's steps."""

    at_ms: int
    version: int
    first: int
    last: int
    arrived: bool  # False where it may have been there from the stream's start
    left: bool


def handovers_of(history: History, labels: dict[Part, Labels]) -> list[Handover]:
    """Oldest first. Those in rolled-up steps are left out, since their order and dates are no longer known."""
    kinds = [what for what in VERSIONED if labels[what].named.sum() > 1]
    if not kinds:
        return []
    rows = Slices(history)
    found = (handover for what in kinds for handover in _Usage(history, labels[what], rows).handovers(what))
    return sorted(handover for handover in found if handover.step >= history.rolled_up.until)


class _Usage:
    """The forecasts of each named version in each step, sorted by version and then by step."""

    def __init__(self, history: History, labels: Labels, rows: Slices) -> None:
        version = labels.of_variant[rows.variant]
        runs = Runs.of_equal(rows.step, version)
        version, place, forecasts = version[runs.starts], rows.place[runs.starts], runs.sum(rows.emitted)
        self.steps = rows.steps
        self.so_far = np.concatenate(([0], totals(place, forecasts, 0).cumsum()))  # forecasts before each step
        is_version = labels.named & (totals(version, forecasts, len(labels.names)) >= MIN_FORECASTS)
        kept = is_version[version] & (forecasts > 0)
        keys, (self.forecasts,) = sum_by_key((version * len(self.steps) + place)[kept], forecasts[kept][None])
        self.version, self.place = np.divmod(keys, len(self.steps))
        self.step_ms = history.step_ms
        self.first_seen_ms = np.full(len(labels.names), np.iinfo(np.int64).max)
        np.minimum.at(self.first_seen_ms, labels.of_variant, history.first_seen_ms)

    def tenures(self) -> list[_Tenure]:
        if not len(self.version):
            return []
        is_debut = np.concatenate(([True], self.version[1:] != self.version[:-1]))
        is_final = np.concatenate((is_debut[1:], [True]))
        start, stop, owner = self.so_far[self.place], self.so_far[self.place + 1], is_debut.cumsum() - 1
        made, span = totals(owner, self.forecasts, 0)[owner], (stop[is_final] - start[is_debut])[owner]
        gap = start - np.where(is_debut, 0, np.concatenate(([0], stop[:-1])))
        arrives = gap * made >= MISSED_FORECASTS * (span - gap * ~is_debut)
        gone = (self.so_far[-1] - stop) * made >= MISSED_FORECASTS * span
        first = np.flatnonzero(is_debut | arrives)
        last = np.concatenate((first[1:], [len(self.version)])) - 1
        step_start_ms = self.steps[self.place[first]] * self.step_ms
        at_ms = np.where(is_debut[first], self.first_seen_ms[self.version[first]], step_start_ms)
        columns = at_ms, self.version[first], self.place[first], self.place[last], arrives[first]
        left = (gone | ~is_final)[last]
        return sorted(map(_Tenure._make, zip(*(column.tolist() for column in (*columns, left)), strict=True)))

    def handovers(self, what: Versioned) -> list[Handover]:
        tenures, steps = self.tenures(), self.steps.tolist()
        ending: dict[int, list[_Tenure]] = {}  # those that no later version has been found to replace, by last step
        handovers = []

        def note(at_ms: int, before: int, after: int, place: int, first: int, last: int, completes: bool) -> None:
            step = steps[place]
            compared = Period(steps[max(first, place - COMPARED_STEPS)], min(steps[last] + 1, step + COMPARED_STEPS))
            handovers.append(Handover(at_ms, what, before, after, step, compared, completes))

        for tenure in tenures:
            ousts_on_first_step = not tenure.first and any(s.left and s.at_ms < tenure.at_ms for s in ending.get(0, ()))
            if tenure.arrived or ousts_on_first_step:
                if replaced := ending.get(tenure.first - 1) or ending.get(tenure.first):
                    old = replaced.pop()
                    note(tenure.at_ms, old.version, tenure.version, tenure.first, old.first, tenure.last, False)
                elif (before := self._busiest(tenure.first - 1, tenure.version)) is not None:
                    note(tenure.at_ms, before, tenure.version, tenure.first, 0, tenure.last, False)
            ending.setdefault(tenure.last, []).append(tenure)
        begun = {(handover.before, handover.after): handover.at_ms for handover in handovers}
        for tenure in (tenure for group in ending.values() for tenure in group if tenure.left):
            if (after := self._busiest(tenure.last + 1, tenure.version)) is not None:
                completes = begun.get((tenure.version, after), tenure.at_ms) > tenure.at_ms
                note(
                    steps[tenure.last + 1] * self.step_ms,
                    tenure.version,
                    after,
                    tenure.last,
                    tenure.first,
                    -1,
                    completes,
                )
        return handovers

    def _busiest(self, place: int, other_than: int) -> int | None:
        rows = np.flatnonzero((self.place == place) & (self.version != other_than))
        return int(self.version[rows[self.forecasts[rows].argmax()]]) if len(rows) else None


def described(
    history: History, labels: dict[Part, Labels], handovers: list[Handover], ripe_stop: int | None
) -> list[Change]:
    """Each handover with its new version compared to the old, on the steps before `ripe_stop`."""
    changes = [
        Change(at=to_datetime(at_ms), what=what, before=labels[what].names[before], after=labels[what].names[after])
        for at_ms, what, before, after, *_ in handovers
    ]
    if not handovers or ripe_stop is None:
        return changes
    by_handover = [_old_and_new(history, labels[handover.what], handover, ripe_stop) for handover in handovers]
    runs = Runs([sums.shape[1] for sums in by_handover])
    old, new = np.concatenate(by_handover, axis=1)
    before, after = runs.sum(old), runs.sum(new)
    found = Comparison(before, after)
    chi_squared = (found.z([old, new], runs, repetition(history)) ** 2).sum(axis=1)
    freedom = found.basis.any(axis=2).sum(axis=1)
    pairs = np.minimum(before[:, PAIRS].sum(axis=1), after[:, PAIRS].sum(axis=1))
    for i in np.flatnonzero((pairs >= MIN_COMPARED_PAIRS) & (before[:, PAIRS] * after[:, PAIRS]).any(axis=1)):
        changes[i].shift_points = 100 * float(found.size[i])
        changes[i].z = _as_z(float(chi_squared[i]), int(freedom[i]))
    return changes


def _old_and_new(history: History, labels: Labels, handover: Handover, ripe_stop: int) -> Floats:
    """(2, steps, 3, deciles)"""
    rows = Slices(history, Period(handover.compared.start, min(handover.compared.stop, ripe_stop)))
    version = labels.of_variant[rows.variant]
    is_new = (version == handover.after) & (rows.step >= handover.step)
    return rows.decile_sums((version == handover.before) + 2 * is_new, 3)[1:]


def _as_z(chi_squared: float, freedom: int) -> float:
    """The normal deviate that is as unlikely as this chi-squared on one or two degrees of freedom."""
    p_value = math.exp(-chi_squared / 2)
    return abs(NormalDist().inv_cdf(p_value / 2)) if freedom == 2 and p_value > 1e-300 else math.sqrt(chi_squared)
