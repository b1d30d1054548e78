"""Rates over many simulated streams. `python -m bench.paging` measures them closely; these catch a broken detector."""

import csv
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from bench.paging import product
from monitor.drift.incidents import IncidentTracker
from monitor.drift.running import RunningSums
from monitor.drift.sequential import SequentialRule
from monitor.instants import to_epoch_ms
from monitor.settings import DAY_MS, Settings
from monitor.sums.bins import logit, sigmoid
from simulation import paging as worlds
from simulation.histories import from_counts, from_events

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def false_page_rate(families, volume, streams, days=worlds.QUIET_DAYS):
    made = (family(volume, seed).until(days) for family in families.values() for seed in range(streams))
    counted = [product.false_pages(world) for world in made]
    pages, years = np.sum(counted, axis=0)
    return pages / years


@pytest.mark.parametrize(("volume", "streams", "days"), [(7, 4, 850), (100, 3, 850), (5000, 1, 500)])
def test_quiet_streams_seldom_page(volume, streams, days):
    assert false_page_rate(worlds.HARD_QUIET | worlds.OTHER_QUIET, volume, streams, days) <= 0.1


def test_late_outcomes_do_not_page():
    assert false_page_rate(worlds.LATE_QUIET, 5000, 2) <= 0.1


@pytest.mark.parametrize(
    ("volume", "shape", "drift", "days"),
    [
        (100, "agent", "slope halves", 8),
        (100, "llm", "odds fall by 40%", 15),
        (5000, "agent", "slope halves", 6 / 24),
        (100_000, "sharp", "slope halves", 1 / 24),
        (50_000, "fraud", "rate doubles", 2),
    ],
)
def test_the_median_page_is_prompt(volume, shape, drift, days):
    streams = [worlds.own_world(volume, seed, shape, drift=drift, days=worlds.CHANGE_DAY + 30) for seed in range(11)]
    assert np.median([product.delay(world) or np.inf for world in streams]) <= days


@pytest.mark.skipif(not DATA.exists(), reason="the real forecasts are not here")
@pytest.mark.parametrize("name", ["llm_boolq_confidence", "nba_538"])
def test_real_forecasts_without_drift_do_not_page(name):
    streams = {}
    with open(DATA / f"{name}.csv") as file:
        for row in csv.DictReader(file):
            moment = datetime.fromisoformat(row["asof_ts"][:10] + "T12:00Z")
            pair = to_epoch_ms(moment) / DAY_MS, row["predicted_probability"], row["outcome_at_horizon"]
            streams.setdefault(row.get("model_version") if "llm" in name else "", []).append(pair)
    for rows in streams.values():
        history, tracker = from_events(*np.array(rows, float).T), IncidentTracker(Settings())
        now_ms = history.newest_forecast_ms + DAY_MS
        assert (tracker.update(history, now_ms, None), tracker.assess(history, now_ms).state) == ([], "ok")


def test_a_young_streams_own_jump_does_not_pass_for_shocks():
    p, days = np.linspace(0.07, 0.93, 12), np.arange(100)[:, None]
    delays = []
    for rng in map(np.random.default_rng, range(30)):
        n = rng.poisson(2.5, (100, 12))
        series = from_counts(p, n, rng.binomial(n, sigmoid(logit(p) * np.where(days < 40, 1, 0.4))))
        alarm = SequentialRule().find_alarm(RunningSums(series).read_until(100), 0, 100)
        delays.append(alarm.until - 40 if alarm else 60)
    assert np.median(delays) <= 15
