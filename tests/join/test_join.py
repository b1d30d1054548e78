import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.join.labels import OTHER
from monitor.settings import DAY_MS, HOUR_MS, MINUTE_MS
from tests.driver import NOW_MS, Driver
from tests.records.examples import outcome, prediction


def warnings_of(report, stream="default"):
    return {notice.code: notice.message for notice in report.streams[stream].warnings}


def test_either_side_may_come_first():
    driver = Driver().outcomes(outcome(1), outcome(2))
    assert driver.counts("orphans") == (2,)
    driver.predictions(prediction("1"), prediction(2), prediction(3)).outcomes(outcome("3"))
    assert driver.counts("joined", "pending", "orphans") == (3, 0, 0)


def test_a_forecast_dated_in_the_future_is_counted_and_moves_no_clock():
    dates = ["2025-06-01"] * 10 + ["2099-01-01"] + ["2025-06-02"] * 10
    driver = Driver().predictions(*(prediction(i, asof_ts=date) for i, date in enumerate(dates)))
    report = driver.outcomes(*map(outcome, range(21))).report()
    assert (report.counts.joined, report.counts.rejected) == (20, {"future_time": 1})
    assert f"{report.streams['default'].join.newest_forecast:%F}" == "2025-06-02"


@pytest.mark.parametrize("batches", [[[1, 1, 0]], [[1], [1], [0]], [[None], [1], [1, 0]]])
def test_the_first_real_outcome_stands(batches):
    driver = Driver().predictions(prediction("a"))
    for batch in batches:
        driver.outcomes(*(outcome("a", y) for y in batch))
    assert driver.counts("joined", "duplicate_outcomes", "conflicts") == (1, 1, 1)
    assert driver.report().streams["default"].overall.positives == 1


def test_two_ids_with_one_ticker_and_time_are_two_pairs():
    driver = Driver().predictions(*(prediction(i, ticker="A", asof_ts="2025-01-01") for i in (1, 2)))
    assert driver.outcomes(outcome(1), outcome(2)).counts("joined") == (2,)


def test_one_outcome_resolves_every_forecast_on_its_question():
    driver = Driver(fields__question="q").predictions(*(prediction(i, q="rain") for i in range(3)))
    driver.outcomes({"q": "rain", "outcome_at_horizon": 1}).predictions(*(prediction(i, q="rain") for i in (2, 3, 4)))
    assert driver.counts("joined", "duplicate_predictions") == (5, 1)
    driver = Driver().predictions(prediction(1, stream="a"), prediction(1, stream="b")).outcomes(outcome(1))
    assert [stream.overall.n for stream in driver.report().streams.values()] == [1, 1]


def test_a_forecast_made_after_its_question_resolved_is_refused():
    times = ["2025-03-01T23:00Z", "2025-03-02T00:00Z", None]
    driver = Driver(fields__question="q").predictions(*(prediction(i, q=1, asof_ts=t) for i, t in enumerate(times)))
    driver.outcomes({"q": 1, "outcome_at_horizon": 1, "outcome_resolved_ts": "2025-03-01"})
    assert driver.counts("joined", "rejected") == (2, {"after_resolution": 1})


def test_an_id_sent_again_with_another_probability_is_warned_of():
    driver = Driver().predictions(prediction(1, 0.6), prediction(1, 0.6))
    assert "ids_not_unique" not in warnings_of(driver.report())
    report = driver.predictions(prediction(1, 0.9)).outcomes(outcome(1)).report()
    assert report.counts.duplicate_predictions == 2
    assert report.streams["default"].overall.brier == pytest.approx(0.16)
    assert "not unique" in report.streams["default"].verdict


def test_an_annulled_question_closes_its_forecasts_without_a_pair():
    driver = Driver(outcome__annulled="void").predictions(prediction(1)).outcomes(outcome(1, "void"))
    assert driver.counts("joined", "pending", "expired") == (0, 0, 1)


def test_waiting_ids_expire_and_joined_ones_are_forgotten():
    driver = Driver().predictions(prediction(1), prediction(2)).outcomes(outcome(1), outcome("stray"))
    assert driver.wait(6 * DAY_MS).predictions(prediction(1)).counts("duplicate_predictions", "pending") == (1, 1)
    assert driver.wait(2 * DAY_MS).predictions(prediction(1)).counts("duplicate_predictions", "pending") == (1, 2)
    assert driver.wait(83 * DAY_MS).outcomes(outcome(2)).counts("expired", "late", "pending") == (1, 1, 1)
    assert driver.predictions(prediction("stray")).counts("joined", "orphans") == (1, 1)


def play_only_positives(driver, days=150):
    chance = random.Random(0)
    for day in range(days):
        ids = [f"{day}-{i}" for i in range(100)]
        driver.predictions(*(prediction(id_, 0.2) for id_ in ids)).wait(HOUR_MS)
        driver.outcomes(*(outcome(id_) for id_ in ids if chance.random() < 0.2)).wait(23 * HOUR_MS)
    return driver.wait(2 * DAY_MS).report()


