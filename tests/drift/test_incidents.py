from datetime import timedelta

import numpy as np
import pytest

from monitor.drift.incidents import IncidentTracker, TrackerState
from monitor.instants import to_datetime
from monitor.settings import DAY_MS, load_settings
from monitor.stats.deciles import decile_table
from monitor.storage import wire
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History
from simulation.histories import add_counts, add_forecasts, add_outcomes, add_pairs, from_counts, from_events, replay

SETTINGS = load_settings()
BY_DECILES = load_settings({"drift.rule": "deciles"})
P = np.arange(5, 100, 10) / 100
X = logit(P)


def day(number):
    return to_datetime(number * DAY_MS)


def counts(*periods, per_day=500, seed=0):
    """Counts for periods of (days, true logits)."""
    rates = np.concatenate([np.tile(sigmoid(logits), (days, 1)) for days, logits in periods])
    rng = np.random.default_rng(seed)
    n = rng.poisson(per_day / len(P), rates.shape)
    return n, rng.binomial(n, rates)


class Run:
    """A tracker that is given one step at a time."""

    def __init__(self, settings=SETTINGS, p=P):
        self.settings, self.p, self.history, self.tracker = settings, p, History(DAY_MS), IncidentTracker(settings)
        self.days, self.events = 0, []

    def play(self, n, positives):
        for row in zip(n, positives, strict=True):
            add_counts(self.history, self.p, row[0][None], row[1][None], first_step=self.days)
            self.days += 1
            for incident in self.tracker.update(self.history, self.days * DAY_MS, self.days - 1):
                self.events.append((incident.number, incident.ended_by or "opened"))
        return self

    def restart(self):
        self.tracker = IncidentTracker(self.settings, wire.unpack(wire.pack(self.tracker.saved()), TrackerState))
        assert self.tracker.update(self.history, self.days * DAY_MS, None) == []
        return self

    @property
    def assessment(self):
        return self.tracker.assess(self.history, self.days * DAY_MS)


def at_once(n, positives, settings=SETTINGS, p=P):
    tracker, history = IncidentTracker(settings), from_counts(p, n, positives)
    tracker.update(history, len(n) * DAY_MS, 0)
    return tracker, history


def test_a_lasting_drift_is_one_incident_across_a_restart():
    rng, n = np.random.default_rng(1), np.full((485, 1), 100)
    positives = rng.binomial(n, np.where(np.arange(485) < 120, 0.8, 0.5)[:, None])
    run = Run(p=[0.8]).play(n[:300], positives[:300]).restart().play(n[300:], positives[300:])
    (incident,) = run.tracker.incidents
    assert run.events == [(1, "opened")]
    assert (incident.onset, incident.cleared_at, incident.paged, incident.kind) == (day(120), None, True, "too_high")
    assert incident.size_points == pytest.approx(30, abs=1.5)
    assert run.assessment.state == "drifting"


def test_a_third_of_a_point_is_reported_and_does_not_page():
    n = np.full((120, 1), 33_334)
    positives = np.random.default_rng(2).binomial(n, np.where(np.arange(120) < 90, 0.7, 0.703)[:, None])
    tracker, history = at_once(n, positives, p=[0.7])
    assessment = tracker.assess(history, 120 * DAY_MS)
    assert (tracker.incidents, assessment.state) == ([], "ok")
    decile = decile_table(history, tracker.ripeness.window, tracker.ripeness.window.baseline)[7]
    assert decile.observed - decile.predicted == pytest.approx(0.003, abs=0.001)


def test_one_row_against_a_hundred_is_too_little_data():
    history = from_events([100.5, *np.linspace(11, 40, 100)], 0.75, [0] + [1, 1, 1, 0] * 25)
    tracker = IncidentTracker(SETTINGS)
    assert tracker.update(history, 101 * DAY_MS, 0) == []
    assessment = tracker.assess(history, 101 * DAY_MS)
    assert (assessment.state, assessment.needs) == ("warming_up", "9 more pairs in its window of 30 days")


@pytest.mark.parametrize(
    ("kind", "logits"),
    [
        ("overconfident", 0.5 * X),
        ("underconfident", 1.7 * X),
        ("too_high", X - 0.5),
        ("too_low", X + 0.5),
        ("reshaped", X + 0.35 * (X**2 - 1.5)),
        ("resolution_lost", 0 * X),
    ],
)
def test_kind_size_and_onset(kind, logits):
    size = 100 * np.sqrt(np.mean((sigmoid(logits) - P) ** 2))
    right = 0
    for seed in range(20):
        for found in at_once(*counts((60, X), (20, logits), seed=seed))[0].incidents[:1]:
            is_on_time = abs(found.onset - day(60)) <= timedelta(1)
            right += found.kind == kind and found.size_points == pytest.approx(size, rel=0.25) and is_on_time
    assert right >= 18


