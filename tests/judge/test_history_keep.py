"""`history.keep`: old steps are rolled up, in memory and in what is published, and totals stay whole."""

import gc
import random
import tracemalloc

import numpy as np
import pytest

from monitor.instants import to_datetime
from monitor.join.batches import Order, SumBatch
from monitor.judge.ledger import Ledger
from monitor.judge.salvage import StepTotals, from_published, settle_waiting, shortfall
from monitor.settings import DAY_MS, MINUTE_MS
from monitor.stats.scores import summarise
from monitor.sums.bins import logit, sigmoid
from monitor.sums.rollup import MOST_PERIODS, RollUp
from monitor.web.page import report_for_period
from simulation.histories import from_counts
from tests.driver import NOW_MS
from tests.judge.worker import JudgeOnAClock
from tests.records.examples import outcome, prediction

KEPT = 200  # steps
MOST_STEPS = MOST_PERIODS + KEPT + KEPT // 16 + 60  # with those of one round


def play(worker, steps, rate=lambda p: p, per_step=20, resolved=20, name="default", **fields):
    """Pairs for these steps since the start, with a round after every 50."""
    step_ms = worker.settings.time.step
    for first in steps[::50]:
        chance, forecasts, outcomes = random.Random(first), [], []
        for step in range(first, steps.stop, steps.step)[:50]:
            for i in range(per_step):
                p, at = chance.choice([0.2, 0.5, 0.8]), NOW_MS + step * step_ms
                forecasts.append(prediction(id_ := f"{name}{step}-{i}", p, asof_ts=at, stream=name, **fields))
                outcomes += [outcome(id_, chance.random() < rate(p), outcome_resolved_ts=at)] * (i < resolved)
        worker.now_ms = max(worker.now_ms, NOW_MS + (step + 1) * step_ms)
        report = worker.join(forecasts, outcomes).wait(5)
    return report.streams[name]


def minutes(keep=f"{KEPT}m", **settings):
    return JudgeOnAClock(time__step="1m", history__keep=keep, calibration__method="none", **settings)


def sizes(worker):
    return len(worker.judge.streams["default"].history.steps), worker.published_steps()


def test_memory_and_the_published_history_stop_growing_and_the_scores_stay_whole():
    bounded, whole = minutes(), minutes("1y")
    play(bounded, range(1000))
    early = bounded.judge.resident_bytes, sum(map(len, bounded.judge.snapshot()))

    ours, theirs = play(bounded, range(1000, 2500)), play(whole, range(2500))

    assert max(sizes(bounded)) <= MOST_STEPS and sizes(whole) == (2500, 2500)
    late = bounded.judge.resident_bytes, sum(map(len, bounded.judge.snapshot()))
    assert late[0] < 1.2 * early[0] and late[1] < 1.2 * early[1]
    for name in ("n", "positives", "brier", "log_loss", "ece", "slope", "intercept"):
        assert getattr(ours.overall, name) == pytest.approx(getattr(theirs.overall, name)), name
    assert (ours.window, ours.baseline) == (theirs.window, theirs.baseline)
    assert bounded.history().by_step()[1]["n"].sum() == ours.overall.n == 50_000
    assert not bounded.incidents


def test_the_errors_of_the_whole_still_allow_for_shocks():
    p, n, errors = np.array([0.2, 0.5, 0.8]), np.full((1500, 3), 7), []
    for seed in range(40):
        chance = np.random.default_rng(seed)
        shocks = np.convolve(chance.normal(0, 0.3, len(n) + 4), np.ones(5) / np.sqrt(5), "valid")
        history = from_counts(p, n, chance.binomial(n, sigmoid(logit(p) + shocks[:, None])))
        before = summarise(history)
        history.roll_up(RollUp().extended(np.arange(len(n) - KEPT), len(n) - KEPT))
        errors.append([(each.slope_se, each.intercept_se) for each in (before, summarise(history))])
    by_step, rolled_up = np.mean(errors, axis=0)
    assert by_step[1] > 1.4 * by_step[0] and rolled_up == pytest.approx(by_step, rel=0.15)


def test_a_stream_that_gets_no_outcomes_is_bounded_too():
    worker = minutes(join__max_wait="10m")
    play(worker, range(1500), per_step=1, resolved=0)
    assert max(sizes(worker)) <= MOST_STEPS + 10


@pytest.mark.parametrize("restore_from", ["changes", "snapshot"])
def test_a_drift_still_pages_and_keeps_its_baseline_until_it_has_recovered(restore_from):
    worker = minutes()
    play(worker, range(600))
    assert play(worker, range(600, 1100), rate=lambda p: p - 0.15).state == "drifting"
    if restore_from == "snapshot":
        worker.log = list(worker.judge.snapshot())
    worker.restart()

    stream = play(worker, range(1100, 1500))

    ((onset, ended_by),) = [(incident.onset, incident.ended_by) for incident in stream.incidents]
    assert abs((onset - to_datetime(NOW_MS + 600 * MINUTE_MS)).total_seconds()) < 600 and ended_by == "recovery"
    assert len(worker.incidents) == 2 and max(sizes(worker)) <= MOST_STEPS
    assert worker.history().by_step()[1]["n"].sum() == stream.overall.n == 30_000


