"""Weighs accounts of one drift. An account says which pairs were exposed to the shift, and is judged by its fit."""

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.stats.batch import Runs
from monitor.stats.comparison import Comparison
from monitor.stats.correlation import variance_inflation
from monitor.sums.periods import Period
from monitor.sums.slices import Slices, ratio, totals


class Attribution:
    """Reduces each row to a score along the drift's own shape, so that accounts differ only in who was exposed.

    A drift from outside begins at one of the `onsets`, and is as likely to be sudden as to grow over `ramp_steps`.
    Log likelihoods are divided by the `dispersion` of what the best such drift leaves unexplained.

    >>> from simulation.histories import from_counts
    >>> rows = Slices(from_counts([0.75], np.full((20, 1), 100), np.repeat([[75], [50]], 10, axis=0)))
    >>> shift = Comparison(*rows.decile_sums(rows.step >= 8, 2).sum(axis=1, keepdims=True))
    >>> fit = Attribution(rows, shift, onsets=Period(5, 15))
    >>> fit.onset, fit.log_support(rows.step >= 10) > 0, fit.log_support(rows.step >= 8) > -10
    (10, True, False)
    """

    def __init__(
        self, rows: Slices, shift: Comparison, onsets: Period, repetition: float = 1.0, ramp_steps: int = 30
    ) -> None:
        self._rows = rows
        self._score = rows.centred_residual() * shift.logits[0, rows.decile]
        self._information = rows.n * (shift.spread * shift.logits**2)[0, rows.decile]
        score, information = rows.by_step(self._score), rows.by_step(self._information)
        age = rows.steps + 1 - np.arange(*onsets)[:, None]
        exposure = np.clip(np.concatenate((age, age / ramp_steps)), 0, 1)
        fits = _fits(exposure, score, information)
        self.onset = onsets.start + int(fits[: onsets.length].argmax())

        best = exposure[fits.argmax()]
        best = best - best @ information / information.sum()
        unexplained = score - information * best * ratio(best @ score, best**2 @ information)
        if_independent = np.array([[repetition * information.sum()]])
        inflation = variance_inflation(unexplained[:, None], if_independent, Runs([len(score)]))
        self.dispersion = repetition * float(inflation[0, 0])
        # The likelihood of a drift from outside, summed over the steps at which it could have begun.
        self._outside = float(np.logaddexp.reduce(fits / self.dispersion) - np.log(2))

    def log_support(self, exposed: Mask) -> float:
        """The fit of a shift in just these rows, against all the times at which one could have come from outside.

        Near 0 where the data point to that very moment, and near -log(k) where k steps would do as well.
        """
        return float(_fits(exposed, self._score, self._information)) / self.dispersion - self._outside

    def shares(self, groups: Ints, width: int) -> Floats:
        """(before the onset, since) × groups: each group's share of the pairs."""
        pairs = self._by_side(self._rows.n, groups, width)
        return ratio(pairs, pairs.sum(axis=1, keepdims=True))

    def share_within(self, groups: Ints, width: int) -> float:
        """How much of the shift is left when each group is compared with itself. The rest is a changed mix."""
        score, information = (self._by_side(sums, groups, width) for sums in (self._score, self._information))
        change, weight = _across_onset(score, information)
        overall = _across_onset(score.sum(axis=1), information.sum(axis=1))[0]
        return float(weight @ change / weight.sum() / overall) if weight.any() and overall > 0 else 1.0

    def confined_to(self, groups: Ints, width: int, z_limit: float = 3.0, most: float = 1 / 3) -> int | None:
        """The group that moved, if the others moved less by `z_limit` errors, and by `most` of its move at most."""
        sums = np.array([self._by_side(sums, groups, width) for sums in (self._score, self._information)])
        own, own_weight = _across_onset(*sums)
        rest, rest_weight = _across_onset(*(sums.sum(axis=2, keepdims=True) - sums))
        z = (own - rest) * np.sqrt(ratio(own_weight * rest_weight, own_weight + rest_weight) / self.dispersion)
        worst = int((own * np.sqrt(own_weight)).argmax())
        return worst if z[worst] > z_limit and rest[worst] < most * own[worst] else None

    def _by_side(self, values: Floats, groups: Ints, width: int) -> Floats:
        return totals((self._rows.step >= self.onset) * width + groups, values, 2 * width).reshape(2, width)


def _fits(exposure: Array, score: Floats, information: Floats) -> Floats:
    """Log likelihood ratios against no drift, by Rao's score test: `(Σ e·score)² / 2 Σ (e - mean e)²·information`."""
    spread = exposure**2 @ information - (exposure @ information) ** 2 / information.sum()
    # A shift the other way explains nothing.
    return ratio(np.maximum(exposure @ score, 0) ** 2 / 2, spread - 1e-9 * information.sum())


def _across_onset(score: Floats, information: Floats) -> tuple[Floats, Floats]:
    """From (2, ...) sums before and since the onset: the shift, and the inverse of its variance."""
    before, since = ratio(score, information)
    return since - before, ratio(information.prod(axis=0), information.sum(axis=0))
