import numpy as np
import pytest

from monitor.cause.breakdown import MAX_CHANGES, breakdown
from monitor.drift.ripeness import Ripeness
from monitor.instants import to_datetime
from monitor.settings import DAY_MS
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History, Variant
from simulation.histories import add_pairs


def run(history, rng, start, stop, per_day, slope=1.0, low=0.5, shocks=None, **variant):
    at = np.sort(rng.uniform(start, stop, rng.poisson(per_day * (stop - start))))
    p = rng.uniform(low, 0.95, len(at))
    truth = sigmoid(slope * logit(p) + (0 if shocks is None else shocks[at.astype(int)]))
    return add_pairs(history, at, p, rng.random(len(at)) < truth, variant=Variant(**variant), slots=False)


def changes_of(history):
    return breakdown(history, Ripeness(history.newest_forecast_ms // DAY_MS))[0].changes


def log_of(tenures, seed=0):
    history, rng = History(DAY_MS), np.random.default_rng(seed)
    for prompt, start, stop, per_day in tenures:
        run(history, rng, start, stop, per_day, prompt=prompt)
    return [(c.before, c.after, (c.at - to_datetime(0)).days) for c in changes_of(history)]


@pytest.mark.parametrize(
    ("tenures", "expected"),
    [
        ([("a", 0, 20.5, 100), ("b", 20.5, 40, 100)], [("a", "b", 20)]),
        ([("a", 0, 20, 100), ("b", 200, 220, 100)], [("a", "b", 200)]),
        ([("a", 0, 20.5, 100), ("b", 20.5, 30.5, 100), ("a", 30.5, 40, 100)], [("a", "b", 20), ("b", "a", 30)]),
        ([("a", 0, 20.2, 100), ("b", 20.2, 20.7, 100), ("a", 20.7, 40, 100)], [("a", "b", 20), ("b", "a", 21)]),
        ([("a", 0, 20.2, 100), ("c", 20.2, 20.7, 100), ("b", 20.7, 40, 100)], [("a", "c", 20), ("c", "b", 20)]),
        ([("a", 0, 0.5, 100), ("b", 0.5, 9, 100)], [("a", "b", 0)]),
        ([("a", 0, 30, 100), ("b", 20, 30, 10), ("b", 30, 40, 100)], [("a", "b", 20)]),
        ([("a", 0, 20, 20), ("b", 0, 40, 100), ("c", 20, 40, 20)], [("a", "c", 20)]),
        ([("", 0, 20, 100), ("a", 20, 30, 100), ("(other)", 30, 40, 100)], []),
    ],
    ids=[
        "edit",
        "after-silence",
        "rollback",
        "same-day-rollback",
        "two-in-a-day",
        "first-day",
        "canary",
        "one-of-two",
        "unnamed",
    ],
)
def test_the_log(tenures, expected):
    assert log_of(tenures) == expected


def test_a_hash_for_every_request_is_no_change():
    history = History(DAY_MS)
    for request in range(100):
        add_pairs(history, request / 7, 0.7, 1, variant=Variant(prompt=str(request)))
    assert changes_of(history) == []


@pytest.mark.parametrize("rates", [(2, 2, 2, 1), (7, 0.1), (50, 50)])
def test_versions_side_by_side_are_no_change(rates):
    tenures = [(f"v{i}", 0, 300, per_day) for i, per_day in enumerate(rates)]
    assert sum(bool(log_of(tenures, seed)) for seed in range(30)) <= 1


def test_a_change_is_dated_by_its_first_forecast_and_compared_with_the_version_before():
    history, rng = History(DAY_MS), np.random.default_rng(0)
    for start, model, slope in ((0.5, "a", 1), (20.5, "b", 0.4), (40.5, "c", 0.4)):
        run(history, rng, start, start + 20, 1000, slope, model=model)
    harmful, harmless = changes_of(history)
    assert (harmful.what, harmful.at) == ("model", to_datetime(history.first_seen_ms[1]))
    assert harmful.z > 10 and harmful.shift_points == pytest.approx(13, abs=1.5)
    assert harmless.z < 3 and harmless.shift_points < 2


@pytest.mark.parametrize("shock", [0, 0.3])
def test_z_is_seldom_large_for_a_harmless_edit_even_one_that_moves_the_scores(shock):
    large = 0
    for seed in range(200):
        history, rng = History(DAY_MS), np.random.default_rng(seed)
        shocks = rng.normal(0, shock, 28)
        run(history, rng, 0, 14, 200, 0.6, shocks=shocks, prompt="a")
        run(history, rng, 14, 28, 200, 0.6, low=0.7, shocks=shocks, prompt="b")
        large += changes_of(history)[0].z > 1.96
    assert large <= 18


def test_the_log_is_bounded_and_the_same_however_the_sums_arrived():
    stepwise, at_once = History(DAY_MS), History(DAY_MS)
    for week in np.random.default_rng(0).permutation(60).tolist():
        for history in (stepwise, at_once):
            run(history, np.random.default_rng(week), 7 * week, 7 * week + 7, 20, prompt=f"p{week}")
        changes_of(stepwise)
    assert changes_of(stepwise) == changes_of(at_once)
    assert [change.after for change in changes_of(at_once)] == [f"p{week}" for week in range(60)][-MAX_CHANGES:]
