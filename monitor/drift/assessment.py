"""A stream's state for the report. Too little data and stale data are never "ok"."""

from dataclasses import dataclass

import numpy as np

from monitor.drift.ripeness import Ripeness
from monitor.drift.wait import WaitRule
from monitor.report.document import State
from monitor.report.notices import Notice
from monitor.report.wording import plural
from monitor.settings import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Settings
from monitor.sums.history import History
from monitor.sums.periods import WINDOW_STEPS

WINDOW_PAIRS = 10  # with fewer in the window, "ok" would mean nothing
LOW_COVERAGE = 0.8
SILENT_GAPS = 3  # a stream is silent after this many times its usual gap between steps, such as a weekend
SHORTEST_SILENCE_MS = MINUTE_MS  # a restart or a rebalance can take this long, however short the step


@dataclass(frozen=True)
class Assessment:
    state: State
    needs: str | None  # completes "It needs ..." while the stream is warming up
    notices: list[Notice]


def assess(
    history: History, now_ms: int, ripeness: Ripeness, settings: Settings, is_drifting: bool, lacks: str | None
) -> Assessment:
    """`lacks` is what the paging rule still needs before it can page."""
    silence_ms = _silence_ms(history)
    stopped = _outcomes_stopped(history, ripeness, silence_ms)
    notices = [notice for notice in (stopped, _low_coverage(history, ripeness, settings)) if notice]
    needs = _needs(history, ripeness, lacks, round(history.by_step(*ripeness.window)[1]["pairs"].sum()))
    state: State = "warming_up" if needs else "ok"
    if is_drifting:
        state = "drifting"
    elif (stopped and history.newest_outcome_ms is not None) or _is_silent(history, now_ms, ripeness, silence_ms):
        state = "stale"
    return Assessment(state, needs if state == "warming_up" else None, notices)


def _needs(history: History, ripeness: Ripeness, lacks: str | None, window_pairs: int) -> str | None:
    if history.newest_outcome_ms is None:
        return "its first outcomes"
    if ripeness.newest is None and ripeness.wait_ms is None:
        patience = _span(WaitRule.patience_steps * history.step_ms)
        return (
            f"its missing outcomes, or up to {patience} to learn that they never come "
            "(join.horizon says when they are due)"
        )
    if lacks:
        is_slow = ripeness.wait_ms and ripeness.wait_ms > history.step_ms
        return lacks + (f"; outcomes take {_span(ripeness.wait_ms or 0)} to come" if is_slow else "")
    if window_pairs < WINDOW_PAIRS:
        window = _span(WINDOW_STEPS * history.step_ms)
        return f"{plural(WINDOW_PAIRS - window_pairs, 'more pair')} in its window of {window}"
    return None


def _silence_ms(history: History) -> float:
    gaps = np.sort(np.diff(history.by_step()[0][-WaitRule.learning_steps :]))
    usual = int(gaps[len(gaps) * 9 // 10]) if len(gaps) else 1
    return max(min(SILENT_GAPS * usual, WINDOW_STEPS) * history.step_ms, SHORTEST_SILENCE_MS)


def _is_silent(history: History, now_ms: int, ripeness: Ripeness, silence_ms: float) -> bool:
    if history.newest_forecast_ms is None:
        return False
    last_due = min(history.newest_outcome_ms or -np.inf, history.newest_forecast_ms + (ripeness.wait_ms or np.inf))
    return now_ms - max(history.newest_forecast_ms, last_due) > silence_ms


def _outcomes_stopped(history: History, ripeness: Ripeness, silence_ms: float) -> Notice | None:
    """Forecasts made since the last outcome are overdue. A stream that is out of season has none."""
    last = history.newest_outcome_ms
    steps, _ = history.by_step(None if last is None else last // history.step_ms + 1)
    if not len(steps) or history.newest_forecast_ms is None:
        return None
    waited_ms = history.newest_forecast_ms - int(steps[0]) * history.step_ms
    due_ms = WaitRule.patience_steps * history.step_ms if ripeness.wait_ms is None else ripeness.wait_ms
    if waited_ms <= due_ms + silence_ms:
        return None
    return Notice(
        "outcomes_stopped",
        f"No outcome has joined for {_span(waited_ms)} while forecasts keep coming, so nothing new is judged. "
        "Check the outcomes' producer, and that its ids match the predictions'.",
    )


def _low_coverage(history: History, ripeness: Ripeness, settings: Settings) -> Notice | None:
    """Of the window and of later steps that are past their wait; of all steps while the wait is not known."""
    if history.newest_outcome_ms is None:
        return None
    due = int((history.newest_outcome_ms - (ripeness.wait_ms or 0)) // history.step_ms)
    start, stop = ripeness.window
    _, sums = history.by_step(None, due) if ripeness.newest is None else history.by_step(start, max(stop, due))
    n, positives, emitted = (float(sums[name].sum()) for name in ("n", "positives", "emitted"))
    if emitted < 2 * WINDOW_PAIRS or n >= LOW_COVERAGE * emitted:
        return None
    advice = "Unless they are missing at random, the figures are biased."
    if settings.join.missing_outcome is None and n and min(positives, n - positives) < 0.5:
        reported, silent = ("positives", 0) if positives > n / 2 else ("negatives", 1)
        advice = f"If only {reported} are ever reported, set join.missing_outcome = {silent} and join.horizon."
    return Notice("low_coverage", f"Only {n / emitted:.0%} of recent forecasts have an outcome. {advice}")


def _span(length_ms: float) -> str:
    units = {"day": DAY_MS, "hour": HOUR_MS, "minute": MINUTE_MS}
    name, unit = next(((name, unit) for name, unit in units.items() if length_ms >= 2 * unit), ("second", SECOND_MS))
    return plural(max(1, round(length_ms / unit)), name)
