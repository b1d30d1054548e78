"""How probabilities and delays are grouped before they are summed."""

import numpy as np

from monitor.arrays import Floats, Ints

LOGIT_LIMIT = 16.0  # stands in for the infinite logit of 0 and 1
DECILES = 10
DECILE_EDGES = np.arange(1, DECILES) / DECILES


@np.errstate(over="ignore")
def sigmoid(x: Floats) -> Floats:
    p: Floats = 1 / (1 + np.exp(-x))
    return p


@np.errstate(divide="ignore")
def logit(p: Floats) -> Floats:
    return np.minimum(np.maximum(np.log(p / (1 - p)), -LOGIT_LIMIT), LOGIT_LIMIT)


# Tenths of a logit, split at the decile edges. The first bin holds exactly 0 and the last exactly 1.
EDGES = np.array(sorted({5e-324, *(1 / (1 + np.exp(np.arange(-90, 91) / 10))), *DECILE_EDGES, 1.0}))
BINS = len(EDGES) + 1
LOWER_EDGES = np.r_[0.0, EDGES]
DECILE_OF_BIN: Ints = np.asarray(np.searchsorted(DECILE_EDGES, LOWER_EDGES, side="right"))

# Whole logits from -7 to 7, for sums kept more often than once a step.
BANDS = 16
BAND_OF_BIN: Ints = np.clip(np.floor(logit(LOWER_EDGES) + 1e-9) + BANDS // 2, 0, BANDS - 1).astype(np.int64)

# Upper edges of the delay from forecast to resolution, in steps: half-octaves from 1/4096 to 1024.
DELAY_EDGES: Floats = 2.0 ** (np.arange(-24, 21) / 2)
DELAY_BUCKETS = len(DELAY_EDGES) + 1


# The bin of each of 16,384 even stretches of p, or -1 where an edge lies within it.
_STRETCHES = 2**14
_starts = np.arange(_STRETCHES + 2) / _STRETCHES
_first_bins, _last_bins = EDGES.searchsorted(_starts[:-1], "right"), EDGES.searchsorted(_starts[1:], "left")
_BIN_OF_STRETCH = np.where(_first_bins == _last_bins, _first_bins, -1)


def bin_of(p: Floats) -> Ints:
    if np.size(p) < 200:
        return np.searchsorted(EDGES, p, side="right")
    bins: Ints = _BIN_OF_STRETCH.take((p * _STRETCHES).astype(np.int64))  # three times as fast as a search
    unsure = (bins < 0).nonzero()
    bins[unsure] = EDGES.searchsorted(p[unsure], "right")
    return bins


def delay_bucket_of(delay_steps: Floats) -> Ints:
    return DELAY_EDGES.searchsorted(delay_steps)
