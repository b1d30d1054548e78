import numpy as np
import pytest

from bench.recalibration.product import Pool, serve
from monitor.calibration.audit_log import promotions
from monitor.calibration.orders import order
from monitor.calibration.refit import Refit
from monitor.calibration.trainer import Trainer, TrainerState
from monitor.drift.ripeness import Ripeness
from monitor.settings import DAY_MS
from monitor.storage import wire
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History
from simulation import recalibration as worlds
from simulation.histories import add_counts, add_forecasts, from_counts

P = np.linspace(0.55, 0.95, 9)
OVERCONFIDENT = sigmoid(0.4 * logit(P))


def counts(truth, days=60, volume=300, seed=0):
    rng = np.random.default_rng(seed)
    n = rng.poisson(volume / len(P), (days, len(P)))
    return n, rng.binomial(n, truth)


def history(truth, days=60, volume=300, seed=0):
    return from_counts(P, *counts(truth, days, volume, seed))


def at(step, **streams):
    return {name: (found, Ripeness(step, step)) for name, found in streams.items()}


def play(pool, steps, **streams):
    return [record for step in steps for record in pool.update(at(step, **streams), step * DAY_MS)]


def report(pool, step, name="stream", **streams):
    found, notices = pool.trainer.report(name, at(step, **streams), pool.registry)
    return found, {notice.code: notice.message for notice in notices}


def give(pool, action, version=None):
    pool.registry.apply(*order(pool.log(), action, version, "operator", 1).record("pool"))


def error(table, truth):
    return np.sqrt(np.mean((table(P) - truth) ** 2))


def test_a_replay_can_be_put_off_and_a_new_step_is_not():
    members = at(59, stream=history(OVERCONFIDENT, days=61))
    prompt, patient = Pool(), Pool()

    assert patient.trainer.update(members, patient.registry, 0, may_replay=False) == []
    assert "Waiting its turn" in patient.trainer.report("stream", members, patient.registry)[0].status
    for pool in (prompt, patient):
        assert len(pool.trainer.update(members, pool.registry, 0)) == 1
        assert (pool.trainer.awaits_replay, pool.trainer.replayed_steps) == (False, 60)

    members = at(60, stream=members["stream"][0])
    prompt.trainer.update(members, prompt.registry, 0)
    patient.trainer.update(members, patient.registry, 0, may_replay=False)
    assert wire.pack(patient.trainer.saved()) == wire.pack(prompt.trainer.saved())


@pytest.mark.parametrize("method", ["adaptive", "isotonic", "platt"])
def test_overconfidence_is_repaired_and_each_promotion_shows_its_evidence(method):
    pool, stream = Pool(method=method, thresholds=[0.65, 0.8]), history(OVERCONFIDENT)
    play(pool, range(60), stream=stream)
    assert error(pool.table(), OVERCONFIDENT) < (0.02 if method == "adaptive" else 0.07)
    found, notices = report(pool, 59, stream=stream)
    assert found.compensating and not notices and found.method == method
    first = found.history[0]
    assert first.promoted_by == "gate" and first.held_out_brier < first.held_out_raw_brier
    assert first.data_start < first.data_end <= first.at  # `at` is the start of the step that it was scored on
    assert set(first.flips) == {"0.65", "0.8"} and 0 < first.flips["0.8"] < first.held_out_pairs


@pytest.mark.parametrize("method", ["adaptive", "isotonic", "platt"])
def test_nothing_is_promoted_on_the_pairs_it_was_fitted_on(method):
    n, positives = counts(P, 30, 3000)
    positives[0] = counts(OVERCONFIDENT, 30, 3000)[1][0].clip(max=n[0])
    assert not play(Pool(method=method), range(8), stream=from_counts(P, n, positives))


def test_no_promotion_scored_worse_than_raw_and_a_recovery_ends_raw():
    days = np.arange(150)[:, None]
    for seed in range(5):
        pool = Pool()
        play(pool, range(150), stream=history(np.where(days < 60, OVERCONFIDENT, P), 150, 100, seed))
        assert all(entry.held_out_brier <= entry.held_out_raw_brier for entry in promotions(pool.log()))
        assert pool.log().version and error(pool.table(), P) < 0.015


def test_calibrated_streams_are_left_alone():
    promoted = [bool(play(Pool(), [149], stream=history(P, 150, 100, seed))) for seed in range(20)]
    assert np.mean(promoted) <= 0.1


def test_passing_shocks_are_not_chased():
    draws = [worlds.calibrated_world("5-day shocks to the slope", 5000, seed, days=300) for seed in range(4)]
    assert np.mean([world.added_brier(serve(world)) for world in draws]) < 0.0002


def test_certain_forecasts_that_fail_are_pulled_in():
    world = worlds.miscalibrated_world("sure and wrong", 100, 0, days=80)
    assert serve(world)[-1] == pytest.approx(world.truth[-1], abs=0.03)


def test_a_rare_rate_is_repaired_in_proportion():
    rng, p, pool = np.random.default_rng(0), np.array([1e-5, 1e-4, 1e-3]), Pool()
    n = np.full((60, 3), 50_000)
    play(pool, range(60), stream=from_counts(p, n, rng.binomial(n, 2 * p)))
    assert pool.table()(p) == pytest.approx(2 * p, rel=0.25)


