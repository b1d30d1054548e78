"""Proper scores, their decompositions and the calibration line of a period, from its sums."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.instants import to_datetime
from monitor.report.document import Summary
from monitor.stats.batch import CellRows, Runs, Span, batches, end_to_end
from monitor.stats.correlation import variance_inflation
from monitor.stats.isotonic import isotonic
from monitor.stats.logistic import NOTHING, fit_lines, why_no_line
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES, sigmoid
from monitor.sums.periods import Period
from monitor.sums.series import STEP_FIELDS, Series, effective_share

_SAME_LOGIT = 1e-4
_FIRST_BINS = DECILE_OF_BIN.searchsorted(np.arange(DECILES))


def summarise(series: Series, period: Period | None = None) -> Summary:
    """The scores of a period, or of all steps.

    >>> from simulation.histories import from_counts
    >>> summary = summarise(from_counts([0.1, 0.9], n=[[4, 4]], positives=[[1, 3]]))
    >>> summary.n, round(summary.brier, 4), round(summary.ece, 4), round(summary.slope, 4)
    (8, 0.21, 0.15, 0.5)
    """
    return summarise_all([(series, period)])[0]


def summarise_all(
    spans: Iterable[tuple[Series, Period | None]], exact: Mapping[Any, Floats] | None = None
) -> list[Summary]:
    """The scores of each (series, period), at a small part of the cost of taking them one by one.

    Where the period is None, `exact` may have the series' pairs, laid out as `cells` with a cell for each value of p.
    """
    summaries = []
    for batch in batches(spans, lambda span: span[0].cells.count(*span[1] or ())):
        resolved = [(series, period or _resolved_steps(series)) for series, period in batch]
        found = _summarise(resolved, [exact.get(series) if exact and not period else None for series, period in batch])
        for summary, (series, period), (_, asked) in zip(found, resolved, batch, strict=True):
            if asked or period.length:
                summary.start, summary.end = (to_datetime(step * series.step_ms) for step in period)
        summaries += found
    return summaries


def _resolved_steps(series: Series) -> Period:
    steps, sums = series.by_step()
    steps = steps[sums["n"] > NOTHING]
    return Period(int(steps[0]), int(steps[-1]) + 1) if len(steps) else Period(0, 0)


def _summarise(spans: Sequence[Span], exact: Sequence[Floats | None]) -> list[Summary]:
    by_step, steps = end_to_end([series.steps.periods(*period)[1] for series, period in spans], axis=1)
    totals = dict(zip(STEP_FIELDS, steps.sum(by_step, axis=1), strict=True))
    pairs = np.maximum(totals["n"], NOTHING)
    figures = {loss: totals[loss] / pairs for loss in ("brier", "calibrated_brier", "log_loss")}

    rows = CellRows(spans)
    binned = rows.totals(rows.bin, BINS)[:4]
    in_order = [
        bins.compress(bins[0] > NOTHING, axis=1) if own is None else own[:4, (own[2] / own[0]).argsort(kind="stable")]
        for bins, own in zip(binned.swapaxes(0, 1), exact, strict=True)
    ]
    cells, runs = end_to_end(in_order, axis=1)
    figures |= _decompositions(binned, cells, runs, figures["brier"])
    design_effects = np.array([series.design_effect for series, _ in spans])
    reasons, lines = _lines(cells, runs, rows, design_effects / effective_share(totals["n"], totals["squared_weight"]))

    summaries = []
    columns = totals["n"], totals["positives"], np.array(list(figures.values())).T, lines.T
    for reason, n, positives, scores, line in zip(reasons, *(column.tolist() for column in columns), strict=True):
        if n <= NOTHING:
            summaries.append(Summary(slope_reason="no pairs"))
            continue
        named = dict(zip(figures, scores, strict=True))
        summary = Summary(n=round(n), positives=round(positives), slope_reason=reason, **named)
        summary.negatives = summary.n - summary.positives
        if not reason:
            summary.intercept, summary.slope, summary.intercept_se, summary.slope_se = line
        summaries.append(summary)
    return summaries


def _decompositions(binned: Floats, cells: Floats, runs: Runs, brier: Floats) -> dict[str, Floats]:
    """Murphy's (1973) by decile, and CORP (Dimitriadis, Gneiting and Jordan, 2021) by cell."""
    n, positives, p = np.add.reduceat(binned[:3], _FIRST_BINS, axis=2)
    total = np.maximum(n.sum(axis=1), NOTHING)
    rate = positives.sum(axis=1) / total
    n_or_one = np.where(n > NOTHING, n, 1)
    # Rates lie in [0, 1], so with each run raised by 2 over the one before, one regression serves all the runs.
    owner = runs.owner
    blocks = Runs.of_equal(isotonic(cells[1] + 2 * owner * cells[0], cells[0]))
    block_n, block_positives = blocks.sum(cells[:2], axis=1)
    owner = owner[blocks.starts]
    dsc = np.bincount(owner, (block_positives - rate[owner] * block_n) ** 2 / block_n, len(runs)) / total
    uncertainty = rate * (1 - rate)
    return {
        "ece": np.abs(positives - p).sum(axis=1) / total,
        "reliability": ((positives - p) ** 2 / n_or_one).sum(axis=1) / total,
        "resolution": ((positives - rate[:, None] * n) ** 2 / n_or_one).sum(axis=1) / total,
        "uncertainty": uncertainty,
        "dsc": dsc,
        "mcb": np.maximum(brier - uncertainty + dsc, 0),
    }