@pytest.mark.parametrize("settings", [SETTINGS, BY_DECILES], ids=["sequential", "deciles"])
def test_a_recovery_clears_and_does_not_page(settings):
    run = Run(settings).play(*counts((95, X), (100, 0.4 * X), (100, X), seed=3))
    first = run.tracker.incidents[-1]
    assert run.events == [(1, "opened"), (1, "recovery")]
    assert day(195) < first.cleared_at < day(205)
    assert first.paged
    assert run.assessment.state == "ok"


@pytest.mark.parametrize("per_day", [30, 500, 50_000])
def test_one_drift_is_one_incident_and_a_relapse_another(per_day):
    periods = (120, X), (150, 0.3 * X), (90, X), (100, 0.3 * X)
    ends = [
        [incident.ended_by for incident in at_once(*counts(*periods, per_day=per_day, seed=seed))[0].incidents]
        for seed in range(15)
    ]
    assert ends.count(["recovery", None]) >= 13


def test_a_recovery_that_leaves_a_little_does_not_page_again():
    tracker, _ = at_once(*counts((60, X), (30, X - 1.5), (60, X - 0.25), per_day=50_000))
    assert [incident.ended_by for incident in tracker.incidents] == ["recovery"]


def test_a_drift_that_turns_round_stays_open():
    tracker, _ = at_once(*counts((60, X), (30, X - 0.6), (20, X + 0.6)))
    assert [incident.cleared_at for incident in tracker.incidents] == [None]


def test_becoming_calibrated_does_not_page_but_undoing_it_does():
    run = Run().play(*counts((60, 0.4 * X), (60, X)))
    assert run.events == []
    assert run.play(*counts((10, 0.4 * X))).events == [(1, "opened")]


def test_accept_makes_the_present_the_baseline():
    run = Run().play(*counts((60, X), (30, 0.5 * X)))
    (ended,) = run.tracker.accept(run.history, 90 * DAY_MS)
    assert (ended.ended_by, ended.cleared_at, run.assessment.state) == ("accept", day(90), "ok")
    assert run.tracker.accept(run.history, 90 * DAY_MS) == []
    run.restart().play(*counts((60, 0.5 * X), seed=1))
    assert (run.events, run.assessment.state) == ([(1, "opened")], "ok")
    assert run.play(*counts((10, 0.5 * X - 0.7))).events == [(1, "opened"), (2, "opened")]


def test_accepting_a_planned_change_keeps_it_from_paging():
    run = Run().play(*counts((60, X)))
    assert run.tracker.accept(run.history, 60 * DAY_MS) == []
    assert run.play(*counts((5, 0.5 * X))).assessment.state == "warming_up"
    assert (run.play(*counts((30, 0.5 * X), seed=1)).events, run.assessment.state) == ([], "ok")


@pytest.mark.parametrize("seed", range(3))
def test_steps_one_by_one_and_all_at_once_give_the_same_incidents(seed):
    n, positives = counts((70, X), (40, 0.4 * X), (50, X), (30, X - 0.6), per_day=150, seed=seed)
    stepwise, whole = Run().play(n, positives).tracker.incidents, at_once(n, positives)[0].incidents
    assert [incident.paged for incident in stepwise + whole] == [True, True, False, True]
    for one, other in zip(stepwise, whole, strict=True):
        assert (one.onset, one.paged_at, one.cleared_at) == (other.onset, other.paged_at, other.cleared_at)
        assert (one.kind, one.size_points) == (other.kind, pytest.approx(other.size_points))


def test_a_backfill_finds_an_old_incident_without_paging_or_renumbering():
    run = Run().play(*counts((40, X), (10, X - 0.6)))
    add_counts(run.history, P, *counts((60, X), (20, 0.4 * X), (40, X), seed=1), first_step=-120)
    (found,) = run.tracker.update(run.history, 50 * DAY_MS, -120)
    assert (found.number, found.paged, found.onset, found.ended_by) == (2, False, day(-60), "recovery")
    assert [(incident.number, incident.cleared_at is None) for incident in run.tracker.incidents] == [
        (2, False),
        (1, True),
    ]


def test_a_backfilled_baseline_shows_a_drift_that_is_still_there():
    run = Run().play(*counts((30, 0.5 * X)))
    add_counts(run.history, P, *counts((60, X)), first_step=-60)
    (found,) = run.tracker.update(run.history, 30 * DAY_MS, -60)
    assert (found.paged, found.onset, found.cleared_at) == (True, day(0), None)


def test_late_pairs_do_not_retract_or_double_what_was_published():
    run = Run().play(*counts((60, X), (10, 0.5 * X), per_day=100))
    (published,) = run.tracker.incidents
    paged_at = published.paged_at
    for logits in (0.5 * X, X):
        add_counts(run.history, P, *counts((10, logits), per_day=3000), first_step=60)
        run.tracker.update(run.history, 70 * DAY_MS, 60)
        assert [(incident.number, incident.paged_at) for incident in run.tracker.incidents] == [(1, paged_at)]


def test_a_long_history_is_judged_as_a_short_one_is():
    n, positives = counts((1500, X), (20, 0.5 * X), per_day=100)
    tracker, history = at_once(n[:1490], positives[:1490])
    for step in range(1490, 1520):
        add_counts(history, P, n[step : step + 1], positives[step : step + 1], first_step=step)
        tracker.update(history, (step + 1) * DAY_MS, step)
    assert tracker.incidents[-1].paged_at == at_once(n, positives)[0].incidents[-1].paged_at > day(1500)


