"""Which forecasts get outcomes. Scores describe only those that do."""

from typing import NamedTuple

import numpy as np

from monitor.report.notices import Notice
from monitor.sums.bins import DECILES
from monitor.sums.history import EXECUTED, NOT_EXECUTED
from monitor.sums.slices import Slices, ratio

MIN_FORECASTS = 30  # executed, and not, before their coverage is compared
MIN_UNEXECUTED_SHARE = 0.05
STARVED = 0.25  # unexecuted forecasts resolve at under this fraction of the rate of executed ones
MIN_COVERAGE_MOVE = 0.1  # root mean square over deciles, as a fraction of the share that resolved before and after
COVERAGE_CHI_SQUARED = 60  # on at most ten degrees of freedom, and the largest over all steps


class CoverageBreak(NamedTuple):
    step: int
    before: float
    after: float


def executed_forecasts(rows: Slices) -> float:
    """`executed` may come with either record, so they are at least those marked as forecasts and those as pairs."""
    executed = rows.execution == EXECUTED
    return float(max(rows.emitted @ executed, rows.n @ executed))


def executed_only_notice(rows: Slices, ripe: bool) -> Notice | None:
    """In steps that are not ripe, a forecast with no mark and no outcome may be an executed one that still waits."""
    executed, executed_pairs = executed_forecasts(rows), rows.n @ (rows.execution == EXECUTED)
    others = rows.emitted.sum() - executed if ripe else rows.emitted @ (rows.execution == NOT_EXECUTED)
    if executed_pairs < MIN_FORECASTS or others < max(MIN_FORECASTS, MIN_UNEXECUTED_SHARE * rows.emitted.sum()):
        return None
    executed_coverage, other_coverage = executed_pairs / executed, (rows.n.sum() - executed_pairs) / others
    if other_coverage >= STARVED * executed_coverage:
        return None
    return Notice(
        "executed_only",
        f"Only executed forecasts get outcomes ({executed_coverage:.0%} of them, against {other_coverage:.0%} of the "
        "rest), so the scores describe what was acted on and not the model. Send outcomes for every forecast.",
    )


def coverage_break(rows: Slices, first: int, last: int) -> CoverageBreak | None:
    """The step in [first, last] at which the share that resolves moved most, within deciles, if it clearly did."""
    pairs, forecasts = (rows.by_step_and(rows.decile, DECILES, sums) for sums in (rows.n, rows.emitted))
    forecasts = np.maximum(forecasts, pairs)  # under sampling, pairs are an estimate
    splits = np.flatnonzero((rows.steps[1:] >= first) & (rows.steps[1:] <= last))
    if not len(splits):
        return None
    pairs_before, before = pairs.cumsum(axis=0)[splits], forecasts.cumsum(axis=0)[splits]
    pairs_after, after = pairs.sum(axis=0) - pairs_before, forecasts.sum(axis=0) - before
    coverage, overlap = ratio(pairs.sum(axis=0), forecasts.sum(axis=0)), ratio(before * after, before + after)
    moved = overlap * (ratio(pairs_after, after) - ratio(pairs_before, before)) ** 2
    chi_squared = ratio(moved, coverage * (1 - coverage)).sum(axis=1)
    best = chi_squared.argmax()
    if chi_squared[best] < COVERAGE_CHI_SQUARED or moved[best].sum() < MIN_COVERAGE_MOVE**2 * (
        overlap[best] @ coverage**2
    ):
        return None
    return CoverageBreak(
        int(rows.steps[splits[best] + 1]),
        float(pairs_before[best].sum() / before[best].sum()),
        float(pairs_after[best].sum() / after[best].sum()),
    )
