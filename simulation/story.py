"""A simulated drift story. An agent forecasts "up in five days", is calibrated for four months, then overconfident."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.instants import to_datetime
from monitor.settings import DAY_MS, Settings
from monitor.sums.bins import logit, sigmoid
from simulation.delays import HORIZON_DAYS

STREAM = "simulated-agent"
PER_DAY = 100
CALIBRATED_DAYS = 122
DRIFTED_DAYS = 65
DRIFTED_SLOPE = 0.4
DAYS = CALIBRATED_DAYS + DRIFTED_DAYS
INTRODUCTION = (
    f'Simulated data: an agent forecasts "up in five days" about {PER_DAY} times a day. It is calibrated for four '
    "months, then a new model version makes it overconfident."
)
_SECTORS = ("energy", "health", "retail", "software")
_SEED = 2


class Record(NamedTuple):
    topic: str
    key: bytes
    value: bytes


def story_day(day: int, first_day_ms: int, settings: Settings) -> list[tuple[int, Record]]:
    """One day's forecasts, and their outcomes, each with the time at which it is sent."""
    random = np.random.default_rng([_SEED, day])
    size = random.poisson(PER_DAY)
    drifted = day >= CALIBRATED_DAYS
    p = random.uniform(0.5, 0.95, size).round(2)
    y = random.random(size) < sigmoid(logit(p) * (DRIFTED_SLOPE if drifted else 1))
    times = first_day_ms + day * DAY_MS + np.sort(random.integers(0, DAY_MS, size))
    records = []
    for i, (time, ticker) in enumerate(zip(times.tolist(), random.permutation(400).tolist(), strict=False)):
        run_id = f"{time}-{ticker}"
        symbol = f"SIM{ticker:03d}"
        resolved = time + HORIZON_DAYS * DAY_MS
        prediction = {
            "run_id": run_id,
            "stream": STREAM,
            "ticker": symbol,
            "segment": _SECTORS[ticker % len(_SECTORS)],
            "asof_ts": to_datetime(time),
            "predicted_probability": float(p[i]),
            "model_version": "agent-v2" if drifted else "agent-v1",
            "prompt_sha256": "5e1f0c9a7b3d",
        }
        outcome = {"run_id": run_id, "outcome_at_horizon": int(y[i]), "outcome_resolved_ts": to_datetime(resolved)}
        records.append((time, Record(settings.predictions, symbol.encode(), msgspec.json.encode(prediction))))
        records.append((resolved, Record(settings.outcomes, run_id.encode(), msgspec.json.encode(outcome))))
    return records


def story(settings: Settings, now_ms: int) -> Iterator[list[Record]]:
    """What is sent on each day. The last is yesterday."""
    first_day_ms = (now_ms // DAY_MS - DAYS) * DAY_MS
    waiting: list[tuple[int, Record]] = []
    for day in range(DAYS):
        ends_ms = first_day_ms + (day + 1) * DAY_MS
        waiting = sorted(waiting + story_day(day, first_day_ms, settings))
        yield [record for time, record in waiting if time < ends_ms]
        waiting = [(time, record) for time, record in waiting if time >= ends_ms]


def share_of_time(day: int) -> float:
    """How much of the playing time has passed by the end of a day. The quiet months go by quickly."""
    return float(np.interp(day + 1, (0, CALIBRATED_DAYS, DAYS), (0, 0.2, 1)))