def busy_rows(days, change_at, per_day=5000, seed=0):
    rng = np.random.default_rng(seed)
    at = np.sort(rng.uniform(0, days, int(days * per_day)))
    p = rng.uniform(0.5, 0.95, len(at))
    return at, p, rng.random(len(at)) < sigmoid(logit(p) * np.where(at < change_at, 1, 0.4))


@pytest.mark.parametrize("step_ms", [1000, DAY_MS])
def test_a_busy_stream_pages_within_its_first_week_and_an_audit_agrees(step_ms):
    at, p, y = busy_rows(7, change_at=5.3)
    found = []
    for tick in (1 / 48, 1):
        history, tracker = History(step_ms), IncidentTracker(SETTINGS)
        updates = replay(history, at, p, y, at + 0.001, tick=tick)
        found.append([(now / step_ms, new) for now, step in updates for new in tracker.update(history, now, step)])
    ((live_at, live),), ((_, audited),) = found
    assert 5.3 < live_at < 5.6
    assert (live.paged_at, live.onset) == (audited.paged_at, audited.onset)


def test_a_blip_within_a_day_clears():
    at, p, y = busy_rows(30, change_at=99)
    y[(at > 15.2) & (at < 15.25)] = 0
    history, tracker = History(DAY_MS), IncidentTracker(SETTINGS)
    for now, step in replay(history, at, p, y, at):
        tracker.update(history, now, step)
    assert [incident.ended_by for incident in tracker.incidents] == ["recovery"]


def test_a_new_stream_says_what_it_needs():
    run = Run()
    assert (run.assessment.state, run.assessment.needs) == ("warming_up", "its first outcomes")
    assert run.play(*counts((4, X), per_day=100)).assessment.needs == "10 more ripe steps"
    assert (run.play(*counts((10, X), per_day=100)).assessment.state, run.assessment.needs) == ("ok", None)
    assert Run(BY_DECILES).play(*counts((20, X))).assessment.needs == "41 more ripe steps"


def test_silence_is_stale_but_a_weekend_is_not():
    n, positives = counts((68, X))
    weekdays = (np.arange(68) % 7 < 5)[:, None]
    tracker, history = at_once(n * weekdays, positives * weekdays)
    assert [tracker.assess(history, now * DAY_MS).state for now in (68, 71, 80)] == ["ok", "ok", "stale"]


def test_outcomes_that_stop_are_named_and_a_new_season_is_not():
    run = Run().play(*counts((60, X)))
    add_forecasts(run.history, 200.5, 0.6, 100)
    assert run.tracker.assess(run.history, 201 * DAY_MS).notices == []
    add_forecasts(run.history, np.arange(201, 210) + 0.5, 0.6, 100)
    assessment = run.tracker.assess(run.history, 210 * DAY_MS)
    assert (assessment.state, [notice.code for notice in assessment.notices]) == ("stale", ["outcomes_stopped"])


@pytest.mark.parametrize("days", [5, 60])
def test_reporting_only_positives_names_the_setting(days):
    history, tracker, at = History(DAY_MS), IncidentTracker(SETTINGS), np.arange(days) + 0.5
    add_forecasts(history, at, 0.3, 100)
    add_outcomes(history, at, 0.3, 30, 30)
    assert tracker.update(history, days * DAY_MS, 0) == []
    (notice,) = tracker.assess(history, days * DAY_MS).notices
    assert notice.code == "low_coverage"
    assert "join.missing_outcome = 0" in notice.message


@pytest.mark.parametrize("rule", [SETTINGS, BY_DECILES], ids=["sequential", "deciles"])
@pytest.mark.parametrize(("p", "y"), [(0.0, 0), (1.0, 1), (1.0, 0), (0.5, 0), (1e-320, 1)])
def test_degenerate_streams_are_quiet(p, y, rule):
    history, tracker = add_pairs(History(DAY_MS), np.arange(0, 100, 0.01), p, y * 10, 10), IncidentTracker(rule)
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        assert tracker.update(history, 100 * DAY_MS, 0) == []
        assert tracker.assess(history, 100 * DAY_MS).state == "ok"


def test_negatives_that_come_after_they_were_given_up_on_do_not_page():
    at, p, y = busy_rows(120, change_at=999, per_day=300)
    history, tracker = History(DAY_MS), IncidentTracker(SETTINGS)
    updates = replay(history, at, p, y, at + np.where(y, 1, 50), slots=False)
    assert [incident for now, step in updates for incident in tracker.update(history, now, step)] == []
    assert tracker.ripeness.settled == 119


def test_a_drift_that_proves_to_be_the_calibrated_state_clears():
    ends = [at_once(*counts((200, 1.3 * X), (400, 0.97 * X), per_day=60, seed=seed))[0].incidents for seed in range(10)]
    assert all(incident.cleared_at for incidents in ends for incident in incidents)
