"""Calibration by decile: a window against a baseline, with the textbook z and one that holds its level."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.report.document import Decile, Direction
from monitor.stats.batch import CellRows, Runs, batches, end_to_end
from monitor.stats.comparison import DECILE_LOGITS, outcome_variance, shape_terms
from monitor.stats.contrast import PAIRS, TINY, Contrast, band_sums
from monitor.stats.correlation import variance_inflation
from monitor.sums.bins import DECILE_OF_BIN, DECILES
from monitor.sums.periods import Period
from monitor.sums.series import Series

STRUCTURAL_DECILES = 3  # this many in one direction page under `drift.rule = deciles`
NOISE_STEPS = 365  # how far back the correlation of outcomes is measured

# The steps on which the noise is measured, their (steps, 3, deciles) sums, and the window and baseline among them.
_Reading = tuple[Ints, Floats, Period, Period]


def decile_table(series: Series, window: Period, baseline: Period) -> list[Decile]:
    """The window's ten deciles, each compared with the same decile of the baseline.

    >>> from simulation.histories import from_counts
    >>> series = from_counts([0.55], n=[[100], [100]], positives=[[60], [50]])
    >>> decile = decile_table(series, Period(1, 2), Period(0, 1))[5]
    >>> decile.observed, round(decile.z_simple, 2), round(decile.z, 2)
    (0.5, -2.0, -1.42)
    """
    return decile_tables([(series, window, baseline)])[0]


def decile_tables(comparisons: Iterable[tuple[Series, Period, Period]]) -> list[list[Decile]]:
    """`decile_table` for each (series, window, baseline), at a small part of the cost of taking them one by one."""
    tables = []
    for batch in batches(comparisons, lambda each: len(each[0].cells) + DECILES * len(each[0].steps)):
        z = _z([(*band_sums(each, *_noise_period(now, then), DECILE_OF_BIN), now, then) for each, now, then in batch])
        rows = CellRows([(series, period) for series, *periods in batch for period in periods])
        totals = rows.totals(DECILE_OF_BIN[rows.bin], DECILES)
        n, positives, p, _, served = totals[:, ::2]
        baseline_n, baseline_positives, baseline_p = totals[:3, 1::2]
        with np.errstate(divide="ignore", invalid="ignore"):
            change = (positives - p) / n - (baseline_positives - baseline_p) / baseline_n
            z_simple = change / np.sqrt(positives * (n - positives) / n**3)
            columns = np.stack((n, p / n, positives / n, served / n, z, z_simple), axis=-1)
        tables += [[_decile(decile, row) for decile, row in enumerate(table)] for table in columns.tolist()]
    return tables


def _decile(decile: int, row: list[float]) -> Decile:
    predicted, observed, served, z, simple = [value if math.isfinite(value) else None for value in row[1:]]
    n = round(row[0])
    return Decile(decile=decile, n=n, predicted=predicted, observed=observed, calibrated=served, z=z, z_simple=simple)


def z_by_window(series: Series, comparisons: Sequence[tuple[Period, Period]]) -> Iterator[Floats]:
    """`decile_z` for each (window, baseline), from one reading of the series."""
    if not comparisons:
        return
    spans = [_noise_period(*periods) for periods in comparisons]
    steps, sums = band_sums(series, int(np.min(spans)), int(np.max(spans)), DECILE_OF_BIN)
    known = [slice(*rows) for rows in steps.searchsorted(spans).tolist()]
    readings = ((steps[rows], sums[rows], *two) for rows, two in zip(known, comparisons, strict=True))
    for batch in batches(readings, lambda reading: DECILES * len(reading[0])):
        yield from _z(batch)


def decile_z(steps: Ints, sums: Floats, window: Period, baseline: Period) -> Floats:
    """Each decile's change in mean residual over its standard error, from `band_sums`. NaN where pairs are too few."""
    return np.asarray(_z([(steps, sums, window, baseline)])[0])


