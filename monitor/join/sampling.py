"""Sampling by key hash. Both sides of a pair share the hash, so they are kept or dropped together."""

import math

import numpy as np

from monitor.arrays import Array, Floats, Mask

_LEVELS_PER_HALVING = 1024
_DEEPEST_LEVEL = 32 * _LEVELS_PER_HALVING


def level_of(rate: float) -> int:
    """Rows store their sampling rate as a level: 0 keeps everything."""
    return min(round(-math.log2(rate) * _LEVELS_PER_HALVING), _DEEPEST_LEVEL)


def rate_of(level: int) -> float:
    return float(2.0 ** (-level / _LEVELS_PER_HALVING))


def weights_of(levels: Array) -> Floats:
    return np.exp2(levels / _LEVELS_PER_HALVING) if np.count_nonzero(levels) else np.ones(len(levels))


def sampled(rows: Array, level: int) -> Mask:
    kept: Mask = rows["key_low"] <= np.uint64(min(int(rate_of(level) * 2**64), 2**64 - 1))
    return kept
