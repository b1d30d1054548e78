"""The ways in which forecasts go wrong, as normal priors on the correction in logits at each knot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.arrays import Floats
from monitor.calibration.likelihood import INNER_KNOTS, SIZE

FAMILIES = 6
CALIBRATED = 0  # the first of them
_LINE = np.array([np.ones(SIZE), INNER_KNOTS])
_LINE_PRODUCTS = np.kron(_LINE, _LINE)


@dataclass(frozen=True)
class Families:
    first: tuple[float, ...] = (0.5, 0.1, 0.12, 0.1, 0.03, 0.15)
    later: tuple[float, ...] = (0.2, 0.22, 0.22, 0.1, 0.1, 0.16)
    level_sd: float = 0.45
    slope_sd: float = 0.3
    temperature_mean: float = -0.25
    weakened_mean: float = -0.7
    weakened_sd: float = 0.35
    weakened_level: float = 0.225
    wiggle_sd: float = 0.35
    wiggle_length: float = 1.2
    sure_logit: float = 2.75
    sure_sd: float = 0.6

    @cached_property
    def at_first(self) -> Floats:
        return np.array(self.first)

    @cached_property
    def after_a_change(self) -> Floats:
        return np.array(self.later)

    @cached_property
    def _curve(self) -> tuple[Floats, float]:
        distance = np.abs(INNER_KNOTS[:, None] - INNER_KNOTS) * np.sqrt(3) / self.wiggle_length
        tails = np.maximum(np.array([INNER_KNOTS, -INNER_KNOTS]) - self.sure_logit, 0)
        lines = np.array([self.level_sd * _LINE[0], self.slope_sd * INNER_KNOTS, *(self.sure_sd * tails)])
        covariance = lines.T @ lines + self.wiggle_sd**2 * (1 + distance) * np.exp(-distance)
        return np.linalg.inv(covariance), float(np.linalg.slogdet(covariance)[1]) / 2

    def fit(self, information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
        line_evidence, lines = self._fit_lines(information, scores, centre)
        prior_precision, prior_scale = self._curve
        precision = information + prior_precision
        curves = np.linalg.solve(precision, scores[:, :, None])[:, :, 0]
        log_scale = np.log(np.linalg.cholesky(precision).diagonal(axis1=1, axis2=2)).sum(axis=1) + prior_scale
        curve_evidence = (curves * scores).sum(axis=1) / 2 - log_scale
        evidence = np.concatenate((line_evidence, curve_evidence[:, None]), axis=1)
        return evidence, np.concatenate((lines, curves[:, None]), axis=1)

    def _fit_lines(self, information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
        def about(slope: float) -> tuple[float, float]:
            return -centre * slope, slope

        families = np.array(
            [
                [(0, 0), (0, 0), (0, 0)],
                [(0, 0), (self.level_sd, 0), (0, 0)],
                [(0, self.temperature_mean), (0, self.slope_sd), (0, 0)],
                [(0, 0), (self.level_sd, 0), about(self.slope_sd)],
                [about(self.weakened_mean), about(self.weakened_sd), (self.weakened_level, 0)],
            ]
        )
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