def test_late_outcomes_count_and_a_period_takes_in_what_it_cuts():
    worker = minutes(join__horizon="1m")
    play(worker, range(800), resolved=19)
    worker.join(outcomes=[outcome(f"default{step}-19", outcome_resolved_ts=worker.now_ms) for step in range(0, 400, 8)])
    worker.rounds.take(SumBatch(order=Order("rename", "default", "new")), worker.now_ms)
    report = worker.wait(5)
    stream = report.streams["new"]
    assert (stream.overall.n, stream.join.pending) == (800 * 19 + 50, 750)
    assert worker.published_steps() <= MOST_STEPS

    start, end = (to_datetime(NOW_MS + minute * MINUTE_MS) for minute in (451, 454))
    window = report_for_period(report, worker.reports.histories, start, end).streams["new"].window

    assert window.start <= start and window.end >= end
    assert window.n == 19 * (window.end - window.start).total_seconds() / 60 <= 19 * 16


def test_a_backfill_of_rolled_up_time_joins_its_periods_whenever_the_judge_restarts():
    worker = minutes()
    play(worker, range(0, 2000, 2))
    play(worker, range(1, 1000, 2), per_step=2)
    worker.log = list(worker.judge.snapshot())
    play(worker, range(2000, 2002))
    worker.restart()

    stream = play(worker, range(2002, 2100))

    assert worker.history().by_step()[1]["n"].sum() == stream.overall.n == 23_000
    assert sizes(worker)[0] == len(worker.history().steps) and max(sizes(worker)) <= MOST_STEPS


@pytest.mark.parametrize(
    ("quiet", "drifted"), [(range(0, 1500, 50), range(1500, 2500, 50)), (range(120), range(700, 760))]
)
def test_a_sparse_or_seasonal_stream_keeps_its_baseline(quiet, drifted):
    worker = minutes()
    play(worker, quiet, per_step=100, resolved=100)
    assert play(worker, drifted, lambda p: p - 0.18, per_step=100, resolved=100).state == "drifting"


def test_an_incident_whose_baseline_a_rename_merges_away_does_not_pass_for_recovered():
    worker = minutes()
    play(worker, range(200))
    (before,) = play(worker, range(200, 700), rate=lambda p: p - 0.18).incidents
    play(worker, range(700), rate=lambda p: p - 0.18, name="new")
    worker.rounds.take(SumBatch(order=Order("rename", "default", "new")), worker.now_ms)

    (after,) = play(worker, range(700, 750), rate=lambda p: p - 0.18, name="new").incidents

    assert (after.kind, after.ended_by) == (before.kind, None)


def test_only_an_operators_new_baseline_counts_as_accepted():
    worker = minutes()
    play(worker, range(100), rate=lambda p: p - 0.18)
    assert not play(worker, range(100, 200)).incidents  # it has been mended
    tracker = worker.judge.streams["default"].tracker
    assert tracker.saved().excursions and not tracker.accepts
    worker.rounds.take(SumBatch(order=Order("accept", "default")), worker.now_ms)
    assert tracker.accepts == 1


def test_changes_in_rolled_up_steps_leave_the_log_and_later_ones_keep_their_dates():
    worker = minutes()
    for version, start, stop in (("a", 0, 95), ("b", 95, 102), ("a", 102, 903), ("b", 903, 1000)):
        stream = play(worker, range(start, stop), model_version=version)
    changes = [(change.at, change.after) for change in stream.breakdown.changes]
    assert changes == [(to_datetime((NOW_MS // MINUTE_MS + 903) * MINUTE_MS), "b")]


def test_a_rebuild_weighs_rolled_up_steps_as_a_whole():
    worker, whole = JudgeOnAClock(history__keep=f"{KEPT}d", join__max_wait="2y"), JudgeOnAClock(join__max_wait="2y")
    for each in (worker, whole):
        play(each, range(600), resolved=19)
    had, inputs = (StepTotals.of(each.judge.ledger, DAY_MS) for each in (worker, whole))
    assert len(had.sums) < len(inputs.sums) == 600

    assert shortfall(had, inputs, str) == (0, 0, 0)
    assert shortfall(had, StepTotals(DAY_MS), str) == (600 * 19, 600, 600)
    salvaged = Ledger(worker.settings)
    for sum_batch in from_published(worker.settings, worker.reports.report(), worker.reports.histories):
        salvaged.enter(salvaged.admit(sum_batch), worker.now_ms)
    for ledger in (worker.judge.ledger, salvaged):
        assert not any(fix.blocks for fix in settle_waiting(worker.settings, ledger, [worker.shard.waiting()]))


def test_the_state_gauge_is_what_the_history_takes():
    worker = minutes("1y")
    play(worker, range(50))
    gc.collect()
    tracemalloc.start()
    try:
        play(worker, range(50, 1000))
        gauge = worker.judge.resident_bytes
        gc.collect()
        with_judge = tracemalloc.get_traced_memory()[0]
        worker.judge = worker.rounds = None
        gc.collect()
        freed = with_judge - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert gauge == pytest.approx(freed, rel=0.15)
