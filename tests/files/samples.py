"""Small logs, and what the reader makes of them."""

import csv
import io
from datetime import UTC, datetime

import numpy as np
import pandas

from monitor.files.log import Log
from monitor.records.rows import REASONS
from monitor.settings import load_settings

P, Y, TIME, RESOLVED = "predicted_probability", "outcome_at_horizon", "asof_ts", "outcome_resolved_ts"
NOW_MS = 1_800_000_000_000
HEADER = ["run_id", "asof_ts", "predicted_probability", "stream", "outcome_at_horizon", "outcome_resolved_ts"]
ROWS = [
    ["a", "2018-09-01T10:00:00Z", "0.25", "Vômä", "0", "2018-09-02T10:00:00Z"],
    ["b", "2018-09-13T22:30:00Z", "0.9", "north, east", "1", "2018-09-14T22:30:00Z"],
    ["c", "2018-10-02T00:15:00Z", "0.5", "Vômä", "", ""],
]


def ms(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


FORECASTS = [(ms(row[1]), float(row[2]), row[3], "") for row in ROWS]
OUTCOMES = [(ms(row[5]), int(row[4]), "") for row in ROWS if row[4]]


def table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def saved(folder, content, name="log.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def story(days, daily=100, turns_on_day=None):
    """Calibrated forecasts, resolved a day later, until a new model makes the slope 0.4."""
    random, rows = np.random.default_rng(7), np.arange(days * daily)
    times = pandas.Timestamp("2023-01-01", tz="UTC") + pandas.to_timedelta(rows * 86_400 // daily, unit="s")
    p = random.uniform(0.5, 0.95, len(rows)).round(4)
    has_turned = rows >= daily * (turns_on_day or days)
    truth = np.where(has_turned, 1 / (1 + ((1 - p) / p) ** 0.4), p)
    columns = {
        "run_id": [f"r{row}" for row in rows],
        TIME: times,
        P: p,
        "model_version": np.where(has_turned, "v2", "v1"),
    }
    return pandas.DataFrame({**columns, Y: random.binomial(1, truth), RESOLVED: times + pandas.Timedelta("1D")})


def balance(counts):
    fates = ("joined", "pending", "expired", "thinned", "duplicate_predictions")
    return counts["predictions"] - sum(counts[fate] for fate in fates) - sum(counts["rejected_predictions"].values())


def read(log, settings=None, **options):
    """Forecasts as (time, p, stream, reason), and outcomes as (time, y, reason)."""
    forecasts, outcomes = [], []
    with Log(log, load_settings(settings), NOW_MS, **options) as opened:
        for chunk in opened.chunks():
            for row, reason in zip(chunk.built.rows, chunk.built.reasons, strict=True):
                if chunk.side == "predictions":
                    stream = chunk.built.labels[row["label"]].stream
                    forecasts.append((int(row["time"]), float(row["p"]), stream, REASONS[reason]))
                else:
                    outcomes.append((int(row["time"]), int(row["y"]), REASONS[reason]))
    return forecasts, outcomes