def test_only_positives_reported():
    report = play_only_positives(Driver())
    assert report.streams["default"].calibrator.version == 0
    assert any("join.missing_outcome" in message for message in warnings_of(report).values())
    overall = play_only_positives(Driver(join__horizon="1d", join__missing_outcome=0), 40).streams["default"].overall
    assert overall.n == 4000 and overall.positives / overall.n == pytest.approx(0.2, abs=0.02)


def test_a_timely_outcome_that_is_backfilled_replaces_the_assumed_one():
    driver = Driver(join__horizon="1d", join__missing_outcome=0)
    driver.predictions(*(prediction(i, asof_ts="2025-01-01") for i in range(3))).wait(MINUTE_MS)
    assert driver.counts("joined") == (3,)
    driver.outcomes(outcome(0, outcome_resolved_ts="2025-01-01T12:00Z"), outcome(1, outcome_resolved_ts="2025-01-09"))
    overall = driver.report().streams["default"].overall
    assert (overall.n, overall.positives, driver.counts("late")) == (3, 1, (1,))


def test_sampling_keeps_both_sides_of_a_pair():
    driver = Driver(join__sample=0.25).outcomes(*map(outcome, range(4000))).predictions(*map(prediction, range(8000)))
    joined, pending, orphans, thinned = driver.counts("joined", "pending", "orphans", "thinned")
    assert (orphans, joined, thinned) == (0, pytest.approx(1000, abs=100), pytest.approx(6000, abs=150))
    assert driver.report().streams["default"].join.pending == 4 * pending


def test_thinning_at_the_memory_limit_leaves_rates_unbiased():
    """Positives join before the thinning and negatives after it: unweighted, the rate would be far too high."""
    rates = []
    for seed in range(10):
        driver, ids = Driver(join__max_memory="400KB"), [f"{seed}-{i}" for i in range(4000)]
        driver.predictions(*map(prediction, ids)).outcomes(*map(outcome, ids[:1000]))
        driver.outcomes(*(outcome(f"stray-{i}") for i in range(20_000)))
        report = driver.outcomes(*(outcome(id_, 0) for id_ in ids[1000:])).report()
        assert driver.pipeline.shard.nbytes < 410_000 and report.counts.thinned > 1000
        assert [notice.code for notice in report.warnings] == ["thinning"]
        n, positives = driver.pipeline.history("default").cells.total(256)[:2].sum(axis=1)
        assert driver.pipeline.history("default").by_step()[1]["waiting"].sum() == pytest.approx(0, abs=1e-6)
        rates.append(positives / n)
    assert np.mean(rates) == pytest.approx(0.25, abs=0.01)
    for _ in range(20):
        driver.wait(10 * DAY_MS)
    assert driver.report().sample == 1


def test_a_new_text_with_every_request_stays_bounded():
    driver = Driver(limits__streams=5)
    for batch in range(5):
        ids = range(batch * 1000, batch * 1000 + 1000)
        driver.predictions(*(prediction(i, prompt_sha256=f"h{i}", model_version=f"m{batch}") for i in ids))
    driver.predictions(*(prediction(i, stream=f"s{i}") for i in range(3000))).outcomes(*map(outcome, range(5000)))
    report, variants = driver.report(), driver.pipeline.history("default").variants
    assert len(driver.pipeline.shard.labels) < 220 and len(variants) < 210 and ("m4", OTHER, "") in variants
    assert (len(report.streams), report.counts.joined, report.streams["default"].overall.n) == (5, 8000, 5000)
    assert report.warnings[0].code == "too_many_streams" and "too_many_variants" in warnings_of(report)


def test_prompts_long_out_of_use_make_room_for_new_ones():
    driver = Driver(limits__variants=30)
    for week in range(70):
        driver.predictions(prediction(week, prompt_sha256=f"week {week}")).outcomes(outcome(week)).wait(7 * DAY_MS)
    history = driver.pipeline.history("default")
    assert history.variants[-1].prompt == "week 69" and len(history.variants) <= 30
    assert history.slices.rows()[2][0].sum() == 70


EVENTS = st.lists(st.lists(st.tuples(st.booleans(), st.integers(0, 8), st.sampled_from("ab")), max_size=12), max_size=8)


@given(EVENTS)
def test_the_join_agrees_with_sets(batches):
    driver, forecasts, resolved = Driver(), set(), set()
    for batch in batches:
        new = [(id_, stream) for is_outcome, id_, stream in batch if not is_outcome]
        ids = [id_ for is_outcome, id_, _ in batch if is_outcome]
        driver.predictions(*(prediction(id_, stream=stream, asof_ts=NOW_MS - id_ * DAY_MS) for id_, stream in new))
        driver.outcomes(*map(outcome, ids))
        forecasts, resolved = forecasts | {*new}, resolved | {*ids}
    joined = sum(id_ in resolved for id_, _ in forecasts)
    orphans = len(resolved - {id_ for id_, _ in forecasts})
    assert driver.counts("joined", "pending", "orphans") == (joined, len(forecasts) - joined, orphans)
