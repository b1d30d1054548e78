import numpy as np
import pytest

from bench.cause import days_to_warn, quiet_days_warned
from monitor.cause.score_shift import score_shift
from monitor.sums.slices import Slices
from simulation.histories import from_counts
from simulation.score_shifts import QUIET, SHIFTS


@pytest.mark.parametrize("per_day", [7, 5000])
def test_quiet_streams_are_seldom_warned(per_day):
    shares = [quiet_days_warned(name, per_day, seeds=2, days=200) for name in QUIET]
    assert sum(shares) / len(shares) <= 0.01


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_shows_within_a_week_and_with_no_outcomes(name):
    assert sum(days_to_warn(name, 100, seed) <= 7 for seed in range(20)) >= 18


def test_scores_that_spread_evenly_to_both_sides_have_shifted():
    counts = np.repeat([[10, 40, 40, 10], [30, 20, 20, 30]], (60, 7), axis=0)
    gap, notice = score_shift(Slices(from_counts([0.15, 0.45, 0.55, 0.85], counts, 0 * counts)))
    assert gap == pytest.approx(0.2) and notice.code == "score_shift"