def test_the_adaptive_method_moves_in_small_steps():
    pool, stream, served = Pool(), history(np.full(9, 0.4), 30, 5000), [P]
    for step in range(30):
        play(pool, [step], stream=stream)
        served.append(pool.table()(P))
    assert np.sqrt((np.diff(served, axis=0) ** 2).mean(axis=1)).max() < 1.05 * Refit.largest_move
    assert served[-1] == pytest.approx(0.4, abs=0.02)


def test_a_classic_table_is_blended_for_its_first_week():
    pool, stream = Pool(method="isotonic"), history(OVERCONFIDENT)
    refit = pool.trainer.refit.state
    play(pool, range(7), stream=stream)
    fitted = refit.learner.candidate.table()(P)
    assert len(play(pool, range(7, 14), stream=stream)) == 1
    assert pool.table()(P) == pytest.approx(0.7 * fitted + 0.3 * P)
    newer = refit.learner.candidate.table()(P)
    play(pool, [14], stream=stream)
    assert any(np.allclose(pool.table()(P), week_two) for week_two in (fitted, 0.7 * newer + 0.3 * fitted))


@pytest.mark.parametrize(("volume", "is_isotonic"), [(40, False), (250, True)])
def test_isotonic_is_platt_under_200_pairs(volume, is_isotonic):
    pool = Pool(method="isotonic")
    play(pool, [0], stream=history(OVERCONFIDENT, 1, volume))
    assert bool(pool.trainer.saved().refit.learner.candidate.points) == is_isotonic


def test_method_none_publishes_nothing():
    assert not play(Pool(method="none"), range(60), stream=history(OVERCONFIDENT))


def test_a_backlog_gives_one_version_and_the_same_table():
    stream, daily, at_once = history(OVERCONFIDENT, 200), Pool(), Pool()
    play(daily, range(200), stream=stream)
    assert len(play(at_once, [199], stream=stream)) == 1
    assert at_once.table()(P).tolist() == daily.table()(P).tolist()


def test_a_backfill_is_learned_and_one_late_pair_is_not_replayed():
    pool, stream = Pool(), add_counts(History(DAY_MS), P, *counts(P, 1, 20), first_step=100)
    play(pool, [100], stream=stream)
    add_counts(stream, P, *counts(OVERCONFIDENT, 100))
    assert len(pool.update(at(100, stream=stream))) == 1
    assert error(pool.table(), OVERCONFIDENT) < 0.02
    revision = pool.trainer.revision
    add_counts(stream, P[:1], [[1]], [[1]], first_step=3)
    assert not pool.update(at(100, stream=stream)) and pool.trainer.revision == revision


@pytest.mark.parametrize("method", ["adaptive", "isotonic"])
def test_a_restart_changes_nothing(method):
    stream, steady, restarted = history(OVERCONFIDENT), Pool(method=method), Pool(method=method)
    records = []
    for step in range(60):
        records += play(restarted, [step], stream=stream)
        saved = wire.unpack(wire.pack(restarted.trainer.saved()), TrainerState)
        restarted.trainer = Trainer("pool", restarted.settings, saved)
    assert records == play(steady, range(60), stream=stream) != []


def test_the_trainer_does_not_need_to_see_its_own_records():
    stream, pool, deaf = history(OVERCONFIDENT), Pool(), Pool()
    unheard = [r for step in range(60) for r in deaf.trainer.update(at(step, stream=stream), deaf.registry, 0)]
    assert unheard == [record for step in range(60) for record in pool.update(at(step, stream=stream))]


@pytest.mark.parametrize("action", ["rollback", "pin"])
def test_refits_wait_for_unpin(action):
    pool, stream = Pool(), history(OVERCONFIDENT)
    play(pool, range(20), stream=stream)
    give(pool, action, 0)
    assert not play(pool, range(20, 40), stream=stream)
    assert "unpin" in report(pool, 39, stream=stream)[0].status
    give(pool, "unpin")
    play(pool, [40], stream=stream)
    assert 0 < error(pool.table(), P) < 1.1 * Refit.largest_move
    play(pool, range(41, 60), stream=stream)
    assert error(pool.table(), OVERCONFIDENT) < 0.02


def test_manual_approval():
    pool, stream = Pool(approval="manual"), history(OVERCONFIDENT)
    assert 1 <= len(play(pool, range(40), stream=stream)) <= 6
    assert pool.log().version == 0 and all(entry.promoted_by is None for entry in promotions(pool.log()))
    assert f"promote pool {pool.log().newest}" in report(pool, 39, stream=stream)[0].status
    give(pool, "promote")
    approved = pool.log().version
    play(pool, range(40, 60), stream=stream)
    assert pool.log().version == approved and error(pool.table(), OVERCONFIDENT) < 0.025


