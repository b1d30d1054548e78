"""Weighs accounts of one drift. An account says which pairs were exposed to the shift, and is judged by its fit."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints, Mask
from monitor.stats.batch import Runs
from monitor.stats.comparison import Comparison
from monitor.stats.correlation import variance_inflation
from monitor.sums.slices import Slices, ratio, totals

RAMP_STEPS = (10, 30, 90)  # lengths of the gradual drifts that are tried beside sudden ones
ONSETS_PER_STEP = 4  # a sudden drift may start at any time of day
GRADUAL_SHARE = 0.3  # of drifts from outside, before the data are seen


class WithinGroups(NamedTuple):
    """A shift, in units of the drift, overall and among like pairs. What is not within groups is a changed mix."""

    overall: float
    within: float
    within_z: float
    mix_z: float
    by_group: Floats
    errors: Floats  # infinite for a group that is on one side only


class Attribution:
    """Reduces each row to a score along the drift's own shape, so that accounts differ only in who was exposed."""

    def __init__(self, rows: Slices, shift: Comparison, first_onset: int, last_onset: int, repetition: float) -> None:
        self.rows = rows
        self.score = rows.centred_residual() * shift.logits[0, rows.decile]
        self.information = rows.n * (shift.spread * shift.logits**2)[0, rows.decile]
        score, information = rows.by_step(self.score), rows.by_step(self.information)
        onsets = np.arange(first_onset, last_onset + 1, dtype=np.float64)
        sudden = (onsets[:, None] + np.arange(ONSETS_PER_STEP) / ONSETS_PER_STEP).ravel()
        starts = np.concatenate((sudden, *(onsets - ramp // 3 for ramp in RAMP_STEPS)))
        lengths = np.repeat((1, *RAMP_STEPS), (len(sudden), *[len(onsets)] * len(RAMP_STEPS)))
        exposure = np.clip((rows.steps + 1 - starts[:, None]) / lengths[:, None], 0, 1)
        fits = self._fits(exposure, score, information)
        self.onset = round(float(sudden[fits[: len(sudden)].argmax()]))

        best = exposure[fits.argmax()]
        best = best - best @ information / information.sum()
        unexplained = score - information * best * ratio(best @ score, best**2 @ information)
        if_independent = np.array([[repetition * information.sum()]])
        self.dispersion = (
            repetition * variance_inflation(unexplained[:, None], if_independent, Runs([len(score)])).item()
        )
        prior = np.where(lengths == 1, (1 - GRADUAL_SHARE) / ONSETS_PER_STEP, GRADUAL_SHARE / len(RAMP_STEPS))
        # The likelihood of a drift from outside, summed over the steps at which it could have begun.
        self._outside = float(np.logaddexp.reduce(fits / self.dispersion + np.log(prior)))

    @staticmethod
    def _fits(exposure: Floats, score: Floats, information: Floats) -> Floats:
        """Log likelihood ratios against no drift. A shift the other way explains nothing."""
        spread = exposure**2 @ information - (exposure @ information) ** 2 / information.sum()
        return ratio(np.maximum(exposure @ score, 0) ** 2 / 2, spread - 1e-9 * information.sum())

    def log_support(self, exposed: Mask) -> float:
        """The fit of a shift in just these rows, against all the times at which one could have come from outside.

        Near 0 where the data point to that very moment, and near -log(k) where k steps would do as well.
        """
        fit = self._fits(exposed[None].astype(np.float64), self.score, self.information)
        return float(fit[0]) / self.dispersion - self._outside

    def within(self, groups: Ints, width: int) -> WithinGroups | None:
        """Compare each group with itself across the onset. The test of the mix is Hausman's."""
        cell = (self.rows.step >= self.onset) * width + groups
        score, information = (
            totals(cell, sums, 2 * width).reshape(2, width) for sums in (self.score, self.information)
        )
        level, overlap = ratio(score, information), ratio(information.prod(axis=0), information.sum(axis=0))
        if not overlap.any():
            return None
        by_group, side = level[1] - level[0], information.sum(axis=1)
        overall = float(np.diff(score.sum(axis=1) / side)[0])
        within = float(overlap @ by_group / overlap.sum())
        variance = self.dispersion * max(1 / overlap.sum() - (1 / side).sum(), 1e-12)
        with np.errstate(divide="ignore"):
            errors = np.sqrt(self.dispersion / overlap)
        within_z = within * float(np.sqrt(overlap.sum() / self.dispersion))
        return WithinGroups(overall, within, within_z, float((overall - within) / np.sqrt(variance)), by_group, errors)

    def shares(self, groups: Ints, width: int) -> Floats:
        """(before the onset, since) × groups: each group's share of the pairs."""
        pairs = totals((self.rows.step >= self.onset) * width + groups, self.rows.n, 2 * width).reshape(2, width)
        return ratio(pairs, pairs.sum(axis=1, keepdims=True))
