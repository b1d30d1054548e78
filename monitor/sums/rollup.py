"""How a history's old steps are merged into longer periods."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Ints
from monitor.sums.periods import Period

MOST_PERIODS = 128  # enough for each column of the page's charts to have one


class RollUp(NamedTuple):
    """The sums of each step before `until` are kept under the first step of its period.

    Periods are `width` steps long and begin at its multiples. It is a power of two, so a wider period holds whole
    narrower ones, and the result does not depend on when sums came.

    >>> roll_up = RollUp().extended(np.arange(7), until=7, most_periods=2)
    >>> roll_up, roll_up.kept_under(np.arange(10)).tolist()
    (RollUp(until=7, width=4), [0, 0, 0, 0, 4, 4, 4, 7, 8, 9])
    >>> roll_up.widened(Period(3, 5))
    Period(start=0, stop=7)
    """

    until: int = -(2**62)
    width: int = 1

    def kept_under(self, steps: Ints) -> Ints:
        return np.where(steps < self.until, steps // self.width * self.width, steps)

    def extended(self, steps: Ints, until: int, most_periods: int = MOST_PERIODS) -> "RollUp":
        """Up to `until`, and just wide enough for these steps."""
        width = self.width
        while len(np.unique(steps // width)) > most_periods:
            width *= 2
        return RollUp(until, width)

    def together_with(self, other: "RollUp") -> "RollUp":
        return RollUp(max(self.until, other.until), max(self.width, other.width))

    def widened(self, period: Period) -> Period:
        """With the whole of any rolled-up period that it cuts. An empty one cuts none."""
        start, stop = period
        if start < self.until:
            start = start // self.width * self.width
        if stop < self.until:
            stop = min(-(-stop // self.width) * self.width, self.until)
        return Period(start, stop) if period.length else period
