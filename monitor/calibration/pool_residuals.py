"""Whether a stream is calibrated unlike the other streams of its pool."""

from collections.abc import Mapping

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.ripeness import Ripeness
from monitor.stats.residuals import FEWEST_PAIRS, LEVEL, TILT, residuals
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES
from monitor.sums.history import History

COMPARED_STEPS = 90
_Z = 4.0  # a pool may have hundreds of streams, each tested at every report
_OUTLIER_POINTS = 0.03  # root mean square, beyond noise


def _outliers(n: Floats, residual: Floats) -> Mask:
    """Streams far from the median of three or more. Left in, they would make all the others look odd as well."""
    if len(n) < 3:
        return np.zeros(len(n), np.bool_)
    means = residual / np.maximum(n, 1)
    medians = [np.median(decile[seen]) if seen.any() else 0 for decile, seen in zip(means.T, n.T >= 1, strict=True)]
    squares = n * (means - medians) ** 2
    noise = 0.5 * (n >= 1).sum(axis=1)  # twice the most that chance gives a decile on average
    return np.asarray(squares.sum(axis=1) - noise > _OUTLIER_POINTS**2 * n.sum(axis=1))


class PoolResiduals:
    """Each stream's pairs and residuals by decile, summed once for all the streams that are then compared."""

    def __init__(self, members: Mapping[str, tuple[History, Ripeness]]) -> None:
        self._stops = {stream: ripe.settled + 1 for stream, (_, ripe) in members.items() if ripe.settled is not None}
        self._sums = {}
        for stream, stop in self._stops.items():
            n, positives, p = members[stream][0].cells.total(BINS, stop - COMPARED_STEPS, stop)[:3]
            self._sums[stream] = np.array([np.bincount(DECILE_OF_BIN, sums, DECILES) for sums in (n, positives - p)])
        sums = np.array(list(self._sums.values())).reshape(-1, 2, DECILES)
        is_usual = ~_outliers(sums[:, 0], sums[:, 1])
        self._usual, self._total = dict(zip(self._sums, is_usual, strict=True)), sums[is_usual].sum(axis=0)

    def differs(self, stream: str, history: History) -> bool:
        if stream not in self._sums:
            return False
        own, stop = self._sums[stream], self._stops[stream]
        n, residual = self._total - own * self._usual[stream]
        is_shared = n >= 1
        if n[own[0] > 0].sum() < FEWEST_PAIRS:
            return False
        offsets = np.divide(residual, n, out=np.full(DECILES, np.nan), where=is_shared)
        found = residuals(history, stop - COMPARED_STEPS, stop, offsets)
        if not found:
            return False
        others_noise = (own[0, is_shared] ** 2 / n[is_shared]).sum() / own[0, is_shared].sum()  # as a share of its own
        beyond = found.are_beyond(_Z * np.sqrt(1 + others_noise))
        return beyond[LEVEL] or beyond[TILT]
