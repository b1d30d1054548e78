"""Calibration by decile: a window against a baseline, with the textbook z and one that holds its level."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.report.drift import Decile, Direction
from monitor.stats import noise
from monitor.stats.contrast import PAIRS, POSITIVES, PRIOR_PAIRS, RESIDUAL, TINY, band_sums
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES
from monitor.sums.series import Series

MIN_PAIRS = 5  # in a decile, on each side, for `z`
STRUCTURAL_DECILES = 3  # this many in one direction page under `drift.rule = deciles`
NOISE_STEPS = 365  # how far back the correlation of outcomes is measured
CLEAR_BREAK = 0.75  # a break that explains this share of the steps' variance is a drift, not a measure of their noise
BREAK_CHI_SQUARE = 25  # and it must be far beyond chance
STRONGEST_SHOCK = 100  # scores are scaled to keep shocks inside the grid of noise models
_LOG_PRIOR = noise.log_prior(0.93)  # z is to be right on most streams, where the page must be safe on all


def decile_table(series: Series, window: tuple[int, int], baseline: tuple[int, int]) -> list[Decile]:
    now, before = _totals(series, window), _totals(series, baseline)
    n = now[0]
    [z] = z_by_window(series, [(window, baseline)])
    with np.errstate(divide="ignore", invalid="ignore"):
        observed, predicted, calibrated = now[[1, 2, 4]] / n
        change = observed - predicted - (before[1] - before[2]) / before[0]
        z_simple = change / np.sqrt(observed * (1 - observed) / n)
    columns = {"predicted": predicted, "observed": observed, "calibrated": calibrated, "z": z, "z_simple": z_simple}
    return [
        Decile(
            decile=decile,
            n=round(n[decile]),
            **{name: float(column[decile]) for name, column in columns.items() if np.isfinite(column[decile])},
        )
        for decile in range(DECILES)
    ]


def z_by_window(series: Series, comparisons: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> Iterator[Floats]:
    """`decile_z` for each (window, baseline), from one reading of the series."""
    spans = [(min(baseline[0], window[1] - NOISE_STEPS), window[1]) for window, baseline in comparisons]
    if not spans:
        return
    starts, stops = zip(*spans, strict=True)
    steps, sums = band_sums(series, min(starts), max(stops), DECILE_OF_BIN)
    for span, (window, baseline) in zip(spans, comparisons, strict=True):
        known = slice(*steps.searchsorted(span))
        yield decile_z(steps[known], sums[known], window, baseline)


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


def decile_z(steps: Ints, sums: Floats, window: tuple[int, int], baseline: tuple[int, int]) -> Floats:
    """`z` from (steps, 3, deciles) sums; NaN where there are too few pairs.

    Its error has both periods' sampling noise, widened where outcomes are shared, and the shocks common to all deciles.
    """
    periods = [sums[slice(*steps.searchsorted(period))] for period in (window, baseline)]
    now, before = (period.sum(axis=0) for period in periods)
    enough = np.minimum(now[PAIRS], before[PAIRS]) >= MIN_PAIRS
    if not enough.any():
        return np.full(DECILES, np.nan)
    n1, n0 = now[PAIRS] + TINY, before[PAIRS] + TINY
    spread = _spread(now + before)
    lengths = np.array([len(period) for period in periods])
    sharing, shocks = _measure_noise(sums, lengths)
    volumes = [period[:, PAIRS].sum(axis=1) for period in periods]
    lumpiness = [pairs @ pairs / pairs.sum() ** 2 for pairs in volumes]
    variance = spread * (sharing[0] / n1 + sharing[1] / n0) + spread**2 * (shocks @ lumpiness)
    return np.where(enough, (now[RESIDUAL] / n1 - before[RESIDUAL] / n0) / np.sqrt(variance), np.nan)


def _totals(series: Series, period: tuple[int, int]) -> Floats:
    return np.array([np.bincount(DECILE_OF_BIN, field, DECILES) for field in series.cells.total(BINS, *period)])


def _spread(sums: Floats) -> Floats:
    """The variance of one outcome in each decile."""
    forecast = np.clip((sums[POSITIVES] - sums[RESIDUAL]) / (sums[PAIRS] + TINY), 1e-6, 1 - 1e-6)
    rate = (sums[POSITIVES] + PRIOR_PAIRS * forecast) / (sums[PAIRS] + PRIOR_PAIRS)
    spread: Floats = rate * (1 - rate)
    return spread


def _measure_noise(sums: Floats, lengths: Ints) -> tuple[Floats, Floats]:
    """For periods of these lengths: how many pairs are worth one, and the common shocks' variance a step, in logits."""
    total = sums.sum(axis=0)
    information = sums[:, PAIRS] * _spread(total)
    step_information = information.sum(axis=1) + TINY
    excess = sums[:, RESIDUAL] - sums[:, PAIRS] * total[RESIDUAL] / (total[PAIRS] + TINY)
    cut = _break_in(excess / np.sqrt(information.mean(axis=0) + TINY))
    for part in (slice(0, cut), slice(cut, None)):
        excess[part] -= sums[part, PAIRS] * excess[part].sum(axis=0) / (sums[part, PAIRS].sum(axis=0) + TINY)
    level = excess.sum(axis=1) / step_information

    # What the common level leaves over shows shared outcomes, with many more degrees of freedom than it has itself.
    typical = information.mean(axis=0) + TINY
    left = (excess - information * level[:, None]) / np.sqrt(typical)
    copies = float(((information * (1 - information / step_information[:, None])).mean(axis=0) / typical).sum())
    sharing = np.ones(len(lengths))
    if copies > 0.5:
        energy = noise.running_energy(left).sum(axis=1, keepdims=True) / copies
        sharing += noise.inflation(energy, cut, lengths, _LOG_PRIOR, copies)[:, 0]

    unit = 1 / float(step_information.mean())
    scaled = level * np.sqrt(step_information * unit)
    floor = max(0.0, float(scaled.var()) / STRONGEST_SHOCK - unit)
    energy = noise.running_energy(scaled[:, None] / np.sqrt(unit + floor))
    whole = (1 + noise.inflation(energy, cut, lengths, _LOG_PRIOR)[:, 0]) * (unit + floor)
    return sharing, np.maximum(whole - sharing * unit, 0)


def _break_in(scores: Floats) -> int:
    """The row at which (steps, deciles) scores with mean zero plainly change, or 0."""
    if len(scores) < 2:
        return 0
    before = np.arange(1, len(scores))
    explained = (scores.cumsum(axis=0)[:-1] ** 2).sum(axis=1) * len(scores) / (before * before[::-1])
    slow = (scores**2).sum() - (np.diff(scores, axis=0) ** 2).sum() / 2  # the variance that outlasts a step
    is_clear = (
        explained.max() > CLEAR_BREAK * slow and explained.max() > BREAK_CHI_SQUARE * (scores**2).mean(axis=0).max()
    )
    return int(explained.argmax()) + 1 if is_clear else 0
