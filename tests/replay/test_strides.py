"""An audit plays many rounds at once. It must serve what a worker would, which goes round by round."""

import numpy as np
import pandas
import pytest

from monitor.files.log import Log
from monitor.replay.replay import Replay
from monitor.settings import DAY_MS, load_settings
from monitor.sums.bins import logit, sigmoid
from tests.driver import NOW_MS, decode
from tests.pipeline import Pipeline

DAYS = 150
FIRST_MS = (NOW_MS // DAY_MS - 2 * DAYS) * DAY_MS


def stream(seed, name="a", pool="a", days=(0, DAYS), daily=40, slope=0.4, delay=lambda rng, y: 2.0, lost=0.0):
    rng = np.random.default_rng(seed)
    at = np.sort(rng.uniform(*days, daily * (days[1] - days[0])))
    p = rng.uniform(0.1, 0.95, len(at)).round(3)
    y = rng.random(len(at)) < sigmoid(logit(p) * np.where(at > days[0] + 40, slope, 1))
    columns = {"run_id": [f"{seed}-{i}" for i in range(len(at))], "stream": name, "pool": pool}
    columns |= {"predicted_probability": p, "asof_ts": FIRST_MS + (at * DAY_MS).astype(int)}
    columns |= {"outcome_resolved_ts": FIRST_MS + ((at + delay(rng, y)) * DAY_MS).astype(int)}
    return pandas.DataFrame(columns | {"outcome_at_horizon": np.where(rng.random(len(at)) < lost, np.nan, y)})


def round_by_round(log, settings):
    pipeline, served = Pipeline(settings), pandas.Series(np.nan, log.index)
    resolved = log.dropna()
    for now_ms in range(FIRST_MS + DAY_MS, FIRST_MS + (DAYS + 1) * DAY_MS, DAY_MS):
        made = log[log["asof_ts"].between(now_ms - DAY_MS, now_ms - 1)]
        came = resolved[resolved["outcome_resolved_ts"].between(now_ms - DAY_MS, now_ms - 1)]
        forecasts = made.drop(columns="outcome_at_horizon").to_dict("records")
        served[made.index] = pipeline.forecasts(decode(forecasts)[0], now_ms)[0]
        if len(came):
            pipeline.outcomes(decode(came.to_dict("records"), "outcomes")[0], now_ms)
        pipeline.advance(now_ms)
    return served.to_numpy()


def in_strides(log, settings):
    with Log(log, settings, NOW_MS) as opened:
        replay = Replay(opened, keep_places=True)
        replay.play()
        return replay.served_rows()[0][:, 0]


def both_ways(*streams, **settings):
    log, loaded = pandas.concat(streams, ignore_index=True), load_settings(settings)
    return log["predicted_probability"].to_numpy(), round_by_round(log, loaded), in_strides(log, loaded)


@pytest.mark.parametrize(
    "streams",
    [
        [stream(0)],
        [stream(1), stream(2, "b", "b", days=(70, DAYS), daily=60)],
        [stream(3, daily=60), stream(4, "b", daily=60, slope=1), stream(5, "c", daily=60, delay=lambda *_: 6.0)],
    ],
    ids=["one stream", "one begins later", "a pool with a slow stream and an odd one"],
)
def test_strides_serve_what_rounds_would(streams):
    raw, expected, served = both_ways(*streams)
    assert np.mean(expected != raw) > 0.25
    assert served == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "streams",
    [
        [stream(6, daily=100, delay=lambda rng, y: rng.exponential(2, len(y)))],
        [stream(7, daily=100, lost=0.3)],
        [stream(8, daily=100, delay=lambda rng, y: np.where(y, 1.0, 12.0))],
        [stream(9, days=(0, 90), daily=100), stream(10, pool="next", days=(90, DAYS), daily=100)],
    ],
    ids=["stragglers", "lost outcomes", "slow negatives", "a change of pool"],
)
def test_strides_serve_nearly_that_where_a_round_would_relearn_the_wait_or_the_pool(streams):
    raw, expected, served = both_ways(*streams)
    assert np.abs(served - expected).mean() < 0.1 * np.abs(raw - expected).mean()


@pytest.mark.parametrize("cut_day", [55.5, 99.5])
def test_no_straggler_is_learned_from_before_it_came(cut_day):
    log = stream(11, daily=200, delay=lambda rng, y: np.where(rng.random(len(y)) < 0.005, 20.0, 1.0))
    cut_ms = FIRST_MS + cut_day * DAY_MS
    y = log["outcome_at_horizon"]
    other_future = log.assign(outcome_at_horizon=y.where(log["outcome_resolved_ts"] < cut_ms, 1 - y))
    first, second = (in_strides(each, load_settings()) for each in (log, other_future))
    before = log["asof_ts"] <= cut_ms
    assert np.array_equal(first[before], second[before]) and not np.array_equal(first, second)


def test_a_later_move_to_another_pool_changes_nothing_before_it():
    early, late = stream(12, days=(0, 96), daily=100), stream(13, pool="next", days=(96, DAYS), daily=100)
    served = in_strides(pandas.concat([early, late]), load_settings())[: len(early)]
    assert np.array_equal(served, in_strides(early, load_settings()))