def _lines(cells: Floats, runs: Runs, rows: CellRows, repetition: Floats) -> tuple[list[str | None], Floats]:
    """For each run, why it has no line; and (4, runs): the intercept, the slope and their standard errors."""
    # Exactly 0 and 1 have no logit, and whatever stood in for it would decide the slope.
    is_inner = (cells[2] > 0) & (cells[2] < cells[0])
    cells = cells.compress(is_inner, axis=1)
    runs = Runs(runs.sum(is_inner))
    # Values of p that differ only by rounding are one value, and would overflow the fit.
    logits = cells[3] / cells[0]
    is_flat = runs.sum(np.abs(logits - logits[runs.repeat(runs.starts)])) < _SAME_LOGIT
    obstacles = zip(why_no_line(cells[0], cells[1], runs), is_flat.tolist(), strict=True)
    reasons = [reason or ("one value of p" if flat else None) for reason, flat in obstacles]
    has_line = np.array([reason is None for reason in reasons])
    n, positives, _, logit_sum = cells.compress(runs.repeat(has_line), axis=1)
    lines = np.zeros((2, len(runs)))
    covariance = np.zeros((2, 2, len(runs)))
    lines[:, has_line], covariance[..., has_line] = fit_lines(n, positives, logit_sum / n, Runs(runs.lengths[has_line]))
    variances = covariance.diagonal() * repetition[:, None]
    influence, steps = _influence(rows, lines, covariance)
    return reasons, np.concatenate((lines, np.sqrt(variances * variance_inflation(influence, variances, steps)).T))


def _influence(rows: CellRows, lines: Floats, covariance: Floats) -> tuple[Floats, Runs]:
    """(steps, 2): how far each step's pairs move the intercept and the slope. And the steps of each span."""
    n, positives, _, logit_sum, _ = rows.sums
    logits = logit_sum / np.maximum(n, NOTHING)
    intercept, slope = rows.runs.repeat(lines, axis=1)
    residuals = (positives - n * sigmoid(intercept + slope * logits)) * ((rows.bin > 0) & (rows.bin < BINS - 1))
    owner = rows.runs.owner
    by_step = Runs.of_equal(owner, rows.step)
    steps = Runs(np.bincount(owner[by_step.starts], minlength=len(rows.runs)))
    scores = by_step.sum(np.array([residuals, residuals * logits]), axis=1)
    return (steps.repeat(covariance, axis=2) * scores).sum(axis=1).T, steps
