"""The rules by which forecasts and outcomes pair. A worker's join and `calmon export` both go by them.

Where two arrays of rows are given, each outcome is that of the forecast in the same place.
"""

import numpy as np

from monitor.arrays import Array, Ints, Mask
from monitor.records.rows import OUTCOME
from monitor.records.values import ANNULLED
from monitor.settings import JoinSettings
from monitor.sums.history import EXECUTION_UNKNOWN


def firsts(identity: Array, more: Array | None = None) -> Ints:
    """For each row, the first one with the same identity, which is the one that stands. `more` has further bits of it.

    >>> firsts(np.array([7, 5, 7, 7, 7]), np.array([0, 0, 1, 0, 1])).tolist()
    [0, 1, 2, 0, 2]
    """
    order = identity.argsort()
    ordered = identity.take(order)
    starts = np.flatnonzero(np.r_[len(order) > 0, ordered[1:] != ordered[:-1]])
    first = np.empty(len(order), np.int64)
    first[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(order)))
    if more is not None and len(others := np.flatnonzero(more != more.take(first))):
        first[others] = others[firsts(identity[others], more[others])]
    return first


def is_hindsight(forecasts: Array, outcomes: Array) -> Mask:
    """Which forecasts on a question came after its resolution. Only times that the records state count."""
    are_stated = forecasts["stated"] & outcomes["stated"]
    is_later: Mask = are_stated & (forecasts["time"] > outcomes["time"]) & (outcomes["y"] != ANNULLED)
    return is_later


def silence(forecasts: Array, join: JoinSettings) -> Array:
    """The outcomes that are assumed for forecasts which have had none by their horizon."""
    outcomes = np.zeros(len(forecasts), OUTCOME)
    outcomes["time"] = forecasts["time"] + (join.horizon or 0)
    outcomes["y"] = join.missing_outcome or 0
    outcomes["execution"] = EXECUTION_UNKNOWN
    return outcomes


def execution_of_pairs(forecasts: Array, outcomes: Array) -> Array:
    """Whether each forecast was acted on. The outcome's word wins."""
    return np.where(outcomes["execution"] == EXECUTION_UNKNOWN, forecasts["execution"], outcomes["execution"])
