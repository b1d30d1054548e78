import numpy as np
import pytest

from bench.cause import audited, causes_found
from monitor.cause.explain import explain
from monitor.drift.ripeness import Ripeness
from monitor.instants import to_datetime
from monitor.report.document import Incident
from monitor.settings import DAY_MS
from monitor.sums.history import EXECUTION_UNKNOWN, History, Variant
from simulation.causes import STORIES
from simulation.histories import add_forecasts, add_pairs

BLAMED = [name for name, story in STORIES.items() if story.cause != "unexplained"]


@pytest.mark.parametrize("cause", ["prompt_edit", "model_change", "selection"])
def test_nine_streams_in_ten_get_the_right_cause(cause):
    names = [name for name in BLAMED if STORIES[name].cause == cause]
    found = [one for name in names for one in causes_found(name, 100, range(12 // len(names)))]
    assert found.count(cause) >= 11


def test_a_harmless_weekly_edit_is_seldom_blamed():
    names = [name for name, story in STORIES.items() if story.harmless == "weekly edits" and name not in BLAMED]
    found = [one for name in names for one in causes_found(name, 100, range(6))]
    assert found.count("unexplained") >= 10


def test_an_audit_warns_of_selection_that_only_the_outcomes_reveal():
    stream = audited("the same, marked on the outcome", 100, 0)
    assert "executed_only" in [warning["code"] for warning in stream["warnings"]]
    assert "only executed forecasts get outcomes" in stream["verdict"]


def excursion(history, start, stop, rate, n=200, **variant):
    """`n` forecasts of 0.75 a day, of which exactly `rate` come true."""
    return add_pairs(history, np.arange(start, stop), 0.75, rate * n, n, variant=Variant(**variant), slots=False)


def explained(history, onset=100, earlier=()):
    at = {"onset": to_datetime(onset * DAY_MS), "paged_at": to_datetime((onset + 8) * DAY_MS)}
    incident = Incident(number=len(earlier) + 1, kind="too_high", size_points=15, **at)
    explain(history, incident, Ripeness(history.newest_forecast_ms // DAY_MS), earlier)
    return incident


@pytest.fixture
def history():
    return excursion(History(DAY_MS), 0, 100, 0.75, model="m1", prompt="good")


def test_a_prompt_edit_is_to_be_rolled_back_even_where_the_onset_is_misjudged(history):
    incident = explained(excursion(history, 100, 120, 0.6, model="m1", prompt="bad"), onset=96)
    assert incident.cause == "prompt_edit"
    assert "Roll the prompt back to 'good' rather than recalibrate" in incident.advice
    assert [(change.before, change.after) for change in incident.changes] == [("good", "bad")]


def test_the_first_bad_edit_is_blamed_and_not_its_heirs(history):
    excursion(history, 100, 103, 0.6, model="m1", prompt="bad")
    assert "back to 'good'" in explained(excursion(history, 103, 120, 0.6, model="m1", prompt="later")).advice


def test_an_edit_that_was_rolled_back_already(history):
    excursion(history, 100, 110, 0.6, model="m1", prompt="bad")
    incident = explained(excursion(history, 110, 115, 0.75, model="m1", prompt="good"))
    assert incident.cause == "prompt_edit" and "rolled back on 1970-04-21" in incident.advice


def test_a_model_and_a_prompt_changed_together_are_both_named(history):
    incident = explained(excursion(history, 100, 120, 0.6, model="m2", prompt="bad"))
    assert incident.cause == "model_change"
    assert all(words in incident.advice for words in ("'m2'", "'bad'", "cannot tell"))


def test_an_edit_made_after_the_drift_began_is_named_but_not_blamed(history):
    excursion(history, 100, 105, 0.6, model="m1", prompt="good")
    incident = explained(excursion(history, 105, 120, 0.6, model="m1", prompt="fix"))
    assert (incident.cause, len(incident.changes)) == ("unexplained", 1)
    assert "calmon retest" in incident.advice


def test_a_canary_that_drifts_with_the_old_model_is_not_blamed(history):
    excursion(history, 100, 120, 0.6, model="m1", prompt="good")
    assert explained(excursion(history, 100, 120, 0.6, n=40, model="m2", prompt="good")).cause == "unexplained"


def test_coverage_that_falls_at_the_onset_is_selection_with_no_executed_flag(history):
    variant = Variant("m1", "good")
    add_forecasts(history, np.arange(100, 120), 0.75, 100, variant=variant, execution=EXECUTION_UNKNOWN)
    incident = explained(excursion(history, 100, 120, 0.6, n=100, model="m1", prompt="good"))
    assert incident.cause == "selection" and "100% did before, 50% since" in incident.advice


@pytest.mark.parametrize(("pairs", "unheard"), [(20_000, 400), (5, 1)])
def test_coverage_that_moves_little_or_within_chance_is_not_selection(pairs, unheard):
    history = excursion(History(DAY_MS), 0, 100, 0.75, n=pairs)
    add_forecasts(history, np.arange(0, 100, 3), 0.75, unheard)
    add_forecasts(history, np.arange(100, 120), 0.75, 2 * unheard)
    assert explained(excursion(history, 100, 120, 0.4, n=pairs)).cause == "unexplained"


def test_a_changed_mix_is_not_blamed_for_a_drift_in_every_segment():
    history = History(DAY_MS)
    for segment, before, after in (("us", 180, 20), ("eu", 20, 180)):
        excursion(history, 0, 100, 0.75, n=before, segment=segment)
        excursion(history, 100, 120, 0.6, n=after, segment=segment)
    incident = explained(history)
    assert incident.cause == "unexplained" and "segment" not in incident.advice


def test_a_second_drift_months_later_does_not_change_the_cause(history):
    excursion(history, 100, 200, 0.6, model="m1", prompt="bad")
    assert explained(excursion(history, 200, 400, 0.95, model="m1", prompt="bad")).cause == "prompt_edit"


def test_a_shift_in_one_segment_is_said_to_be():
    history = excursion(History(DAY_MS), 0, 120, 0.75, segment="us")
    excursion(history, 0, 100, 0.75, segment="eu\x1b")
    incident = explained(excursion(history, 100, 120, 0.55, segment="eu\x1b"))
    assert incident.cause == "unexplained" and r"segment 'eu\x1b'" in incident.advice


@pytest.mark.parametrize(("n", "other_rate"), [(2, 0.75), (5000, 0.6)])
def test_a_segment_is_not_named_by_chance_or_for_moving_a_little_more(n, other_rate):
    history = History(DAY_MS)
    for segment, rate in (("us", other_rate), ("eu", 0.55)):
        excursion(history, 0, 100, 0.75, n=n, segment=segment)
        excursion(history, 100, 120, rate, n=n, segment=segment)
    assert "segment" not in explained(history).advice


def test_an_earlier_incident_is_kept_out_of_the_baseline():
    history = excursion(History(DAY_MS), 0, 80, 0.4, prompt="a")
    excursion(history, 80, 100, 0.75, prompt="a")
    excursion(history, 100, 120, 0.6, prompt="b")
    first = explained(history, onset=1)
    first.cleared_at, first.ended_by = to_datetime(85 * DAY_MS), "recovery"
    assert explained(history, earlier=[first]).cause == "prompt_edit"


def test_a_cause_outlives_the_versions_that_it_names(history):
    incident = explained(excursion(history, 100, 120, 0.6, model="m1", prompt="bad"))
    folded = excursion(excursion(History(DAY_MS), 0, 100, 0.75, prompt="(other)"), 100, 120, 0.6, prompt="(other)")
    explain(folded, incident, Ripeness(119))
    assert incident.cause == "prompt_edit"


@pytest.mark.parametrize("onset", [-500, 0, 99, 500])
def test_an_onset_with_no_pairs_on_one_side_is_unexplained(history, onset):
    assert explained(history, onset).cause == "unexplained"
