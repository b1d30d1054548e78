"""Which forecasts get outcomes. Scores describe only those that do."""

from typing import NamedTuple

import numpy as np

from monitor.report.notices import Notice
from monitor.sums.bins import DECILES
from monitor.sums.history import EXECUTED, NOT_EXECUTED
from monitor.sums.periods import Period
from monitor.sums.slices import Slices, ratio

STARVED = 0.25  # unexecuted forecasts resolve at under this fraction of the rate of executed ones


class CoverageBreak(NamedTuple):
    step: int
    before: float
    after: float


def executed_forecasts(rows: Slices) -> float:
    """`executed` may come with either record, so they are at least those marked as forecasts and those as pairs."""
    executed = rows.execution == EXECUTED
    return float(max(rows.emitted @ executed, rows.n @ executed))


def executed_only_notice(rows: Slices, ripe: bool, min_forecasts: int = 30, min_share: float = 0.05) -> Notice | None:
    """It needs `min_forecasts` that were executed and as many that were not, which must be `min_share` of all.

    In steps that are not ripe, a forecast with no mark and no outcome may be an executed one that still waits.
    """
    executed, executed_pairs = executed_forecasts(rows), rows.n @ (rows.execution == EXECUTED)
    others = rows.emitted.sum() - executed if ripe else rows.emitted @ (rows.execution == NOT_EXECUTED)
    if executed_pairs < min_forecasts or others < max(min_forecasts, min_share * rows.emitted.sum()):
        return None
    executed_coverage, other_coverage = executed_pairs / executed, (rows.n.sum() - executed_pairs) / others
    if other_coverage >= STARVED * executed_coverage:
        return None
    return Notice(
        "executed_only",
        f"Only executed forecasts get outcomes ({executed_coverage:.0%} of them, against {other_coverage:.0%} of the "
        "rest), so the scores describe what was acted on and not the model. Send outcomes for every forecast.",
    )


def coverage_break(rows: Slices, onsets: Period, limit: float = 60, least_move: float = 0.1) -> CoverageBreak | None:
    """The step among `onsets` at which the share that resolves moved most, within deciles, if it clearly did.

    Pearson's chi-squared must pass `limit`, and the root mean square move must be `least_move` of that share.
    """
    pairs, forecasts = (rows.by_step_and(rows.decile, DECILES, sums).cumsum(axis=0) for sums in (rows.n, rows.emitted))
    last = np.flatnonzero((rows.steps[1:] >= onsets.start) & (rows.steps[1:] < onsets.stop))  # before each split
    if not len(last):
        return None
    resolved = np.array([pairs[last], pairs[-1] - pairs[last]])  # (before and after, splits, deciles)
    made = np.maximum([forecasts[last], forecasts[-1] - forecasts[last]], resolved)  # sampled pairs are an estimate
    coverage = ratio(resolved.sum(axis=0), made.sum(axis=0))
    overlap = ratio(made.prod(axis=0), made.sum(axis=0))
    moved = overlap * np.subtract(*ratio(resolved, made)) ** 2
    chi_squared = ratio(moved, coverage * (1 - coverage)).sum(axis=1)
    best = chi_squared.argmax()
    if chi_squared[best] < limit or moved[best].sum() < least_move**2 * (overlap[best] @ coverage[best] ** 2):
        return None
    return CoverageBreak(int(rows.steps[last[best] + 1]), *(resolved[:, best].sum(axis=1) / made[:, best].sum(axis=1)))
