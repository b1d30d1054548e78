"""Runs a stream's ripe steps past the paging rule and the test for recovery, keeping the running sums they need."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats, Ints, Mask
from monitor.drift import looks, shift
from monitor.drift.detector import BASELINE_STEPS, REACH, THRESHOLD, WARM_UP_PAIRS, WARM_UP_STEPS, RunningSums
from monitor.drift.ripeness import Ripeness
from monitor.report.drift import Incident, Kind
from monitor.report.wording import plural
from monitor.settings import DriftSettings
from monitor.stats import deciles
from monitor.stats.contrast import band_sums
from monitor.sums.bins import DECILE_OF_BIN
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import BASELINE_LAG_STEPS
from monitor.sums.rollup import RollUp
from monitor.sums.series import effective_share

CHUNK_STEPS = 64  # judged at once: enough to vectorise, few enough to stay in the processor's cache
LATEST_STEPS = 90  # pairs from longer before the baseline than this are a backfill, not stragglers
REPAIR_STEPS = 7  # a change that looks like a repair for this long is one


class Excursion(Struct, kw_only=True):
    """A run of steps that were not normal. It has no incident where the change was a repair, or a bare `accept`."""

    onset: int
    paged: int
    incident: Incident | None = None
    resumed: int | None = None  # the first step that belongs to the baseline again
    ended: int | None = None  # the step at which that was known
    is_fresh_start: bool = False  # steps from before the excursion have left the baseline


class Alarm(NamedTuple):
    onset: float  # in steps
    until: float  # the end of the data that showed it
    kind: Kind
    size_points: float
    is_repair: bool


class Alarms:
    def __init__(self, drift: DriftSettings, is_short: Callable[[Floats, Floats], Mask]) -> None:
        self._drift, self._is_short = drift, is_short
        self.series = RunningSums()
        self.looks = looks.Looks()
        self._closed: list[Excursion] = []  # the excursions that shaped the series
        self._rolled_up = RollUp()  # as the history was when the series was loaded
        self._loaded_until: int | None = None
        self._complete_from = -np.inf  # the series was cut short before this step
        self._looked_until = -np.inf

    def forget_from(self, step: int) -> None:
        """The sums of `step` or later ones have changed."""
        if self._loaded_until is None or step >= self._loaded_until:
            return
        kept = int(self.series.steps.searchsorted(step))
        self.series.keep(0, kept)
        self.looks.keep(-np.inf, step)
        self._looked_until = min(self._looked_until, step)
        self._loaded_until = None if kept < REACH and np.isfinite(self._complete_from) else step

    def has_grown(self, history: History, first: int, stop: int, share: float) -> bool:
        """Whether a step in [first, stop) has that share more pairs than when it was loaded."""
        # A backfill is judged even where a later baseline has no use for it.
        is_backfill = not len(self.series) or first < max(self._complete_from, self.series.steps[0] - LATEST_STEPS)
        if self._loaded_until is None or is_backfill:
            return True
        steps, sums = history.by_step(first, stop)
        known = np.zeros(len(steps))
        rows = slice(self._row(first), self._row(stop))
        known[steps.searchsorted(self.series.steps[rows])] = self.series.pairs[rows]
        pairs = sums["n"] * effective_share(sums["n"], sums["squared_weight"])
        return bool(((pairs > known * (1 + share)) & self._admits(history, steps)).any())

    def lacks(self, history: History) -> str | None:
        """What the rule still needs before it can page on the steps after the loaded ones."""
        series = self.series
        if self._drift.rule == "deciles":
            span = int(series.steps[-1] - series.steps[0]) if len(series) else -1
            return _more(BASELINE_LAG_STEPS - span, "ripe step")
        needed = WARM_UP_STEPS
        if len(history.slots) and len(series) and series.pairs[1:].min(initial=series.pairs[-1]) >= looks.BUSY_PAIRS:
            needed = looks.WARM_UP_STEPS + (series.pairs[0] < looks.BUSY_PAIRS)
        parts = _more(int(needed) - len(series), "ripe step"), _more(WARM_UP_PAIRS - round(series.pairs.sum()), "pair")
        return " and ".join(filter(None, parts)) or None

    def load(self, history: History, excursions: Sequence[Excursion], first: int, stop: int) -> None:
        """Make the series end before `stop`, and reach far enough back to judge from step `first`."""
        closed = [excursion for excursion in excursions if excursion.ended is not None]
        if len(closed) < len(excursions):
            first = excursions[-1].onset
        if history.rolled_up != self._rolled_up:
            self._rolled_up = history.rolled_up
            self._loaded_until = None
        self.forget_from(stop)
        if self._loaded_until is None or closed != self._closed or first < self._complete_from:
            self._closed, self.series, self.looks = closed, RunningSums(), looks.Looks()
            steps = history.by_step(None, first)[0]
            steps = steps[self._admits(history, steps)]
            self._loaded_until = int(steps[-2 * REACH :][0]) if len(steps) else first
            self._complete_from = self._loaded_until if len(steps) > 2 * REACH else -np.inf
            self._looked_until = -np.inf
        if self._loaded_until < stop:
            steps, sums = band_sums(history, self._loaded_until, stop)
            admitted = self._admits(history, steps) & sums.any(axis=(1, 2))
            if admitted.any():
                self.series.extend(steps[admitted], sums[admitted])
            self._loaded_until = stop
        if (spare := self._row(first) - 2 * REACH) > CHUNK_STEPS:
            self.series.keep(spare, len(self.series))
            self._complete_from = int(self.series.steps[0])

    def find_alarm(self, history: History, first: int) -> Alarm | None:
        """The first alarm among the loaded steps from `first` on."""
        design_effect = history.design_effect
        for row in range(self._row(first), len(self.series), CHUNK_STEPS):
            stop = min(row + CHUNK_STEPS, len(self.series))
            if self._drift.rule == "deciles":
                alarm = self._by_deciles(history, row, stop)
            else:
                alarm = self._by_evidence(row, stop, design_effect)
                last = int(alarm.until) if alarm else int(self.series.steps[stop - 1]) + 1
                alarm = self._by_looks(history, int(self.series.steps[row]), last, design_effect) or alarm
            if alarm:
                return alarm
        return None

    def look_ahead(self, history: History, step: int, slots: int) -> Alarm | None:
        """Look at the first so many slots of the step after the loaded ones."""
        design_effect = history.design_effect
        self._by_looks(history, step, step, design_effect)
        return self._look(history, step, slots, design_effect) if self.looks.is_warm else None

    def find_recovery(self, history: History, excursion: Excursion, first: int) -> bool:
        """End an open excursion if the loaded steps from `first` on show that it is over, and measure it afresh."""
        series, design_effect = self.series, history.design_effect
        onset, after_page = self._row(excursion.onset), self._row(excursion.paged + 1)
        if not onset:  # a rename has merged its baseline away, so only `accept` can end it
            return False
        recovery, drifted_until = None, len(series)
        for row in range(max(self._row(first), after_page), len(series), CHUNK_STEPS):
            stop = min(row + CHUNK_STEPS, len(series))
            recovery = shift.find_recovery(series, onset, after_page - 1, row, stop, design_effect)
            repair = shift.find_repair(series, onset, row, recovery.row if recovery else stop)
            if recovery := repair or recovery:
                drifted_until = repair.row + 1 if repair else recovery.first_row
                excursion.resumed, excursion.ended = (
                    int(series.steps[recovery.first_row]),
                    int(series.steps[recovery.row]),
                )
                excursion.is_fresh_start = not recovery.is_complete
                break
        if excursion.incident and (recovery or drifted_until > after_page):
            # Only part of the onset's step may have drifted, so it is left out where there are others.
            drifted = series.between(min(onset + 1, drifted_until - 1), drifted_until)
            measured = shift.describe(self._baseline(onset), drifted)
            excursion.incident.kind, excursion.incident.size_points = measured
        return recovery is not None

    def _row(self, step: int) -> int:
        return int(self.series.steps.searchsorted(step))

    def _baseline(self, row: int) -> Floats:
        return self.series.between(max(0, row - BASELINE_STEPS), row)

    def _admits(self, history: History, steps: Ints) -> Mask:
        admitted = steps >= history.rolled_up.until
        for excursion in self._closed:
            assert excursion.resumed is not None
            admitted &= (steps >= excursion.resumed) | ((steps < excursion.onset) & (not excursion.is_fresh_start))
        return admitted

    def _first_cut(self) -> int:
        """No new excursion begins before the last one was known to be over."""
        return max(
            (self._row(excursion.ended + 1) for excursion in self._closed[-1:] if excursion.ended is not None),
            default=0,
        )

    def _alarm_at(self, row: int) -> Alarm | None:
        onset = shift.find_onset(self.series, self._first_cut(), row + 1)
        before, after = self._baseline(onset), self.series.between(onset, row + 1)
        is_repair = bool(shift.is_repair(before, after))
        if is_repair and row + 1 - onset < REPAIR_STEPS:
            return None
        steps = self.series.steps
        return Alarm(int(steps[onset]), int(steps[row]) + 1, *shift.describe(before, after), is_repair)

    def _by_evidence(self, first: int, stop: int, design_effect: float) -> Alarm | None:
        evidence = self.series.evidence(first, stop, self._first_cut(), design_effect).sum(axis=1)
        return next(
            filter(None, (self._alarm_at(first + int(row)) for row in np.flatnonzero(evidence > THRESHOLD))), None
        )

    def _by_deciles(self, history: History, first: int, stop: int) -> Alarm | None:
        judged = self.series.steps[first:stop].tolist()
        steps, sums = band_sums(history, judged[0] - deciles.NOISE_STEPS, judged[-1] + 1, DECILE_OF_BIN)
        admitted = self._admits(history, steps)
        steps, sums = steps[admitted], sums[admitted]
        for row, step in enumerate(judged, first):
            known, ripeness = slice(*steps.searchsorted([step + 1 - deciles.NOISE_STEPS, step + 1])), Ripeness(step)
            z = deciles.decile_z(steps[known], sums[known], ripeness.window, ripeness.window.baseline)
            drifting = max(deciles.count_drifting(z, self._drift.z).values())
            if drifting >= deciles.STRUCTURAL_DECILES and (alarm := self._alarm_at(row)):
                return alarm
        return None

    def _by_looks(self, history: History, first: int, stop: int, design_effect: float) -> Alarm | None:
        """Look within steps [first, stop), after catching up on the steps before them."""
        rows = slice(max(self._row(first) - looks.PAST_STEPS - 1, 0), self._row(stop))
        if self._looked_until > first:
            self.looks.keep(-np.inf, first)
            self._looked_until = first
        busy = self.series.steps[rows][self.series.pairs[rows] >= looks.BUSY_PAIRS]
        for step in busy.tolist() if len(history.slots) else ():
            if step >= self._looked_until:
                alarm = self._look(history, step, SLOTS_PER_STEP, design_effect)
                self._looked_until = step + 1
                if alarm and step >= first:
                    return alarm
        return None

    def _look(self, history: History, step: int, slots: int, design_effect: float) -> Alarm | None:
        seen = self.looks.look(history, step, slots, design_effect, self._is_short)
        if seen is None or shift.is_repair(seen.before, seen.after, looks.LOGITS):
            return None
        if any(
            excursion.ended is not None and seen.onset_slot // SLOTS_PER_STEP <= excursion.ended
            for excursion in self._closed
        ):
            return None
        described = shift.describe(seen.before, seen.after, looks.LOGITS)
        return Alarm(seen.onset_slot / SLOTS_PER_STEP, (seen.slot + 1) / SLOTS_PER_STEP, *described, False)


def _more(count: int, thing: str) -> str | None:
    return plural(count, f"more {thing}") if count > 0 else None
