"""When the newest pairs of a series came, so that it can be read as it stood at earlier moments."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Ints, Mask


class Arrivals(NamedTuple):
    """One row for each pair. A replay adds a long stretch of pairs at once, and then looks back at several moments.

    `moment` is the place of the first of those moments at which the pair was known.
    """

    moment: Ints = np.zeros(0, np.int64)
    step: Ints = np.zeros(0, np.int64)
    weight: Floats = np.zeros(0)
    outcome: Floats = np.zeros(0)
    p: Floats = np.zeros(0)
    resolved_ms: Ints = np.zeros(0, np.int64)

    def where(self, rows: Mask | Ints | slice) -> "Arrivals":
        return Arrivals._make(column[rows] for column in self)

    def still_to_come(self, steps: Ints, moments: int) -> Floats:
        """(pairs or positives, moments, steps): what was not yet known at each moment. `steps` are the newest."""
        own = self.where(self.step >= steps[0])
        place = own.moment * len(steps) + steps.searchsorted(own.step)
        size = (moments + 1) * len(steps)
        came = np.array([np.bincount(place, sums, size) for sums in (own.weight, own.weight * own.outcome)])
        to_come: Floats = came.reshape(2, -1, len(steps))[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return to_come
