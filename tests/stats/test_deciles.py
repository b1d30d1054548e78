import math
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.paging.product import share_beyond
from monitor.stats.deciles import count_drifting, decile_table, decile_tables, z_by_window
from monitor.sums.periods import Period
from simulation import paging as worlds
from simulation.histories import from_counts, from_events

WINDOW, BASELINE = Period(90, 120), Period(30, 60)
PROBABILITIES = st.one_of(st.floats(0, 1), st.sampled_from([tenth / 10 for tenth in range(11)]))
ROWS = st.lists(st.tuples(st.sampled_from([29, 30, 45, 59, 60, 89, 90, 119, 120]), PROBABILITIES, st.booleans()))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ROWS, st.integers(0, 2**16))
def test_z_simple_agrees_with_the_rows(drawn, seed):
    rng = np.random.default_rng(seed)
    rows = drawn + list(zip(rng.integers(25, 125, 150), rng.random(150), rng.random(150) < 0.5, strict=True))
    steps, p, y = np.array(rows, float).T
    for decile in decile_table(from_events(steps + 0.5, p, y), WINDOW, BASELINE):
        d = decile.decile
        inside = [row for row in rows if d / 10 <= row[1] < (d + 1) / 10 or (d == 9 and row[1] == 1)]
        now, before = ([row for row in inside if start <= row[0] < stop] for start, stop in (WINDOW, BASELINE))
        assert decile.n == len(now)
        observed = fmean(y for *_, y in now) if now else None
        assert decile.observed == pytest.approx(observed)
        if not before or observed in (None, 0, 1):
            assert decile.z_simple is None
            continue
        change = fmean(y - p for _, p, y in now) - fmean(y - p for _, p, y in before)
        assert decile.z_simple == pytest.approx(change / math.sqrt(observed * (1 - observed) / len(now)), abs=1e-9)
        assert decile.z is None or decile.z * change >= -1e-12


QUIET = worlds.HARD_QUIET | worlds.OTHER_QUIET


@pytest.mark.parametrize("volume", [7, 100, 5000])
def test_z_is_beyond_its_limit_one_time_in_twenty(volume):
    assert 0.035 < share_beyond(worlds.own_world, volume, 100) < 0.065


@pytest.mark.parametrize(
    ("family", "volume"),
    [
        ("15 share an outcome, unnamed", 100),
        ("15 share one over 5 days, unnamed", 100),
        ("fading shocks", 100),
        ("heavy-tailed shocks", 5000),
        ("shocks to the slope", 5000),
        ("shocks lasting 20 days", 5000),
    ],
)
def test_z_holds_its_level_when_outcomes_are_correlated(family, volume):
    assert 0.01 < share_beyond(QUIET[family], volume, 80) < 0.09


@pytest.mark.parametrize("change_day", [61, 85, 100])
def test_a_drift_is_not_taken_for_noise(change_day):
    rate = np.where(np.arange(120) < change_day, 0.85, 0.7)[:, None]
    n = np.full((120, 1), 1000)
    decile = decile_table(from_counts([0.85], n, np.random.default_rng(0).binomial(n, rate)), WINDOW, BASELINE)[8]
    assert decile.z < 0.6 * decile.z_simple < -10


def test_one_row_has_no_z():
    history = from_events([100.5] + [40.5] * 100, 0.75, [0] + [1] * 75 + [0] * 25)
    decile = decile_table(history, WINDOW, BASELINE)[7]
    assert (decile.n, decile.observed, decile.z, decile.z_simple) == (1, 0, None, None)


def test_empty_periods_give_ten_empty_deciles():
    table = decile_table(from_events([5.5], 0.5, [1]), Period(0, 0), Period(-60, -60))
    assert [(decile.decile, decile.n, decile.observed) for decile in table] == [(d, 0, None) for d in range(10)]


def test_z_does_not_depend_on_the_rest_of_its_batch():
    rng = np.random.default_rng(0)
    n = rng.poisson(np.array([0, 0.02, 3, 5000])[:, None, None], (4, 200, 3))
    histories = [from_counts([0.2, 0.5, 0.8], each, rng.binomial(each, rng.uniform(0.4, 0.6, (200, 1)))) for each in n]
    periods = [(window, window.baseline) for window in (WINDOW, Period(0, 0), Period(150, 200), Period(900, 930))]
    comparisons = [(history, *two) for history in histories for two in periods]
    alone = [[decile.z for decile in decile_table(*comparison)] for comparison in comparisons]
    together = [[decile.z for decile in table] for table in decile_tables(comparisons)]
    by_window = [z for history in histories for z in z_by_window(history, periods)]
    for z in (together, by_window):
        assert np.array(z, float) == pytest.approx(np.array(alone, float), nan_ok=True)
    assert np.isfinite(by_window).sum() == 12


def test_overconfidence_at_both_ends_is_one_direction():
    z = np.array([3, 3, 0, np.nan, 0, 0, 0, 0, 1.9, -3])
    assert count_drifting(z, 1.96) == {"overconfident": 3, "underconfident": 0, "too_high": 1, "too_low": 2}
