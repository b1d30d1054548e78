"""Whether a stream is calibrated unlike the other streams of its pool."""

from collections.abc import Mapping

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.ripeness import Ripeness
from monitor.stats.batch import Runs
from monitor.stats.comparison import Comparison
from monitor.stats.contrast import PAIRS, RESIDUAL, band_sums
from monitor.sums.bins import DECILE_OF_BIN, DECILES
from monitor.sums.periods import Period
from monitor.sums.series import Series


class PoolResiduals:
    """Each stream's last `steps` settled steps by decile, summed once for all the streams that are then compared.

    A stream differs if the level or tilt of its `Comparison` with the others is material and beyond `z_limit`. That is
    high because a pool may have hundreds of streams, each tested at every report.
    """

    def __init__(self, members: Mapping[str, tuple[Series, Ripeness]], steps: int = 90, z_limit: float = 4.0) -> None:
        self._z_limit = z_limit
        self._periods = {
            stream: Period(ripeness.settled + 1 - steps, ripeness.settled + 1)
            for stream, (_, ripeness) in members.items()
            if ripeness.settled is not None
        }
        totals = [self._by_step(stream, members[stream][0]).sum(axis=0) for stream in self._periods]
        sums = np.array(totals).reshape(-1, 3, DECILES)
        sums[_outliers(sums[:, PAIRS], sums[:, RESIDUAL])] = 0
        self._others = dict(zip(self._periods, sums.sum(axis=0) - sums, strict=True))

    def _by_step(self, stream: str, series: Series) -> Floats:
        return band_sums(series, *self._periods[stream], DECILE_OF_BIN)[1]

    def differs(self, stream: str, series: Series) -> bool:
        if stream not in self._periods:
            return False
        by_step = self._by_step(stream, series)
        found = Comparison(self._others[stream][None], by_step.sum(axis=0, keepdims=True))
        z = found.z([by_step], Runs([len(by_step)]), series.design_effect)
        return bool(((np.abs(z) > self._z_limit) & found.is_material).any())


def _outliers(n: Floats, residual: Floats, points: float = 3.0) -> Mask:
    """Streams that are `points` from the median of three or more. Left in, they would make the others look odd too."""
    if len(n) < 3:
        return np.zeros(len(n), np.bool_)
    means = residual / np.maximum(n, 1)
    medians = [np.median(decile[seen]) if seen.any() else 0 for decile, seen in zip(means.T, n.T >= 1, strict=True)]
    squares = n * (means - medians) ** 2
    noise = 0.5 * (n >= 1).sum(axis=1)  # twice the most that chance gives a decile on average
    return np.asarray(squares.sum(axis=1) - noise > (points / 100) ** 2 * n.sum(axis=1))
