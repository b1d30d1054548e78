"""Whether a drift that has paged is over."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.arrays import Ints
from monitor.drift.detector import null_variance
from monitor.drift.running import BASELINE_STEPS, WINDOWS, RunningSums
from monitor.drift.shift import LEFT_SHARE, is_repair
from monitor.stats import noise
from monitor.stats.contrast import TINY, Contrast, compare_bands, rate_of


class Recovery(NamedTuple):
    first_row: int  # the first that is normal again
    row: int  # at which that became clear
    drifted_until: int  # the end of the rows that show the change
    is_complete: bool  # nothing measurable is left of the shift


@dataclass(frozen=True)
class RecoveryTest:
    """Projects each trailing window on the shift, and asks that under a quarter is left, and `errors` less than all.

    >>> from simulation.histories import from_counts
    >>> series = from_counts([0.8], n=[[100]] * 99, positives=[[80]] * 60 + [[50]] * 20 + [[80]] * 19)
    >>> RecoveryTest().find(RunningSums(series).read_until(99), onset=60, after_page=62, first=62, stop=99).first_row
    80
    """

    errors: float = 4.5  # an incident is asked this after every step
    left_over_errors: float = 2.5  # a recovery that leaves more has not returned to the old baseline
    unseen_steps: int = 8  # the least for which a shift that is too slight to test must stay away

    def find(self, sums: RunningSums, onset: int, after_page: int, first: int, stop: int) -> Recovery | None:
        """The first row of steps [first, stop) that is back at the baseline of row `onset`, or shows a repair."""
        for rows in sums.chunks(first, stop):
            recovery = self._find_return(sums, onset, after_page, rows)
            repaired = rows[is_repair(sums.baseline(onset), sums.between(onset + 1, rows + 1), sums.logits)].tolist()
            if repaired and not (recovery and recovery.row <= repaired[0]):
                return Recovery(onset + 1, repaired[0], repaired[0] + 1, is_complete=False)
            if recovery:
                return recovery
        return None

    def _find_return(self, sums: RunningSums, onset: int, after_page: int, rows: Ints) -> Recovery | None:
        design_effect = sums.series.design_effect
        before = sums.baseline(onset)
        cut = np.maximum(rows[:, None] + 1 - WINDOWS, after_page)
        length = rows[:, None] + 1 - cut
        # The shift is measured afresh up to each window, because the one that paged was picked for being large.
        drifted = sums.between(onset, np.arange(cut.min(), cut.max() + 1))
        at_cut = cut - cut.min()
        drift = Contrast(before, drifted, sums.logits)
        curve = np.einsum("cs,csb->cb", drift.shift, drift.basis)
        rates = np.array([drift.rate, rate_of(drifted, sums.logits)])
        latest = sums.between(cut, rows[:, None] + 1)
        pairs, excess = compare_bands(before, latest)
        # The score of each window were the shift still there, and that score's variance.
        whole, chance = np.vecdot((curve**2 * rates * (1 - rates)).take(at_cut, axis=1), pairs) + TINY
        gone = whole - np.vecdot(curve.take(at_cut, axis=0), excess)
        size = (drift.shift**2).sum(axis=-1)[at_cut] + TINY
        chance = design_effect * np.maximum(whole, chance)
        # A blip, or a false page, is too slight to be told from its absence. It ends when it has not been seen since.
        is_unseen = (cut == after_page) & (length >= min(max(2 * (after_page - onset), self.unseen_steps), WINDOWS[-1]))
        is_near = (gone > (1 - LEFT_SHARE) * whole) & (is_unseen | (gone**2 > self.errors**2 * chance))
        if not is_near.any():
            return None

        energy = noise.running_energy(sums.scores(max(0, onset - BASELINE_STEPS), onset))
        shocks = noise.expected_shocks(energy, np.array([[0, len(energy) - 1]]), np.arange(WINDOWS[-1] + 1))[length]
        recent = Contrast(before, latest, sums.logits)
        shocks *= design_effect * recent.variance + noise.STEP_NOISE**2 / length[..., None]
        inflation = 1 + np.vecdot(drift.shift[at_cut] ** 2, shocks / recent.variance) / design_effect / size
        is_sure = gone**2 > self.errors**2 * inflation * chance
        left_over = recent.shift**2 / (null_variance(recent, design_effect) + shocks)
        is_complete = (left_over < self.left_over_errors**2).all(axis=-1)
        is_small = (recent.shift**2).sum(axis=-1) < LEFT_SHARE**2 * size
        # A window that holds a shift and its opposite averages out, but its newest part does not.
        is_back = np.logical_and.accumulate(is_complete | is_small, axis=1)
        for found in map(tuple, np.argwhere(is_near & is_back & (is_sure | (is_unseen & is_complete)))):
            return Recovery(int(cut[found]), int(rows[found[0]]), int(cut[found]), bool(is_complete[found]))
        return None
