"""Simulated streams with a known past, and a report to go with each."""

import numpy as np

from monitor.drift.ripeness import Ripeness
from monitor.instants import to_datetime
from monitor.report.document import Breakdown, CalibratorReport, Change, JoinHealth, Promotion, Selection, Slice
from monitor.report.notices import Notice
from monitor.settings import DAY_MS
from monitor.stats.deciles import decile_table
from monitor.stats.scores import summarise
from monitor.sums.bins import logit, sigmoid
from simulation.histories import add_forecasts, from_events
from tests.reports import incident, stream_report

NEW_YEAR = 19_723  # 2024-01-01, in days
ONSET, LAST_RIPE = NEW_YEAR + 121, NEW_YEAR + 209  # 2024-05-01 and 2024-07-28


def day(step):
    return to_datetime(step * DAY_MS)


def reported(history, newest_ripe, **fields):
    ripeness = Ripeness(newest=newest_ripe)
    window, baseline = ripeness.window, ripeness.window.baseline
    return stream_report(
        overall=summarise(history),
        window=summarise(history, window),
        baseline=summarise(history, baseline),
        deciles=decile_table(history, window, baseline),
        join=JoinHealth(ripe_until=None if newest_ripe is None else to_datetime((newest_ripe + 1) * history.step_ms)),
        **fields,
    )


def calm(steps, per_step=100, seed=0, low=0.05, high=0.95, **options):
    rng = np.random.default_rng(seed)
    at = np.repeat(steps, per_step) + 0.5
    p = rng.uniform(low, high, len(at))
    history = from_events(at, p, rng.random(len(at)) < p, **options)
    return reported(history, int(at.max())), history


def century():
    """Four months of games in each year from 1920."""
    steps = np.arange(-50 * 365, 50 * 365)
    return calm(steps[steps % 365 < 120], per_step=2)


def drifted(text="v2"):
    """Calibrated, then at a slope of 0.4, then repaired. Only positives have come for the five unripe days.

    `text` is put wherever users' own words can be.
    """
    rng = np.random.default_rng(1)
    at = np.repeat(np.arange(NEW_YEAR, LAST_RIPE + 6), 200) + 0.5
    p = rng.uniform(0.5, 0.95, len(at))
    truth = np.where(at < ONSET, p, sigmoid(0.4 * logit(p)))
    y = rng.random(len(at)) < truth
    known = (at < LAST_RIPE + 1) | y
    history = from_events(at[known], p[known], y[known], calibrated=np.where(at > ONSET + 20, truth, p)[known])
    add_forecasts(history, at[~known], p[~known])

    change = Change(at=day(ONSET), what="model", before=text + "0", after=text)
    part = Slice(name=text, n=6000, share=1.0, predicted=0.72, observed=0.6, residual=-0.12, residual_se=0.01)
    promotion = Promotion(version=1, at=day(ONSET + 20), method=text, promoted_by=text, flips={text: 3})
    raw = np.linspace(0, 1, 50)
    stream = reported(
        history,
        LAST_RIPE,
        state="drifting",
        verdict=f"Overconfident since model {text}.",
        incidents=[incident(cause="model_change", advice=f"Roll back {text}.", changes=[change])],
        warnings=[Notice("mixed_models", f"{text} runs beside another model.")],
        breakdown=Breakdown(changes=[change], models=[part], segments=[part], selection=Selection(all=part)),
        calibrator=CalibratorReport(
            pool=text,
            version=1,
            status=text,
            compensating=True,
            raw=raw.tolist(),
            calibrated=sigmoid(0.4 * logit(raw)).tolist(),
            history=[promotion],
        ),
    )
    return stream, history
