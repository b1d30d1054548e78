"""calmon's core job in Quix Streams: calibrate and emit, join in either order, sum by stream, day and bin."""

import json
import math
import sys
from bisect import bisect_right
from datetime import datetime
from pathlib import Path

from quixstreams import Application, State
from quixstreams.models import TopicConfig

brokers, name, predictions, outcomes, output, table_path, state_dir = sys.argv[1:]
TABLE = json.loads(Path(table_path).read_text())
RAW, CALIBRATED = TABLE["raw"], TABLE["calibrated"]


def calibrate(record):
    p = record["predicted_probability"]
    right = min(bisect_right(RAW, p), len(RAW) - 1)
    share = (p - RAW[right - 1]) / (RAW[right] - RAW[right - 1])
    record["calibrated_probability"] = CALIBRATED[right - 1] + share * (CALIBRATED[right] - CALIBRATED[right - 1])
    record["calibrator_version"] = 1


def forecast_half(record):
    p = record["predicted_probability"]
    day = int(datetime.fromisoformat(record["asof_ts"]).timestamp() // 86400)
    cell = f"{record['stream']}/{day}/{math.floor(10 * math.log(p / (1 - p)))}"
    return {"id": record["run_id"], "cell": cell, "p": p, "q": record["calibrated_probability"]}


def outcome_half(record):
    return {"id": record["run_id"], "y": record["outcome_at_horizon"]}


def join(half, state: State):
    """The pair, when this half completes one. A joined id is remembered as {}, so that duplicates count once."""
    del half["id"]
    held = state.get("half")
    if held is None:
        state.set("half", half)
    elif held and ("y" in held) != ("y" in half):
        state.set("half", {})
        return held | half
    return None


def add(pair, state: State):
    p, q, y = pair["p"], pair["q"], pair["y"]
    terms = (1, y, p, (p - y) ** 2, (q - y) ** 2)
    state.set("sums", [total + term for total, term in zip(state.get("sums", [0] * 5), terms, strict=True)])


app = Application(
    broker_address=brokers,
    consumer_group=name,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=state_dir,
)
# group_by is allowed only once in a chain, so both repartitions go through topics of our own.
source = app.topic(predictions)
config = TopicConfig(num_partitions=source.broker_config.num_partitions, replication_factor=1)
halves, pairs = app.topic(f"{name}-halves", config=config), app.topic(f"{name}-pairs", config=config)

forecasts = app.dataframe(source).update(calibrate).to_topic(app.topic(output))
forecasts.apply(forecast_half).to_topic(halves, key=lambda half: half["id"])
app.dataframe(app.topic(outcomes)).apply(outcome_half).to_topic(halves, key=lambda half: half["id"])
app.dataframe(halves).apply(join, stateful=True).filter(bool).to_topic(pairs, key=lambda pair: pair["cell"])
app.dataframe(pairs).update(add, stateful=True)
app.run()
