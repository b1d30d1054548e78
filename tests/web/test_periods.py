from datetime import UTC, datetime

import numpy as np
import pytest

from monitor.sums.periods import Period
from monitor.web.page import report_for_period
from monitor.web.page.reliability import reliability, wilson
from simulation.histories import from_counts, from_events
from tests.reports import report_of
from tests.web.pasts import LAST_RIPE, NEW_YEAR, ONSET, calm, day, drifted, reported


def during(stream, history, start, end):
    return report_for_period(report_of({"s": stream}), lambda _: [history], start, end).streams["s"]


def test_a_period_has_the_scores_of_its_rows():
    rng = np.random.default_rng(0)
    at, p = NEW_YEAR + rng.uniform(0, 200, 5000), rng.random(5000)
    y = rng.random(5000) < p
    history = from_events(at, p, y)
    # Part of a step counts as all of it.
    stream = during(reported(history, NEW_YEAR + 199), history, day(NEW_YEAR + 100.5), day(NEW_YEAR + 149.5))
    for summary, first, stop in ((stream.window, 100, 150), (stream.baseline, 20, 70)):
        rows = (at >= NEW_YEAR + first) & (at < NEW_YEAR + stop)
        assert (summary.n, summary.brier) == (rows.sum(), pytest.approx(np.mean((p - y)[rows] ** 2)))
    assert sum(row.n for row in stream.deciles) == stream.window.n


def test_asking_for_the_latest_window_gives_the_live_figures():
    live, history = drifted()
    chosen = during(live, history, live.window.start, live.window.end)
    assert (chosen.window, chosen.baseline, chosen.deciles) == (live.window, live.baseline, live.deciles)


def test_a_past_drift_shows_in_its_period_and_unripe_steps_never_do():
    live, history = drifted()
    assert during(live, history, day(ONSET), day(ONSET + 30)).drifting_deciles["overconfident"] >= 3
    assert during(live, history, day(LAST_RIPE), None).window.n == 200


@pytest.mark.parametrize(
    ("start", "end"),
    [(None, datetime.min.replace(tzinfo=UTC)), (datetime.max.replace(tzinfo=UTC), None), (day(0), day(9))],
)
def test_a_period_outside_the_history_is_empty(start, end):
    stream = during(*calm(np.arange(NEW_YEAR, NEW_YEAR + 90)), start, end)
    assert (stream.window.n, stream.window.brier, stream.baseline.n) == (0, None, 0)
    assert [row.z for row in stream.deciles] == [None] * 10


def test_wilsons_interval_of_no_events_in_ten():
    low, high = wilson(np.array([0.0]), np.array([10.0]))
    assert (low[0], high[0]) == pytest.approx((0, 0.2775), abs=1e-4)


@pytest.mark.parametrize("daily_shock", [0.0, 0.1])
def test_the_diagrams_intervals_hold_the_true_rate(daily_shock):
    rng, p, held = np.random.default_rng(0), np.array([0.35, 0.55, 0.65]), []
    for _ in range(200):
        n = np.full((60, 3), 200)
        positives = rng.binomial(n, p + rng.uniform(-1, 1, (60, 1)) * daily_shock)
        groups = reliability(from_counts(p, n, positives), Period(0, 60)).groups
        held += [group.low <= group.forecast <= group.high for group in groups]
    assert 0.88 < np.mean(held) < 0.99


def test_rare_events_get_a_curve_and_axes_of_their_own_size():
    _, history = calm(np.arange(30), per_step=5000, low=0.0005, high=0.005)
    diagram = reliability(history, Period(0, 30))
    assert len(diagram.groups) >= 5
    assert diagram.axis.high <= 0.01
