"""Where silence is an outcome, a gap in the outcomes must not look like drift."""

import random

import pytest

from monitor.join.batches import RowBatch
from monitor.settings import DAY_MS
from tests.driver import Driver
from tests.records.examples import outcome, prediction

PER_DAY, GAP = 150, range(60, 80)


def lose_outcomes(driver):
    shard = driver.pipeline.shard
    driver.pipeline.judge.absorb(shard.process([RowBatch(outcomes_lost_until_ms=driver.now_ms + 1)], 0), 0)


def played(seed, is_told):
    """A calibrated stream whose positives alone are reported. In the gap, two in three of the reports are lost."""
    driver, chance = Driver(join__horizon="2d", join__missing_outcome=0), random.Random(seed)
    for day in range(100):
        forecasts = {f"{day}-{i}": round(chance.uniform(0.05, 0.6), 2) for i in range(PER_DAY)}
        reported = [id_ for id_, p in forecasts.items() if chance.random() < p * (1 / 3 if day in GAP else 1)]
        driver.predictions(*(prediction(*item) for item in forecasts.items())).outcomes(*map(outcome, reported))
        if is_told and day in GAP:
            lose_outcomes(driver)
        driver.wait(DAY_MS)
    return driver.report().streams["default"]


@pytest.mark.parametrize("seed", range(4))
def test_the_steps_of_a_gap_neither_page_nor_teach(seed):
    assert played(seed, is_told=False).incidents

    stream = played(seed, is_told=True)

    assert (stream.state, stream.incidents, stream.calibrator.version) == ("ok", [], 0)
    assert "outcomes_lost" in {warning.code for warning in stream.warnings}


def test_a_lost_report_that_is_sent_again_joins():
    driver = Driver(join__horizon="2d", join__missing_outcome=0)
    driver.predictions(prediction("lost"), prediction("silent"))
    lose_outcomes(driver)
    sent_ms = driver.now_ms
    assert driver.wait(3 * DAY_MS).counts("unobserved", "joined") == (2, 0)
    driver.outcomes(outcome("lost", outcome_resolved_ts=sent_ms))
    assert driver.counts("unobserved", "joined", "late") == (1, 1, 0)
