"""The rule of `drift.rule = deciles`."""

from dataclasses import dataclass

from monitor.drift.detector import Alarm
from monitor.drift.running import RunningSums
from monitor.drift.shift import alarm_at
from monitor.stats.contrast import band_sums
from monitor.stats.deciles import NOISE_STEPS, STRUCTURAL_DECILES, count_drifting, decile_z
from monitor.sums.bins import DECILE_OF_BIN
from monitor.sums.periods import BASELINE_LAG_STEPS, Period


@dataclass(frozen=True)
class DecileRule:
    """Pages when so many `deciles` of the window differ from the baseline's by more than `z` errors, in one direction.

    >>> from simulation.histories import from_counts
    >>> positives = [[60, 70, 80]] * 90 + [[40, 50, 60]] * 10
    >>> series = from_counts([0.6, 0.7, 0.8], n=[[100] * 3] * 100, positives=positives)
    >>> DecileRule().find_alarm(RunningSums(series).read_until(100), 0, 100).onset
    90
    """

    z: float = 1.96
    deciles: int = STRUCTURAL_DECILES

    def lacks(self, sums: RunningSums) -> tuple[int, int]:
        return BASELINE_LAG_STEPS - (int(sums.steps[-1] - sums.steps[0]) if len(sums.steps) else -1), 0

    def find_alarm(self, sums: RunningSums, first: int, until: float) -> Alarm | None:
        steps, by_decile = band_sums(sums.series, first - NOISE_STEPS, int(until // 1), DECILE_OF_BIN)
        admitted = sums.admits(steps)
        steps, by_decile = steps[admitted], by_decile[admitted]
        for row in range(sums.row(first), sums.row(until)):
            window = Period.window_before(int(sums.steps[row]) + 1)
            known = slice(*steps.searchsorted([window.stop - NOISE_STEPS, window.stop]))
            z = decile_z(steps[known], by_decile[known], window, window.baseline)
            if max(count_drifting(z, self.z).values()) >= self.deciles and (alarm := alarm_at(sums, row)):
                return alarm
        return None
