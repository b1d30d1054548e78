"""Simulated forecasts and outcomes, summed into a History as the join would sum them. Times are in steps.

history = from_counts(p, n, positives)                 # all resolved; n and positives are (steps, values of p)
history = from_events(predicted_at, p, y)              # all resolved, one row for each forecast
for now_ms, changed_from in replay(history := History(DAY_MS), predicted_at, p, y, resolved_at): ...
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats, Ints
from monitor.settings import DAY_MS
from monitor.sums.bins import BAND_OF_BIN, DECILE_OF_BIN, bin_of, delay_bucket_of, logit
from monitor.sums.history import EXECUTION_UNKNOWN, SLOTS_PER_STEP, History, Variant, slice_cell
from monitor.sums.table import SumTable

LOG_LOSS_CLIP = 1e-15


def _add(table: SumTable, periods: Ints, cells: Ints | int, **fields: ArrayLike) -> None:
    values = np.zeros((len(table.fields), len(periods)))
    for name, value in fields.items():
        values[table.fields.index(name)] = value
    table.add(periods, cells, values)


def _periods(at: Floats, per_step: int = 1) -> Ints:
    return np.floor(at * per_step).astype(np.int64)


def _later(known_ms: int | None, at: Floats, history: History) -> int:
    newest = int(at.max() * history.step_ms)
    return newest if known_ms is None else max(known_ms, newest)


def variant_index(history: History, variant: Variant, first_seen: float) -> int:
    if variant not in history.variants:
        history.variants.append(variant)
        history.first_seen_ms.append(int(first_seen * history.step_ms))
    index = history.variants.index(variant)
    history.first_seen_ms[index] = min(history.first_seen_ms[index], int(first_seen * history.step_ms))
    return index


def add_forecasts(
    history: History,
    at: ArrayLike,
    p: ArrayLike,
    n: ArrayLike = 1.0,
    *,
    variant: Variant | None = None,
    execution: int = EXECUTION_UNKNOWN,
    slots: bool = True,
) -> None:
    """Each row is `n` forecasts of `p`, made at `at`, that now wait for their outcomes."""
    at, p, n = np.broadcast_arrays(np.atleast_1d(np.asarray(at, float)), np.asarray(p, float), n)
    if not len(at):
        return
    step = _periods(at)
    bins = bin_of(p)
    cell = slice_cell(variant_index(history, variant or Variant(), at.min()), execution, DECILE_OF_BIN[bins])
    _add(history.steps, step, 0, emitted=n, waiting=n, waiting_p=n * p)
    _add(history.slices, step, cell, emitted=n, emitted_logit=n * logit(p))
    if slots:
        _add(history.slots, _periods(at, SLOTS_PER_STEP), BAND_OF_BIN[bins], emitted=n)
    history.newest_forecast_ms = _later(history.newest_forecast_ms, at, history)


def add_outcomes(
    history: History,
    at: ArrayLike,
    p: ArrayLike,
    positives: ArrayLike,
    n: ArrayLike = 1.0,
    *,
    delay: ArrayLike = 0.0,
    calibrated: Floats | None = None,
    episode: ArrayLike | None = None,
    variant: Variant | None = None,
    execution: int = EXECUTION_UNKNOWN,
    slots: bool = True,
) -> None:
    """Resolve forecasts given to `add_forecasts`: `positives` of each row's `n`, `delay` steps after they were made."""
    at, p, y, n, delay = np.broadcast_arrays(
        np.atleast_1d(np.asarray(at, float)), np.asarray(p, float), np.asarray(positives, float), n, delay
    )
    if not len(at):
        return
    served = p if calibrated is None else calibrated
    step = _periods(at)
    bins = bin_of(p)
    safe = np.clip(p, LOG_LOSS_CLIP, 1 - LOG_LOSS_CLIP)
    sums = {"n": n, "positives": y, "p": n * p}
    losses = {
        "brier": y * (1 - p) ** 2 + (n - y) * p**2,
        "calibrated_brier": y * (1 - served) ** 2 + (n - y) * served**2,
        "log_loss": -y * np.log(safe) - (n - y) * np.log1p(-safe),
    }
    cell = slice_cell(variant_index(history, variant or Variant(), at.min()), execution, DECILE_OF_BIN[bins])
    _add(history.cells, step, bins, **sums, logit=n * logit(p), calibrated=n * served)
    _add(history.steps, step, 0, n=n, positives=y, pairs=n, squared_weight=n, waiting=-n, waiting_p=-n * p, **losses)
    _add(history.slices, step, cell, **sums, logit=n * logit(p))
    _add(history.delays, step, delay_bucket_of(delay), n=n, positives=y)
    if slots:
        _add(history.slots, _periods(at, SLOTS_PER_STEP), BAND_OF_BIN[bins], **sums)
    if episode is not None:
        hashes = (np.asarray(episode, np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(1)).astype(np.int64)
        history.episodes.add(hashes, np.array([n, y - n * p, losses["brier"]]))
    history.newest_outcome_ms = _later(history.newest_outcome_ms, at + delay, history)


def add_pairs(
    history: History,
    at: ArrayLike,
    p: ArrayLike,
    positives: ArrayLike,
    n: ArrayLike = 1.0,
    *,
    delay: ArrayLike = 0.0,
    calibrated: Floats | None = None,
    episode: ArrayLike | None = None,
    **where: Any,
) -> History:
    """Forecasts and their outcomes at once. `where` takes `variant`, `execution` and `slots`."""
    add_forecasts(history, at, p, n, **where)
    add_outcomes(history, at, p, positives, n, delay=delay, calibrated=calibrated, episode=episode, **where)
    return history


def add_counts(
    history: History, p: ArrayLike, n: ArrayLike, positives: ArrayLike, *, first_step: int = 0, **options: Any
) -> History:
    """Resolved pairs from (steps, values of p) counts. They have no time of day, so no slots."""
    n, positives = np.asarray(n, float), np.asarray(positives, float)
    step, value = np.nonzero(n)
    at = first_step + step + 0.5
    return add_pairs(history, at, np.asarray(p)[value], positives[step, value], n[step, value], slots=False, **options)


def from_counts(p: ArrayLike, n: ArrayLike, positives: ArrayLike, *, step_ms: int = DAY_MS, **options: Any) -> History:
    return add_counts(History(step_ms), p, n, positives, **options)


def from_events(
    predicted_at: ArrayLike, p: ArrayLike, y: ArrayLike, *, step_ms: int = DAY_MS, **options: Any
) -> History:
    return add_pairs(History(step_ms), predicted_at, p, y, **options)


def replay(
    history: History,
    predicted_at: ArrayLike,
    p: ArrayLike,
    positives: ArrayLike,
    resolved_at: ArrayLike,
    n: ArrayLike = 1.0,
    *,
    tick: float | Floats = 1.0,
    arrives_at: Floats | None = None,
    slots: bool = True,
) -> Iterator[tuple[int, int | None]]:
    """Fill `history` in time order, yielding (now_ms, changed_from) after each tick. An infinite time never comes.

    `tick` is the time between updates, or an array of their times.
    """
    at, p, y, resolved_at, n = np.broadcast_arrays(np.asarray(predicted_at, float), p, positives, resolved_at, n)
    arrives_at = resolved_at if arrives_at is None else arrives_at
    made_order, resolved_order = np.argsort(at), np.argsort(arrives_at)
    last = np.max(arrives_at, where=np.isfinite(arrives_at), initial=at.max())
    ticks: Floats
    if not isinstance(tick, int | float):
        ticks = np.r_[at.min(), tick]
    else:
        ticks = np.arange(np.floor(at.min() / tick), np.floor(last / tick) + 2) * tick
    made_by, resolved_by = at[made_order].searchsorted(ticks), arrives_at[resolved_order].searchsorted(ticks)
    for index in range(1, len(ticks)):
        made = made_order[made_by[index - 1] : made_by[index]]
        done = resolved_order[resolved_by[index - 1] : resolved_by[index]]
        add_forecasts(history, at[made], p[made], n[made], slots=slots)
        add_outcomes(history, at[done], p[done], y[done], n[done], delay=resolved_at[done] - at[done], slots=slots)
        touched = at[np.r_[made, done]]
        yield round(ticks[index] * history.step_ms), int(np.floor(touched.min())) if len(touched) else None
