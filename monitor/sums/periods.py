"""Stretches of steps: the window that reports describe, and the baseline that it is compared with."""

from typing import NamedTuple

WINDOW_STEPS = 30
BASELINE_LAG_STEPS = 60  # from the start of the baseline to the start of the window


class Period(NamedTuple):
    """The steps from `start` up to but not including `stop`.

    >>> window = Period.window_before(100)
    >>> window, window.baseline
    (Period(start=70, stop=100), Period(start=10, stop=40))
    """

    start: int
    stop: int

    @classmethod
    def window_before(cls, stop: int) -> "Period":
        return cls(stop - WINDOW_STEPS, stop)

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def baseline(self) -> "Period":
        """As long as this period but a window at least, with a window's gap between them. Empty if this one is."""
        if not self.length:
            return self
        stop = self.start - (BASELINE_LAG_STEPS - WINDOW_STEPS)
        return Period(stop - max(self.length, WINDOW_STEPS), stop)

    def within(self, other: "Period") -> "Period":
        start = min(max(self.start, other.start), other.stop)
        return Period(start, max(start, min(self.stop, other.stop)))