@pytest.mark.parametrize("method", ["adaptive", "platt"])
@pytest.mark.parametrize("both_until", [0, 30])
def test_only_positives_teach_nothing(method, both_until):
    n, positives = counts(P)
    reported = np.where(np.arange(60)[:, None] < both_until, n, positives)
    pool, stream = Pool(method=method), from_counts(P, reported, positives)
    add_forecasts(stream, np.arange(60).repeat(9), np.tile(P, 60), (n - reported).ravel())
    assert not play(pool, range(60), stream=stream)
    assert "join.missing_outcome = 0" in report(pool, 59, stream=stream)[1]["one_class"]


@pytest.mark.parametrize("at_random", [True, False])
def test_missing_outcomes_teach_nothing_where_they_would_explain_the_fault(at_random):
    rng, (n, positives) = np.random.default_rng(1), counts(OVERCONFIDENT if at_random else P)
    ones, zeros = (
        rng.binomial(positives, 0.7 if at_random else 1),
        rng.binomial(n - positives, 0.7 if at_random else 0.2),
    )
    pool, stream = Pool(), from_counts(P, ones + zeros, ones)
    add_forecasts(stream, np.arange(60).repeat(9), np.tile(P, 60), (n - ones - zeros).ravel())
    play(pool, range(60), stream=stream)
    assert error(pool.table(), OVERCONFIDENT if at_random else P) < 0.02
    assert ("one_class" in report(pool, 59, stream=stream)[1]) != at_random


def test_low_coverage_teaches_nothing():
    pool, stream = Pool(), history(OVERCONFIDENT)
    add_forecasts(stream, np.arange(60), 0.7, 900.0)
    assert not play(pool, range(60), stream=stream)
    assert "under 50% of forecasts" in report(pool, 59, stream=stream)[0].status


def test_collapsed_resolution_is_called_an_upstream_fault():
    pool, stream = Pool(), history(np.full(9, 0.7))
    play(pool, range(60), stream=stream)
    found, notices = report(pool, 59, stream=stream)
    assert "upstream" in found.status and "cannot help" in notices["resolution_lost"]


def test_a_pool_shares_what_it_learns():
    pool, streams = Pool(), {f"s{seed}": history(OVERCONFIDENT, 60, 20, seed) for seed in range(10)}
    play(pool, range(60), **streams)
    assert all(error(pool.table(name), OVERCONFIDENT) < 0.025 for name in streams)
    assert not any(report(pool, 59, name, **streams)[1] for name in streams)


@pytest.mark.parametrize("seed", range(5))
def test_a_calibrated_stream_in_an_overconfident_pool_is_flagged_and_served_raw(seed):
    streams = {f"s{k}": history(OVERCONFIDENT, seed=10 * seed + k) for k in range(1, 8)}
    pool, streams = Pool(), streams | {"odd": history(P, seed=10 * seed)}
    play(pool, range(10), **streams)
    for step in range(10, 60):
        play(pool, [step], **streams)
        assert pool.registry.served("pool", "odd")[0] == 0
    assert error(pool.table("s1"), OVERCONFIDENT) < 0.015
    assert [name for name in streams if "differs_from_pool" in report(pool, 59, name, **streams)[1]] == ["odd"]


def test_one_overconfident_stream_is_flagged_and_does_not_spoil_its_pool():
    streams = {f"s{k}": history(P, 120, seed=k) for k in range(1, 10)} | {"odd": history(OVERCONFIDENT, 120)}
    pool = Pool()
    play(pool, range(120), **streams)
    assert all(error(pool.table(name), P) < 0.01 for name in streams if name != "odd")
    assert [name for name in streams if "differs_from_pool" in report(pool, 119, name, **streams)[1]] == ["odd"]


def test_a_stream_that_stopped_does_not_hold_back_its_pool():
    pool, ended, live = Pool(), history(OVERCONFIDENT, 2, 10), history(OVERCONFIDENT)
    for step in range(2, 10):
        pool.update(at(1, ended=ended) | at(step, live=live))
    assert pool.log().version


@pytest.mark.parametrize("pinned", [False, True])
def test_a_new_pool_starts_from_its_streams_last_calibrator(pinned):
    pool = Pool()
    play(pool, range(30), stream=history(OVERCONFIDENT))
    if pinned:
        give(pool, "pin")
    heir = Trainer("heir", pool.settings)
    (record,) = heir.inherit("pool", pool.registry, 0, "stream")
    assert not heir.inherit("pool", pool.registry, 0, "stream")
    pool.registry.apply(*record)
    version, table = pool.registry.served("heir")
    assert (version, table(0.9), pool.registry.log("heir").pinned) == (1, pool.table()(0.9), pinned)


@pytest.mark.parametrize(("slopes", "least", "most"), [(np.linspace(1, 0.3, 180), 0.9, 1), (np.full(180, 0.5), 0, 0.1)])
def test_creep_is_a_pull_that_grows_for_three_months(slopes, least, most):
    warned = []
    for seed in range(10):
        pool, stream = Pool(), history(sigmoid(slopes[:, None] * logit(P)), 180, 1000, seed)
        play(pool, [179], stream=stream)
        warned.append("calibrator_creep" in report(pool, 179, stream=stream)[1])
    assert least <= np.mean(warned) <= most
