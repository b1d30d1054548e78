"""The ways in which forecasts go wrong, as Gaussian priors on the correction in logits at each knot.

A simple fault is learned from fewer pairs than a general curve, so each has a family of its own.
"""

import numpy as np

from monitor.arrays import Floats
from monitor.calibration.table import KNOTS

INNER_KNOTS = KNOTS[1:-1]
_ONE = np.ones_like(INNER_KNOTS)

# Belief in: calibrated, a wrong level, a wrong temperature, a wrong line, weakened resolution, any smooth curve.
AT_FIRST = np.array([0.5, 0.1, 0.12, 0.1, 0.03, 0.15])
AFTER_A_CHANGE = np.array([0.2, 0.22, 0.22, 0.1, 0.1, 0.16])

_LEVEL_SD = 0.45
_TEMPERATURE_MEAN, _TEMPERATURE_SD = -0.25, 0.3  # change of slope about p = 0.5; overconfidence is the commoner fault
_SLOPE_SD = 0.3
_WEAKENED_MEAN, _WEAKENED_SD = -0.7, 0.35  # change of slope about the mean forecast
_WIGGLE_SD, _WIGGLE_LENGTH = 0.35, 1.2  # a Matérn 3/2 process over raw logits
_SURE_LOGIT, _SURE_SLOPE_SD = 2.75, 0.6  # beyond 94%, stated confidence often means nothing more


def _curve_factors() -> Floats:
    distance = np.abs(INNER_KNOTS[:, None] - INNER_KNOTS) * np.sqrt(3) / _WIGGLE_LENGTH
    tails = np.maximum(np.array([INNER_KNOTS, -INNER_KNOTS]) - _SURE_LOGIT, 0)
    lines = np.array([_LEVEL_SD * _ONE, _SLOPE_SD * INNER_KNOTS, *(_SURE_SLOPE_SD * tails)])
    return np.linalg.cholesky(lines.T @ lines + _WIGGLE_SD**2 * (1 + distance) * np.exp(-distance))


_CURVE_FACTORS = _curve_factors()
_CURVE_PRECISION = np.linalg.inv(_CURVE_FACTORS @ _CURVE_FACTORS.T)
_CURVE_LOG_SCALE = float(np.log(_CURVE_FACTORS.diagonal()).sum())


def fit_families(information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
    """For each period and family: the log evidence against "calibrated", and the correction (posterior mean).

    A period's log likelihood of a correction c is `scores·c - c·information·c / 2`. `centre` is the mean raw logit.
    """
    line_evidence, lines = _fit_lines(information, scores, centre)
    precision = information + _CURVE_PRECISION
    curves = np.linalg.solve(precision, scores[:, :, None])[:, :, 0]
    log_scale = np.log(np.linalg.cholesky(precision).diagonal(axis1=1, axis2=2)).sum(axis=1) + _CURVE_LOG_SCALE
    curve_evidence = (curves * scores).sum(axis=1) / 2 - log_scale
    evidence = np.concatenate((line_evidence, curve_evidence[:, None]), axis=1)
    return evidence, np.concatenate((lines, curves[:, None]), axis=1)


def _line_families(centre: float) -> Floats:
    """Each family is mean + u·first + v·second, for standard normal u and v; each row is (level, slope)."""
    pivot = np.array([-centre, 1])
    return np.array(
        [
            [(0, 0), (0, 0), (0, 0)],
            [(0, 0), (_LEVEL_SD, 0), (0, 0)],
            [(0, _TEMPERATURE_MEAN), (0, _TEMPERATURE_SD), (0, 0)],
            [(0, 0), (_LEVEL_SD, 0), _SLOPE_SD * pivot],
            [_WEAKENED_MEAN * pivot, _WEAKENED_SD * pivot, (_LEVEL_SD / 2, 0)],
        ]
    )


_LINE = np.array([_ONE, INNER_KNOTS])
_LINE_PRODUCTS = np.kron(_LINE, _LINE)
_FAMILIES, _FAMILIES_PER_CENTRE = _line_families(0), _line_families(1) - _line_families(0)


def _fit_lines(information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
    families = _FAMILIES + centre * _FAMILIES_PER_CENTRE
    terms = families.transpose(1, 0, 2)
    # Laid out so that each product is one matrix multiplication, and not one for each period and family.
    products = (terms[:, None, :, :, None] * terms[:, :, None]).reshape(-1, 4)
    by_line = _LINE_PRODUCTS @ information.reshape(len(scores), -1).T
    h = (products @ by_line).reshape(3, 3, len(families), -1)
    at_mean, first, second = terms @ (_LINE @ scores.T)
    first, second, first_h, second_h = first - h[0, 1], second - h[0, 2], 1 + h[1, 1], 1 + h[2, 2]
    determinant = first_h * second_h - h[1, 2] ** 2
    u, v = (second_h * first - h[1, 2] * second) / determinant, (first_h * second - h[1, 2] * first) / determinant
    evidence = at_mean + (u * first + v * second - h[0, 0] - np.log(determinant)) / 2
    lines = terms[0] + u.T[..., None] * terms[1] + v.T[..., None] * terms[2]
    return evidence.T, (lines.reshape(-1, 2) @ _LINE).reshape(len(scores), len(families), -1)
