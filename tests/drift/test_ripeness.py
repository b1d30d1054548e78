import numpy as np
import pytest

from monitor.drift.ripeness import Ripener, Ripeness
from monitor.settings import DAY_MS, Duration, JoinSettings
from monitor.sums.history import History
from simulation.histories import add_forecasts, add_outcomes, add_pairs, replay


def ripeness_of(history, now_ms, join=None):
    return Ripener(join or JoinSettings()).update(history, now_ms)


def forecasts(days, per_day=100, p=0.6, seed=0):
    rng = np.random.default_rng(seed)
    at = np.sort(rng.uniform(0, days, days * per_day))
    return rng, at, rng.random(len(at)) < p


def follow(at, y, resolved_at, p=0.6, join=None, **options):
    """Each day's ripeness, and the rate among the pairs in its window."""
    history, ripener, days = History(DAY_MS), Ripener(join or JoinSettings()), {}
    for now_ms, _ in replay(history, at, p, y, resolved_at, slots=False, **options):
        ripeness = ripener.update(history, now_ms)
        sums = history.by_step(*ripeness.window)[1]
        days[now_ms // DAY_MS] = ripeness, sums["positives"].sum() / max(sums["n"].sum(), 1)
    return days


def worst_bias(days, p=0.6):
    return max(abs(rate - p) for ripeness, rate in days.values() if ripeness.newest is not None)


def test_the_window_and_its_baseline():
    assert (Ripeness(99).window, Ripeness(99).window.baseline) == ((70, 100), (10, 40))
    assert len(range(*Ripeness().window)) == len(range(*Ripeness().window.baseline)) == 0


def test_nothing_is_ripe_without_outcomes():
    history = History(DAY_MS)
    assert ripeness_of(history, 0) == Ripeness()
    add_forecasts(history, np.arange(50) + 0.5, 0.6)
    assert ripeness_of(history, 99 * DAY_MS) == Ripeness()


def test_a_fixed_delay_costs_no_more_than_itself():
    _, at, y = forecasts(40)
    ripeness, _ = follow(at, y, at + 5)[30]
    assert ripeness.settled == ripeness.newest == 24
    assert 5 <= ripeness.wait_ms / DAY_MS < 6
    assert ripeness.coverage == 1


def test_prompt_outcomes_put_the_open_step_in_the_window():
    _, at, y = forecasts(10, per_day=2000)
    history = History(DAY_MS)
    now = 9.5
    add_pairs(history, at[at < now - 0.01], 0.6, y[at < now - 0.01], delay=0.01)
    add_forecasts(history, at[(at >= now - 0.01) & (at < now)], 0.6)
    ripeness = ripeness_of(history, int(now * DAY_MS))
    assert (ripeness.newest, ripeness.settled) == (9, 8)


def test_the_wall_clock_closes_the_last_step():
    history = add_pairs(History(DAY_MS), [0.5, 1.5], 0.6, [1, 0])
    assert ripeness_of(history, int(1.9 * DAY_MS)).settled == 0
    assert ripeness_of(history, 2 * DAY_MS).settled == 1


@pytest.mark.parametrize("rate", [0.6, 0.97, 0.02])
@pytest.mark.parametrize("slow", [0, 1])
def test_a_slow_class_is_waited_for_from_the_first_day(rate, slow):
    _, at, y = forecasts(70, per_day=1000, p=rate)
    days = follow(at, y, at + np.where(y == slow, 20, 1), p=rate)
    assert all(days[day][0].newest is None for day in range(1, 20))
    assert days[60][0].settled == 39
    assert worst_bias(days, rate) < 4 * np.sqrt(rate * (1 - rate) / 1000)


def test_the_wait_holds_when_volume_multiplies_and_pauses():
    rng, at, y = forecasts(150, per_day=2000)
    kept = np.where(at < 60, rng.random(len(at)) < 0.2, (at < 90) | (at > 115))
    at, y = at[kept], y[kept]
    assert worst_bias(follow(at, y, at + np.where(y, 1, 20))) < 0.05


def test_negatives_that_turn_slow_hold_the_window_back():
    _, at, y = forecasts(120, per_day=1000)
    days = follow(at, y, at + np.where(~y & (at > 60), 20, 1))
    assert days[75][0].settled == 59
    assert days[110][0].settled == 89
    assert worst_bias(days) < 0.04


def test_outcomes_that_never_come_do_not_stop_the_rest():
    rng, at, y = forecasts(60, per_day=300)
    ripeness, _ = follow(at, y, at + 2, arrives_at=np.where(rng.random(len(at)) < 0.4, np.inf, at + 2))[20]
    assert ripeness.settled >= 16
    assert ripeness.coverage == pytest.approx(0.6, abs=0.03)


def test_a_batch_that_is_half_delivered_is_not_judged():
    _, at, y = forecasts(150, per_day=500)
    month_end = np.ceil((at + 2) / 30) * 30
    days = follow(at, y, at + 2, arrives_at=month_end + np.where(y, 0.5, 3.5))
    assert days[122][0].settled < 90
    assert days[125][0].settled >= 116
    assert worst_bias(days) < 0.03


def test_a_hole_in_the_outcomes_is_passed_over():
    _, at, y = forecasts(80)
    ripeness, _ = follow(at, y, at + 1, arrives_at=np.where((at > 50) & (at < 53), np.inf, at + 1))[60]
    assert ripeness.settled >= 57


def test_a_horizon_is_taken_at_its_word():
    history = History(DAY_MS)
    at = np.arange(10) + 0.5
    add_forecasts(history, at, 0.6, 100)
    add_outcomes(history, at, 0.6, 60, 60, delay=0.1)
    assert ripeness_of(history, 10 * DAY_MS).newest is None
    ripeness = ripeness_of(history, 10 * DAY_MS, JoinSettings(horizon=Duration(3 * DAY_MS)))
    assert (ripeness.settled, ripeness.wait_ms) == (5, 3 * DAY_MS)


def test_forecasts_read_ahead_of_their_outcomes_are_not_ripe():
    _, at, y = forecasts(400)
    history = History(DAY_MS)
    add_forecasts(history, at, 0.6)
    add_outcomes(history, at[at < 50], 0.6, y[at < 50], delay=1)
    assert ripeness_of(history, 9999 * DAY_MS).settled == 49


def test_delays_of_hundreds_of_steps_are_learned():
    _, at, y = forecasts(900, per_day=20)
    ripeness, rate = follow(
        at, y, at + np.where(y, 24, 480), join=JoinSettings(max_wait=Duration(2160 * DAY_MS)), tick=20
    )[800]
    assert 280 < ripeness.settled <= 321
    assert rate == pytest.approx(0.6, abs=0.08)


def mean_lag(days):
    return np.mean([day - ripeness.settled for day, (ripeness, _) in days.items() if 50 < day < 100])


def test_a_thin_stream_whose_negatives_turn_slow_is_held_back_too():
    passed = []
    for seed in range(10):
        _, at, y = forecasts(80, per_day=4, seed=seed)
        passed.append(follow(at, y, at + np.where(~y & (at > 60), 20, 1))[78][0].settled - 59)
    assert np.mean(passed) < 3


@pytest.mark.parametrize(("per_day", "rise"), [(10, 0), (3000, 0.08)])
def test_the_share_that_never_comes_may_vary_by_chance_and_a_little_more(per_day, rise):
    rng, at, y = forecasts(100, per_day)
    is_lost = rng.random(len(at)) < 0.4 + rise * (at > 60)
    assert mean_lag(follow(at, y, at + 1, arrives_at=np.where(is_lost, np.inf, at + 1))) < 3.5


def test_a_new_stream_waits_for_a_class_of_which_only_some_come_promptly():
    rng, at, y = forecasts(40, per_day=1000)
    assert worst_bias(follow(at, y, at + np.where(~y & (rng.random(len(at)) < 0.6), 20, 1))) < 0.05
