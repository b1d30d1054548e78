"""Each detector, and what they share, without the incident tracker."""

import numpy as np
import pytest

from monitor.drift.decile_rule import DecileRule
from monitor.drift.looks import Looks
from monitor.drift.recovery import RecoveryTest
from monitor.drift.running import REACH, RunningSums
from monitor.drift.sequential import SequentialRule
from monitor.drift.shift import describe, is_repair
from monitor.stats.contrast import PAIRS
from monitor.sums.bins import logit, sigmoid
from monitor.sums.periods import Period
from simulation.histories import add_counts, from_counts, from_events
from tests.drift.test_incidents import P, X, busy_rows, counts


def sums_of(*periods, **options):
    n, positives = counts(*periods, **options)
    return RunningSums(from_counts(P, n, positives)).read_until(len(n))


def exact(logits, pairs=10_000):
    """(3, bands) sums with no sampling noise, for forecasts of P that come true at these logits."""
    return pairs * np.array([np.ones(len(P)), sigmoid(logits), sigmoid(logits) - P])


def first_alarm(detector, series, stop, steps_a_call):
    sums = RunningSums(series)
    for first in range(0, stop, steps_a_call):
        until = min(first + steps_a_call, stop)
        if alarm := detector.find_alarm(sums.read_until(until), first, until):
            return alarm
    return None


@pytest.mark.parametrize("make", [SequentialRule, DecileRule, Looks])
def test_an_alarm_does_not_depend_on_how_steps_are_divided(make):
    series = from_events(*busy_rows(75, change_at=66.3, per_day=1500))
    whole, *divided = (first_alarm(make(), series, 75, steps) for steps in (75, 32, 5))
    assert 65 <= whole.onset < whole.until < 75
    for alarm in divided:
        assert alarm == whole._replace(size_points=pytest.approx(whole.size_points))


def test_sums_begun_late_give_the_same_evidence():
    whole = sums_of((REACH + 100, X), (10, X - 0.5), per_day=100)
    late = RunningSums(whole.series, first=REACH + 100).read_until(REACH + 110)
    expected, found = (SequentialRule().evidence(s, len(s.steps) - np.arange(10, 0, -1)) for s in (whole, late))
    assert len(late.steps) == REACH + 10
    assert expected.max() > 0 and found == pytest.approx(expected, rel=1e-4)


def test_sums_leave_periods_out_take_in_new_bands_and_notice_growth():
    series = add_counts(from_counts([0.9], [[100]] * 6, [[90]] * 6), [0.1], [[50]], [[5]], first_step=6)
    sums = RunningSums(series, left_out=[Period(2, 4)]).read_until(6).read_until(7)
    assert (sums.steps.tolist(), sums.between(0, 5)[PAIRS].tolist()) == ([0, 1, 4, 5, 6], [50, 400])
    add_counts(series, [0.9], [[1], [3]], [[1], [3]], first_step=1)
    assert (sums.has_grown(0, 2), sums.has_grown(0, 3)) == (False, True)


def test_shocks_in_the_baseline_make_the_same_shift_weaker_evidence():
    shocked = [(1, X + shock) for shock in np.random.default_rng(0).normal(0, 0.4, 120)]
    calm, wild = (sums_of(*past, (3, X - 0.5)) for past in ([(120, X)], shocked))
    assert SequentialRule().find_alarm(calm, 0, 123).onset == 120
    assert SequentialRule().find_alarm(wild, 0, 123) is None
    assert SequentialRule(threshold=1e100).find_alarm(calm, 0, 123) is None


def test_the_decile_rule_needs_enough_deciles():
    sums = sums_of((90, X), (30, X - 1.0 * (P > 0.8)))
    assert DecileRule(z=4).find_alarm(sums, 0, 120) is None
    assert DecileRule(z=4, deciles=2).find_alarm(sums, 0, 120).onset == 90


def test_looks_page_on_a_bad_hour_unless_it_comes_every_night_or_lacks_outcomes():
    at, p, y = busy_rows(10, change_at=99)
    is_bad = at % 1 < 1 / 24
    once, nightly = (RunningSums(from_events(at, p, y & ~bad)).read_until(10) for bad in (is_bad & (at > 9), is_bad))
    assert 9 < Looks().find_alarm(once, 0, 10).until < 9 + 1 / 24
    assert Looks().find_alarm(nightly, 0, 10) is None
    assert Looks(is_short=np.less_equal).find_alarm(once, 0, 10) is None


def test_looks_take_what_comes_back_a_week_after_an_incident_for_a_shock():
    at, p, y = busy_rows(22, change_at=99)
    series = from_events(at, p, y & ~((at % 7 > 5) & (np.arange(len(at)) % 3 == 0)))
    assert 5 < Looks().find_alarm(RunningSums(series).read_until(22), 0, 22).until < 6
    after = RunningSums(series, left_out=[Period(5, 7)], earliest_onset=8).read_until(22)
    assert Looks().find_alarm(after, 8, 22) is None


@pytest.mark.parametrize(("left", "is_complete"), [(0, True), (0.2, False), (0.5, None)])
def test_a_recovery_leaves_under_a_quarter_of_the_shift(left, is_complete):
    sums = sums_of((60, X), (20, X - 1.5), (20, X - 1.5 * left), per_day=50_000)
    recovery = RecoveryTest().find(sums, onset=60, after_page=61, first=61, stop=100)
    assert (recovery and (recovery.first_row, recovery.is_complete)) == (None if left > 0.25 else (80, is_complete))


def test_a_false_page_ends_once_nothing_has_been_seen_of_it():
    quiet = [sums_of((150, X), per_day=20, seed=seed) for seed in range(10)]
    assert sum(RecoveryTest().find(sums, 90, 93, 93, 150) is not None for sums in quiet) >= 8


def test_a_kind_need_not_explain_everything_and_only_resolution_can_be_lost():
    assert describe(exact(X), exact(X - 0.5 + 0.08 * X), X)[0] == "too_high"
    assert describe(exact(0.01 * X, 100), exact(-0.5 * X, 100), X)[0] != "resolution_lost"


def test_a_repair_leaves_little_or_only_a_slight_error():
    after = np.array([exact(X + offset) for offset in (0, 0.09, 0.14, -0.3)])
    assert is_repair(exact(X + 0.3), after, logit(P)).tolist() == [True, True, False, False]
