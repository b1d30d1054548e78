"""Looks within a step, so that a busy stream pages in hours or minutes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.drift.detector import Alarm, null_variance
from monitor.drift.running import DAWN, RunningSums
from monitor.drift.shift import describe, is_repair
from monitor.stats import contrast
from monitor.stats.contrast import TINY, Contrast
from monitor.stats.noise import STEP_NOISE
from monitor.sums.bins import BAND_OF_BIN, BANDS
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.series import effective_share

BUSY_PAIRS = 500  # in a step; with fewer, part of a step says too little
_WINDOWS: Ints = np.array([2, 4, 8, 16, 32, 64])  # in slots: 20 minutes to 11 hours of a day
_ENDS: Ints = np.arange(SLOTS_PER_STEP) + 1 + _WINDOWS[-1]  # of a step's windows, from where the first can begin
_SLOT_BAND_OF_BAND = BAND_OF_BIN[np.unique(contrast.BAND_OF_BIN, return_index=True)[1]]
_CHUNK_STEPS = 32


@dataclass
class Looks:
    """After each slot of a busy step, compares every trailing window of slots with the `past_steps`.

    It pages when Σ |shift / limit|³ passes 1, with limit² = chance_errors² × null variance + shock_errors² × shocks.
    Nights differ from noons, and shocks last from minutes to weeks, which is more than the models of `noise` span.
    So the variance of shocks is measured directly: by how much the same window wandered in the `past_steps`.

    >>> from simulation.histories import from_events
    >>> at = np.arange(30_000) / 5000
    >>> series = from_events(at, 0.75, y=np.arange(30_000) % 4 < np.where(at < 5.5, 3, 1))
    >>> round(24 * 60 * (Looks().find_alarm(RunningSums(series).read_until(6), 0, 6).until - 5.5))  # minutes
    20
    """

    is_short: Callable[[Floats, Floats], Mask] = np.less  # whether these pairs are too few for these forecasts
    chance_errors: float = 6.0
    shock_errors: float = 20.0  # a few weeks say little about how far shocks can go
    chance_wander: float = 0.2  # a mean squared score passes 1 by this much through chance alone
    past_steps: int = 28
    warm_up_steps: int = 3  # besides the first, which has no baseline
    rest_steps: int = 7  # the warm-up after an excursion: what comes back every week is a shock
    _seen: dict[int, Floats] = field(default_factory=dict, init=False)  # by step: see `_screen`

    def lacks(self, sums: RunningSums) -> tuple[int, int] | None:
        is_busy = isinstance(sums.series, History) and len(sums.series.slots) and any(sums.pairs[-1:] >= BUSY_PAIRS)
        return (self._warm_up(sums) - len(_busy_steps(sums)), 0) if is_busy else None

    def find_alarm(self, sums: RunningSums, first: int, until: float) -> Alarm | None:
        history = sums.series
        if not isinstance(history, History) or not len(history.slots) or not len(busy := _busy_steps(sums)):
            return None
        past = busy[busy < first][-self.past_steps :].tolist()
        self._seen = {step: self._seen[step] for step in past if step in self._seen}
        # After a restart, the past steps are scored again from the slots that are still kept.
        unscored = max([history.slots.periods()[0][0] // SLOTS_PER_STEP, *(step + 1 for step in self._seen)])
        steps = [step for step in past + busy[(busy >= first) & (busy + 1 <= until)].tolist() if step >= unscored]
        steps += [int(until // 1)] if until % 1 else []
        for start in range(0, len(steps), _CHUNK_STEPS):
            for step, is_near, shocks in self._screen(sums, history, np.array(steps[start : start + _CHUNK_STEPS])):
                if step >= first and (alarm := self._test(sums, history, step, is_near, shocks)):
                    return alarm if alarm.until <= until else None
        return None

    def _warm_up(self, sums: RunningSums) -> int:
        return self.warm_up_steps if sums.earliest_onset == DAWN else self.rest_steps

    def _screen(self, sums: RunningSums, history: History, steps: Ints) -> Iterator[tuple[int, Mask, Floats]]:
        """Remember these steps' noise. Yields those worth a test, with their (windows, slots) to test, and shocks."""
        places, before, by_slot, logits = self._read_slots(sums, history, steps)
        # Sums of the slots' scores cost far less than the windows' own contrasts. The last term is the information.
        each = Contrast(before, by_slot, logits, usual_mix=True)
        terms = np.vstack((each.shift.T, np.ones(len(before)))) / each.variance[:, 0] / history.design_effect
        running = _running(terms, axis=1).take(places, axis=1)
        windows = running[..., None, _ENDS] - running.take(_ENDS - _WINDOWS[:, None], axis=-1)
        squares, information = windows[:-1] ** 2, windows[-1] + TINY
        variance = information + (information * STEP_NOISE) ** 2 + 1
        precision = information**2 / variance
        # What is kept of a step, by window: each shape's mean squared score beyond chance, and the mean precision.
        means = np.vstack(((squares / variance - (precision > 1)).mean(axis=-1), precision.mean(axis=-1)[None]))
        known = len(self._seen) + np.arange(len(steps))  # how many steps are scored before each
        self._seen.update(zip(steps.tolist(), means.swapaxes(0, 1), strict=True))

        totals = _running(np.array(list(self._seen.values())))
        count = np.minimum(known, self.past_steps)
        past = (totals[known] - totals[known - count]) / (count[:, None, None] + TINY)
        wander = np.maximum(past[:, :-1] - self.chance_wander, 0) / (past[:, -1:] + TINY)
        # A shock that moves the long windows, where it is easier to see, moves the short ones too.
        shocks = self.shock_errors**2 * np.maximum.accumulate(wander[..., ::-1], axis=-1)[..., ::-1]
        limits = information * (self.chance_errors**2 + shocks.swapaxes(0, 1)[..., None] * information)
        is_near = (squares / limits).sum(axis=0) > 1
        for index in np.flatnonzero(is_near.any(axis=(1, 2)) & (known >= self._warm_up(sums))):
            yield int(steps[index]), is_near[index], shocks[index].T

    def _test(self, sums: RunningSums, history: History, step: int, is_near: Mask, shocks: Floats) -> Alarm | None:
        [places], before, by_slot, logits = self._read_slots(sums, history, np.array([step]))
        slot, window = is_near.T.nonzero()
        edges = np.array([_ENDS[slot] - _WINDOWS[window], _ENDS[slot]])
        [after] = np.diff(_running(by_slot)[places[edges]], axis=0)
        change = Contrast(before[-1], after, logits)
        null = null_variance(change, history.design_effect) + change.variance**2  # a few pairs have wider tails
        limit = self.chance_errors**2 * null + shocks[window]
        first_slot = step * SLOTS_PER_STEP - _WINDOWS[-1]
        pairs, _, _, emitted = np.diff(_running(slot_counts(history, first_slot, _ENDS[-1]).T)[edges], axis=0)[0].T
        # Shapes add up less than fully: in a thin window, one surprise shows in all three.
        reach = ((change.shift**2 / limit) ** 1.5).sum(axis=1) * ~self.is_short(pairs, emitted)
        best = (reach * (slot == slot[(reach > 1).argmax()])).argmax()  # among the first windows that page
        if reach[best] <= 1 or is_repair(before[-1], after[best], logits):
            return None
        onset, until = ((first_slot + edges[:, best]) / SLOTS_PER_STEP).tolist()
        return Alarm(onset, until, *describe(before[-1], after[best], logits))

    def _read_slots(self, sums: RunningSums, history: History, steps: Ints) -> tuple[Ints, Floats, Floats, Floats]:
        """For the slots with forecasts: how many precede each (step, edge of a window), baselines, sums and logits."""
        used, merged = np.unique(_SLOT_BAND_OF_BAND[sums.bands], return_inverse=True)
        column = np.full(BANDS, len(used))  # one more for the bands that no baseline has
        column[used] = np.arange(len(used))
        edges = steps[:, None] * SLOTS_PER_STEP + np.arange(-_WINDOWS[-1], SLOTS_PER_STEP + 1)
        slots, (n, positives, p) = history.slots.dense(column, edges[0, 0], edges[-1, -1])
        all_steps, totals = history.by_step(steps[0] - 1, steps[-1] + 1)
        step = all_steps.searchsorted(slots // SLOTS_PER_STEP)
        share = effective_share(totals["n"], totals["squared_weight"])[step, None]
        own = np.array([n, positives, positives - p])[..., : len(used)] * share
        baselines = sums.baseline(sums.steps.searchsorted(all_steps), self.past_steps) @ np.eye(len(used))[merged]
        before = baselines.swapaxes(0, 1).take(step, axis=1)
        return slots.searchsorted(edges), before.swapaxes(0, 1), own.swapaxes(0, 1), used - BANDS / 2 + 0.5


def slot_counts(history: History, first_slot: int, slots: int) -> Floats:
    """(fields, slots): the `slots` table over all bands."""
    slot, _, values = history.slots.rows(first_slot, first_slot + slots)
    return np.array([np.bincount(slot - first_slot, field, slots) for field in values], np.float64)


def _busy_steps(sums: RunningSums) -> Ints:
    """Those since the last excursion that have enough pairs in themselves and before them."""
    is_busy = np.minimum(sums.pairs, sums.pairs.cumsum() - sums.pairs) >= BUSY_PAIRS
    return sums.steps.compress(is_busy & (sums.steps >= sums.earliest_onset))


def _running(values: Floats, axis: int = 0) -> Floats:
    return np.insert(values.cumsum(axis), 0, 0, axis)
