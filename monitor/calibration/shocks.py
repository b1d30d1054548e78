"""How much a pool's calibration wobbles from step to step without going anywhere.

A market's bad week moves every outcome of that week. Chasing it does harm, because it is over by the time its
outcomes are known. Differences between steps a few lags apart show how large and how lasting such shocks are,
and a real change disturbs only the few differences that straddle it.
"""

import numpy as np
from msgspec import Struct, field

from monitor.arrays import Floats

_LAGS = np.array([1, 3, 6, 12])
_OUTLIER = 9.0  # a squared difference beyond this many variances counts as a change, not a shock
_LAG_WEIGHT = 0.35  # differences at several lags share their steps, so together they are about one observation
_CAUTION = 0.75  # the power of the mean over hypotheses: 0 would be geometric, 1 plain
_KEEP = 0.995  # of the evidence, at each step: shocks are judged on the last 200 or so

# The hypotheses: no shocks, then each size (standard deviation, in logits) lasting each number of steps.
# Forecasts whose horizons overlap share a shock in proportion to the overlap.
_size, _span = np.meshgrid([0.03, 0.06, 0.12, 0.2, 0.27, 0.36, 0.5, 0.9], [1, 2, 4, 7, 12, 25])
_VARIANCE, _SPAN = np.r_[0, _size.ravel() ** 2], np.r_[1, _span.ravel()]
_DIFFERENCE_VARIANCE = 2 * _VARIANCE * np.minimum(_LAGS[:, None] / _SPAN, 1)
_LONG_RUN_VARIANCE = _VARIANCE * _SPAN
_prior = np.exp(-_size / 0.3).ravel()
_LOG_PRIOR = np.log(np.r_[1, _prior / _prior.sum()])  # even odds on no shocks, and small ones before large


class Shocks(Struct, array_like=True):
    recent: Floats = field(default_factory=lambda: np.zeros((0, 2, 2)))  # newest first: estimates, their variances
    log_likelihood: Floats = field(default_factory=lambda: np.zeros((2, len(_LOG_PRIOR))))  # level, tilt

    def observe(self, estimates: Floats, noise: Floats) -> Floats:
        """Take a step's level and tilt, with their sampling variances. Gives the variance that shocks add to each."""
        known = int(_LAGS.searchsorted(len(self.recent), side="right"))
        earlier = self.recent[_LAGS[:known] - 1]
        variance = (noise + earlier[:, 1])[:, :, None] + _DIFFERENCE_VARIANCE[:known, None]
        surprise = np.minimum(((estimates - earlier[:, 0]) ** 2)[:, :, None] / variance, _OUTLIER)
        self.log_likelihood = _KEEP * self.log_likelihood - _LAG_WEIGHT / 2 * (surprise + np.log(variance)).sum(axis=0)
        self.recent = np.concatenate(([[estimates, noise]], self.recent[: _LAGS[-1] - 1]))

        belief = self.log_likelihood + _LOG_PRIOR
        belief = np.exp(belief - belief.max(axis=1, keepdims=True))
        # A small belief in huge shocks slows learning, but does not stop it.
        inflation = (belief * (1 + _LONG_RUN_VARIANCE / noise[:, None]) ** _CAUTION).sum(axis=1) / belief.sum(axis=1)
        added: Floats = noise * (inflation ** (1 / _CAUTION) - 1).clip(0)
        return added
