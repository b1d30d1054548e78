"""Looks within a step, so that a busy stream pages in hours or minutes.

Part of a day is not like a whole one: nights differ from noons, and a day's shock has not yet averaged out. So each
trailing window of slots is judged against how far the same window wandered in earlier steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.drift.detector import irrelevant_variance
from monitor.stats.contrast import PAIRS, RESIDUAL, TINY, rate_of, shapes_of
from monitor.sums.bins import BANDS
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.series import effective_share

BUSY_PAIRS = 500  # in a step; with fewer, part of a step says too little
WINDOWS: Ints = np.array([2, 4, 8, 16, 32, 64])  # in slots: 20 minutes to 11 hours of a day
PAST_STEPS = 28
WARM_UP_STEPS = 4  # the first is the baseline of the second, so three show how far windows wander
CHANCE_ERRORS = 6.0  # sampling noise passes this less than once in a century of looks
# Where windows wander by more than chance, a few weeks say little about how far they can go, and a few days less.
WANDER_ERRORS = 15.0
UNSEEN_WANDER = 0.2  # a mean squared score passes 1 by this much through chance alone
WANDER_DOUBT = 20.0  # more errors, divided by the steps seen
PEAK_FACTOR = 2.0  # times a peak that comes every day, such as one bad hour
LOGITS: Floats = np.arange(BANDS) - BANDS / 2 + 0.5

_LEAD = int(WINDOWS[-1])  # slots of the step before that a window can reach
_STARTS: Ints = np.arange(_LEAD + 1, _LEAD + SLOTS_PER_STEP + 1) - WINDOWS[:, None]


class Detection(NamedTuple):
    onset_slot: int
    slot: int  # the last of the window that paged
    before: Floats  # (3, bands) sums
    after: Floats


class _Seen(NamedTuple):
    sums: Floats
    spread: Floats | None  # (3, windows, shapes): mean squared score beyond chance, mean precision, peak squared score


class Looks:
    """Give it each busy step in order, whole or as far as it is ripe."""

    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}

    @property
    def is_warm(self) -> bool:
        return len(self._seen) >= WARM_UP_STEPS

    def keep(self, start: float, stop: float) -> None:
        self._seen = {step: seen for step, seen in self._seen.items() if start <= step < stop}

    def look(
        self,
        history: History,
        step: int,
        slots: int,
        design_effect: float,
        is_short: Callable[[Floats, Floats], Mask],
    ) -> Detection | None:
        """The first page among the first so many slots of `step`. A whole step is remembered."""
        sums = _slot_sums(history, step)
        if not sums[_LEAD:].any():
            return None
        spread, detection = None, None
        if self._seen:
            baseline = np.array([seen.sums for seen in self._seen.values()]).sum(axis=0)
            squares, precision = _score_windows(baseline, sums, design_effect)
            beyond_chance = squares - (precision > 1)
            spread = np.array([beyond_chance.mean(axis=0), precision.mean(axis=0), squares.max(axis=0)])
            if self.is_warm and spread[2].sum(axis=-1).max() > CHANCE_ERRORS**2:
                pairs, _, _, emitted = slot_counts(history, step * SLOTS_PER_STEP - _LEAD, len(sums))
                # Shapes add up less than fully: in a thin window, one surprise shows in all three.
                reach = ((squares / self._limits(precision)) ** 2).sum(axis=-1)
                reach[is_short(_trailing(pairs), _trailing(emitted)).T] = 0
                detection = _first_detection(reach[:slots], step, baseline, sums)
        if slots == SLOTS_PER_STEP:
            self._seen[step] = _Seen(sums[_LEAD:].sum(axis=0), spread)
            if len(self._seen) > PAST_STEPS:
                del self._seen[next(iter(self._seen))]
        return detection

    def _limits(self, precision: Floats) -> Floats:
        past = [seen.spread for seen in self._seen.values() if seen.spread is not None]
        beyond_chance, usual_precision, peak = np.mean(past, axis=0)
        wandering = np.maximum(beyond_chance - UNSEEN_WANDER, 0)
        # In squared logits. A shock that moves the long windows, where it is easier to see, moves the short ones too.
        wander = np.maximum.accumulate((wandering / (usual_precision + TINY))[::-1])[::-1]
        sharing = 1 + wandering[-1]  # shared outcomes widen short windows as much as the longest
        limits = CHANCE_ERRORS**2 * sharing + (WANDER_ERRORS + WANDER_DOUBT / len(past)) ** 2 * wander * precision
        widest: Floats = np.maximum(limits, PEAK_FACTOR**2 * peak)
        return widest


def slot_counts(history: History, first_slot: int, slots: int) -> Floats:
    """(fields, slots): the `slots` table over all bands."""
    slot, _, values = history.slots.rows(first_slot, first_slot + slots)
    slot -= first_slot
    return np.array([np.bincount(slot, field, slots) for field in values], np.float64)


def _slot_sums(history: History, step: int) -> Floats:
    """(slots, 3, bands) for a step and the lead before it, scaled down to the information of the sample."""
    first = step * SLOTS_PER_STEP - _LEAD
    slot, band, (n, positives, p, _) = history.slots.rows(first, (step + 1) * SLOTS_PER_STEP)
    _, totals = history.by_step(step, step + 1)
    share = effective_share(totals["n"], totals["squared_weight"])[0]
    sums, place = np.zeros((_LEAD + SLOTS_PER_STEP, 3, BANDS)), (slot - first) * (3 * BANDS) + band
    for row, field in enumerate((n, positives, positives - p)):
        sums.ravel()[place + row * BANDS] = field * share
    return sums


def _trailing(by_slot: Floats) -> Floats:
    """(..., windows, slots of the step): sums over each trailing window."""
    running = np.zeros((*by_slot.shape[:-1], by_slot.shape[-1] + 1))
    by_slot.cumsum(axis=-1, out=running[..., 1:])
    sums: Floats = running[..., None, _LEAD + 1 :] - running.take(_STARTS, axis=-1)
    return sums


def _score_windows(baseline: Floats, sums: Floats, design_effect: float) -> tuple[Floats, Floats]:
    """(slots, windows, shapes): each window's squared score against the baseline, and its precision in logits."""
    # A band that the baseline has hardly seen has no rate to differ from, and one with few events no known variance.
    total = sums.sum(axis=0)
    rate = rate_of(baseline + total, LOGITS)
    spread, known = rate * (1 - rate), baseline[PAIRS]
    known_information = known @ spread + TINY
    weight = known * spread / known_information
    basis = shapes_of(weight, LOGITS) * (known / (known + total[PAIRS] / 4 + TINY))
    square = basis**2
    excess = sums[:, RESIDUAL] - sums[:, PAIRS] * (baseline[RESIDUAL] / (known + TINY))
    score, information = _trailing(basis @ excess.T), np.maximum(_trailing(square * spread @ sums[:, PAIRS].T), TINY)
    gain = square @ (known * spread**2) / (known.sum() + TINY)
    skew = np.abs(square * basis * (1 - 2 * rate)) @ weight
    floor = irrelevant_variance(gain) + design_effect / known_information
    squared = information**2
    variance = design_effect * (information + skew[:, None, None] / 3 * np.abs(score))
    variance += squared * floor[:, None, None] + 1
    return (score**2 / variance).T, (squared / variance).T


def _first_detection(reach: Floats, step: int, baseline: Floats, sums: Floats) -> Detection | None:
    paging = np.flatnonzero((reach > 1).any(axis=1))
    if not len(paging):
        return None
    slot = int(paging[0])
    window = int(WINDOWS[reach[slot].argmax()])
    after = sums[_LEAD + slot + 1 - window : _LEAD + slot + 1].sum(axis=0)
    slot += step * SLOTS_PER_STEP
    return Detection(slot + 1 - window, slot, baseline, after)