def drifting_deciles(deciles: list[Decile], limit: float) -> dict[Direction, int]:
    return count_drifting(np.array([decile.z or 0.0 for decile in deciles]), limit)


def count_drifting(z: Floats, limit: float) -> dict[Direction, int]:
    """Deciles beyond the limit in each direction. Overconfidence is too high above one half and too low below it."""
    toward_one = np.where(np.arange(DECILES) < DECILES // 2, -z, z)
    return {
        "overconfident": int((toward_one < -limit).sum()),
        "underconfident": int((toward_one > limit).sum()),
        "too_high": int((z < -limit).sum()),
        "too_low": int((z > limit).sum()),
    }


def _noise_period(window: Period, baseline: Period) -> Period:
    return Period(min(baseline[0], window[1] - NOISE_STEPS), window[1])


def _z(readings: Sequence[_Reading], min_pairs: int = 5, quiet: float = 0.8) -> Floats:
    """(readings, deciles). In each period, a decile's mean residual has the variance `v·sharing / n + v²·shocks`.

    There v is the variance of one outcome and n the pairs, of which it needs `min_pairs`. Shared outcomes inflate the
    variance of the curve's level, tilt and bend alike, so `sharing` is the least of the three. The rest is `shocks`.
    """
    steps, by_step, windows, baselines = zip(*readings, strict=True)
    sums, runs = end_to_end(by_step)
    edges = np.array([each.searchsorted(two) for each, *two in zip(steps, windows, baselines, strict=True)])
    lengths = (edges[..., 1] - edges[..., 0]).T  # of the windows, then of the baselines
    totals = np.array([[each[a:b].sum(axis=0) for a, b in two] for each, two in zip(by_step, edges, strict=True)])

    whole = runs.sum(sums)
    shapes = Contrast(whole, whole, DECILE_LOGITS)
    information = 2 / shapes.variance  # a contrast of two equal sets has half of what is in either
    terms = _without_break(shape_terms(sums, runs, shapes.basis), np.einsum("td->t", sums[:, PAIRS]), runs)
    inflation = variance_inflation(terms, information, runs, lengths, quiet=quiet, layered=1, power=1)
    sharing = inflation.min(axis=-1, keepdims=True)
    by_shape = (inflation - sharing) / information * (runs.lengths / np.maximum(lengths, 1))[..., None]
    shocks = np.einsum("prs,rsd->prd", by_shape, shapes.basis**2)

    n, _, residual = totals.transpose(2, 1, 0, 3) + TINY
    spread = outcome_variance(totals.sum(axis=1))
    variance = (spread * sharing / n + spread**2 * shocks).sum(axis=0)
    now, before = residual / n
    return np.where(n.min(axis=0) >= min_pairs, (now - before) / np.sqrt(variance), np.nan)


def _without_break(terms: Floats, pairs: Floats, runs: Runs, clear: float = 0.75) -> Floats:
    """The (steps, shapes) terms, less each run's one best change of mean if that is a drift and not noise.

    It is a drift if it explains a `clear` share of the covariance of successive steps.
    """
    share = runs.sum_before(pairs) / runs.repeat(runs.sum(pairs) + TINY)
    before = runs.sum_before(terms)
    explained = np.einsum("ts,ts->t", before, before) / (share * (1 - share) + 1e-9) / runs.repeat(runs.lengths)
    lengths = []
    for start, stop in zip(runs.starts.tolist(), runs.stops.tolist(), strict=True):
        own = terms[start:stop]
        cut = int(explained[start:stop].argmax()) if len(own) > 2 else 0
        if cut and explained[start + cut] < clear * np.vdot(own[1:], own[:-1]):
            cut = 0
        lengths += [cut, len(own) - cut]
    parts = Runs(lengths)
    return terms - pairs[:, None] * parts.repeat(parts.sum(terms) / (parts.sum(pairs)[:, None] + TINY))
