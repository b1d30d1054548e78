"""The default rule for paging: a two-sample mixture Shiryaev-Roberts statistic."""

import math
from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.drift.detector import Alarm, null_variance
from monitor.drift.running import BASELINE_STEPS, WINDOWS, RunningSums
from monitor.drift.shift import alarm_at
from monitor.stats import noise
from monitor.stats.contrast import LEVEL, TILT, TINY, miscalibration

_ONSETS = np.diff(WINDOWS, prepend=0)  # how many possible onsets each window stands for


@dataclass(frozen=True)
class SequentialRule:
    """After each step, compares every trailing window with the steps before it.

    The evidence is the sum, over the steps at which a change may have begun, of the Bayes factor of "the curve moved
    then" against "it is the usual wandering". Pollak, "Optimal detection of a change in distribution", Annals of
    Statistics 13 (1985), treats the statistic.

    >>> from simulation.histories import from_counts
    >>> series = from_counts([0.8], n=[[100]] * 70, positives=[[80]] * 60 + [[60]] * 10)
    >>> SequentialRule().find_alarm(RunningSums(series).read_until(70), 0, 70)[:3]
    (60, 62, 'too_high')
    """

    threshold: float = 2000.0
    drift_logits: float = 0.5  # the size of a typical drift
    shape_chances: tuple[float, ...] = (0.3, 0.6, 0.15)  # that a drift moves the level, the tilt, the bend
    quiet_chances: tuple[float, ...] = (0.2, 0.7, 0.7)  # that each has no shocks, which mostly move the level
    slight_weight: float = 3.0  # on the prior of slight shocks, which take years to rule out
    flatter_chance: float = 0.7  # a tilt is more often a loss of skill than a gain
    calibrated_logits: float = 0.05  # how far a calibrated stream is from its forecasts
    wild_steps: float = 2.5  # one wild step can carry a short window, so shocks count 1 + this / its length times
    warm_up_steps: int = 14  # two of each weekday
    warm_up_pairs: int = 50

    def lacks(self, sums: RunningSums) -> tuple[int, int]:
        return self.warm_up_steps - len(sums.steps), self.warm_up_pairs - round(sums.pairs.sum())

    def find_alarm(self, sums: RunningSums, first: int, until: float) -> Alarm | None:
        for rows in sums.chunks(first, until):
            for row in rows[self.evidence(sums, rows) > self.threshold].tolist():
                if alarm := alarm_at(sums, row):
                    return alarm
        return None

    def evidence(self, sums: RunningSums, rows: Ints) -> Floats:
        """The statistic after each of these rows. It is 0 where even independent outcomes leave it far from paging."""
        warm = max(self.warm_up_steps, int(sums.pairs.cumsum().searchsorted(self.warm_up_pairs)) + 1)
        end = rows[:, None] + 1
        cut = np.maximum(end - WINDOWS, 0)
        onsets = _ONSETS * (cut >= max(warm, sums.row(sums.earliest_onset)))
        change = sums.contrast(cut, end)
        variance = sums.series.design_effect * change.variance
        share = self.drift_logits**2 / (variance + self.drift_logits**2)
        plain = np.sqrt(1 - share) * np.exp(np.minimum(share * change.shift**2 / variance / 2, 60))
        evidence: Floats = np.zeros(len(rows))
        if (near := np.vecdot(onsets, self._any_shape(plain)) > self.threshold / 2).any():
            evidence[near] = np.vecdot(onsets[near], self._any_shape(self._bayes_factors(sums, cut[near], end[near])))
        return evidence

    def _bayes_factors(self, sums: RunningSums, cut: Ints, end: Ints) -> Floats:
        """(rows, windows, SHAPES): how much likelier each shift is with a drift than without."""
        design_effect = sums.series.design_effect
        start = np.maximum(cut - BASELINE_STEPS, 0)
        change = sums.contrast(cut, end)
        null = null_variance(change, design_effect)
        null[..., TILT:] += change.shift[..., :TILT] ** 4 / 16  # a large move of the level is not quite linear
        unit = _shock_unit(sums.pairs, start, cut, end, design_effect * change.variance[..., LEVEL])
        shocks = (unit * (1 + self.wild_steps / WINDOWS))[..., None] * noise.shock_variance(WINDOWS)

        offset = int(start.min())
        # The onsets that a window stands for are left out, or the drift's own jump would pass for a shock.
        runs = np.array([[start, cut], [np.minimum(cut + _ONSETS - 1, end), np.broadcast_to(end, cut.shape)]]) - offset
        weights = noise.log_likelihood(noise.running_energy(sums.scores(offset, end.max())), runs)
        weights += noise.log_prior(np.array(self.quiet_chances)[:, None])
        weights += np.log(self.slight_weight) * ((noise.STRENGTH > 0) & (noise.STRENGTH < 0.3))
        factors = _likelihood_ratio(change.shift, null, shocks[..., None, :], weights, self.drift_logits)
        factors[..., TILT] *= 2 * np.where(change.shift[..., TILT] < 0, self.flatter_chance, 1 - self.flatter_chance)

        # Many models start out calibrated: a baseline that was, until the window is added, speaks for a drift.
        errors = miscalibration(sums.between(start, np.array(np.broadcast_arrays(cut, end))), sums.logits)
        spread = design_effect * errors.variance + self.calibrated_logits**2
        before, after = np.exp(-(errors.shift**2) / spread / 2) / np.sqrt(spread) + 1 / self.drift_logits
        return np.asarray(factors * np.maximum(before / after, 1))

    def _any_shape(self, factors: Floats) -> Floats:
        """The Bayes factor of a drift that moves each shape with its own chance, and at least one of them."""
        level, tilt, bend = (1 + chance * (factors[..., shape] - 1) for shape, chance in enumerate(self.shape_chances))
        none = math.prod(1 - chance for chance in self.shape_chances)
        return (level * tilt * bend - none) / (1 - none)


def _likelihood_ratio(shift: Floats, null: Floats, shocks: Floats, log_weights: Floats, drift_logits: float) -> Floats:
    """The normal density of each shift with a drift over that without, each averaged over the noise models."""
    single = np.float32  # these are the large arrays
    variance = np.add.outer(np.array([drift_logits**2, 0], single), np.add(null[..., None], shocks, dtype=single))
    logs = log_weights.astype(single) - (shift**2 / 2).astype(single)[..., None] / variance
    densities = np.exp(np.maximum(logs - logs[0].max(axis=-1, keepdims=True), -60)) / np.sqrt(variance)
    with_drift, without = densities.sum(axis=-1)
    return np.asarray(with_drift / without, np.float64)


def _shock_unit(pairs: Floats, start: Ints, cut: Ints, end: Ints, variance: Floats) -> Floats:
    """What a shock of strength 1 adds to the variance of a contrast. Busier steps do not average shocks away."""
    total, square = (np.concatenate(([0], (pairs**power).cumsum())) for power in (1, 2))
    old = total[cut] - total[start] + TINY
    new = total[end] - total[cut] + TINY
    lumpiness = (square[cut] - square[start]) / old**2 + (square[end] - square[cut]) / new**2
    step_variance = variance * (cut - start) * new / (old + new)
    return np.asarray(np.maximum(variance, lumpiness * (step_variance + noise.STEP_NOISE**2)))
