"""Isotonic regression by pooling adjacent violators. SciPy has one, but importing it costs a worker 40 MB."""

import numpy as np

from monitor.arrays import Floats

_FEW_BLOCKS = 32  # below this, a plain loop is quicker than another pass over arrays


def isotonic(totals: Floats, weights: Floats) -> Floats:
    """The non-decreasing values nearest to `totals / weights`.

    >>> isotonic(np.array([3.0, 0.0]), np.array([3.0, 1.0])).tolist()
    [0.75, 0.75]
    """
    sizes = np.ones(len(totals), np.int64)
    while len(totals) > _FEW_BLOCKS:  # pool every falling run at once, for as long as that pays
        means = totals / weights
        starts = np.flatnonzero(np.concatenate(([True], means[1:] > means[:-1])))
        if len(starts) > 0.9 * len(totals):
            break
        totals, weights, sizes = (np.add.reduceat(column, starts) for column in (totals, weights, sizes))
    blocks: list[tuple[float, float, int]] = []
    for total, weight, size in zip(totals.tolist(), weights.tolist(), sizes.tolist(), strict=True):
        while blocks and blocks[-1][0] * weight >= total * blocks[-1][1]:
            before = blocks.pop()
            total, weight, size = total + before[0], weight + before[1], size + before[2]
        blocks.append((total, weight, size))
    return np.repeat([total / weight for total, weight, _ in blocks], [size for _, _, size in blocks])
