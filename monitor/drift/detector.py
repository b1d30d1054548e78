"""What a detector is, and the null hypothesis that all of them share."""

from typing import NamedTuple, Protocol

import numpy as np

from monitor.arrays import Floats
from monitor.drift.running import RunningSums
from monitor.report.document import Kind
from monitor.stats.contrast import TINY, Contrast


class Alarm(NamedTuple):
    onset: float  # in steps
    until: float  # the end of the data that showed it
    kind: Kind
    size_points: float
    is_repair: bool = False  # the change took the stream to its own forecasts, so nobody is paged


class Detector(Protocol):
    """One rule for paging, for one series. Its verdicts must not depend on how steps are divided among calls."""

    def find_alarm(self, sums: RunningSums, first: int, until: float) -> Alarm | None:
        """The earliest alarm from step `first` up to the time `until`, which may lie within a step."""

    def lacks(self, sums: RunningSums) -> tuple[int, int] | None:
        """The further steps and pairs that it needs before it can page.

        None if it does not apply to this series. Each rule must have a detector that always applies.
        """


def null_variance(change: Contrast, design_effect: float, points: float = 0.5, logits: float = 0.1) -> Floats:
    """The variance of each shift where there is neither a drift nor a shock.

    It includes shifts of about so many `points`, so a page takes four times as much however many pairs there are.
    For rare events points mean little, and the shifts are of at most so many `logits`, or half that below a rate of 1%.
    """
    most = np.where(change.gain < 0.01**2, logits / 2, logits)
    irrelevant: Floats = np.minimum((points / 100) ** 2 / (change.gain + TINY), most**2)
    return design_effect * change.tail_variance + irrelevant
