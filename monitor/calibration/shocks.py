"""How much a pool's calibration wobbles from step to step without going anywhere.

A market's bad week moves every outcome of that week. Chasing it does harm, because it is over by the time that its
outcomes are known.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.arrays import Floats
from monitor.stats import noise


@dataclass(frozen=True)
class Shocks:
    """The model of `stats.noise`, applied to the steps' offsets in logits less a clear jump and their trend.

    steps: how many of the newest steps it is given.
    jump_share: the best division into before and after is a change if it explains this share of the variance.
    trend_steps: the mean of so many steps on each side is a trend, not a shock.
    usual_logits: the prior for a shock of size s is in proportion to `√s · exp(-s / usual_logits)`.
    caution: the order of the mean over the models. At 0 it would be geometric, and at 1 plain.

    >>> offsets = np.random.default_rng(0).normal(0, [0.1, 0.32], (200, 2))  # sampling alone gives the first
    >>> Shocks().variance(offsets, information=np.full((200, 2), 100)).round(1).tolist()
    [0.0, 0.1]
    """

    steps: int = 200
    jump_share: float = 0.75
    trend_steps: int = 25
    usual_logits: float = 0.2
    caution: float = 0.75

    def variance(self, offsets: Floats, information: Floats) -> Floats:
        """What shocks add to the variance of a mean of many steps, times their number, from (steps, series)."""
        scores = self._without_trend(self._without_jump(offsets, information), information) / np.sqrt(
            1 / information + noise.STEP_NOISE**2
        )
        unit = len(scores) / information.sum(axis=0) + noise.STEP_NOISE**2  # the variance of a shock of strength 1
        sizes = np.sqrt(unit[:, None] * noise.STRENGTH[1:])
        prior = np.sqrt(sizes) * np.exp((sizes.min(axis=1, keepdims=True) - sizes) / self.usual_logits)
        logs = noise.log_likelihood(noise.running_energy(scores), np.array([[0, len(scores)]]))
        belief = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-100
        belief[:, 1:] *= prior / prior.sum(axis=1, keepdims=True)  # even odds on no shocks, the first model
        inflation = (belief @ self._inflations / belief.sum(axis=1)) ** (1 / self.caution)
        variance: Floats = unit * (inflation - 1)
        return variance

    @cached_property
    def _inflations(self) -> Floats:
        return (1 + noise.shock_variance(np.array(2 * self.trend_steps))) ** self.caution

    def _without_jump(self, offsets: Floats, information: Floats) -> Floats:
        weight = information.cumsum(axis=0)
        offsets = offsets - np.vecdot(offsets.T, information.T) / weight[-1]
        # For each division: the mean offset after it less that before, and the sum of squares that this explains.
        pull = (offsets * information).cumsum(axis=0)
        jump = -pull * weight[-1] / (weight * (weight[-1] - weight) + 1e-9)
        jump[-1] = 0
        explained = -jump * pull
        best = explained.argmax(axis=0)
        is_clear = explained.max(axis=0) > self.jump_share * np.vecdot(offsets.T**2, information.T)
        is_after = np.arange(len(offsets))[:, None] > best
        without: Floats = offsets - is_after * is_clear * jump[best, np.arange(len(best))]
        return without

    def _without_trend(self, offsets: Floats, information: Floats) -> Floats:
        running = np.zeros((len(offsets) + 1, 2, offsets.shape[1]))
        running[1:, 0] = offsets * information
        running[1:, 1] = information
        running.cumsum(axis=0, out=running)
        places = np.arange(len(offsets))
        around = running.take(places + self.trend_steps + 1, 0, mode="clip")
        around -= running.take(places - self.trend_steps, 0, mode="clip")
        detrended: Floats = offsets - around[:, 0] / around[:, 1]
        return detrended
