import pytest

from bench.cause import days_to_warn, quiet_days_warned
from simulation.score_shifts import QUIET, SHIFTS


@pytest.mark.parametrize("per_day", [7, 5000])
def test_quiet_streams_are_seldom_warned(per_day):
    shares = [quiet_days_warned(name, per_day, seeds=2, days=200) for name in QUIET]
    assert sum(shares) / len(shares) <= 0.01


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_shows_within_a_week_and_with_no_outcomes(name):
    assert sum(days_to_warn(name, 100, seed) <= 7 for seed in range(20)) >= 18
