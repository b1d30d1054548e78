"""The ways in which forecasts go wrong, as normal priors on the correction in logits at each knot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.arrays import Array, Floats
from monitor.calibration.likelihood import INNER_KNOTS, LINE

FAMILIES = 5  # calibrated, a wrong level, a wrong temperature, weakened resolution, and any smooth curve
CALIBRATED = 0
_LINE_PRODUCTS = np.kron(LINE, LINE)


@dataclass(frozen=True)
class Families:
    """A simple fault is learned from fewer pairs than a general curve, so each has a family of its own.

    at_first, after_a_change: the chance of each family.
    temperature_mean: the change of slope about p = 0.5. Overconfidence is the commoner fault.
    weakened_mean: the change of slope about the mean forecast.
    wiggle_sd, wiggle_logits: the size and length of a Matérn 3/2 process, which the curve adds to any line.
    sure_logit, sure_sd: beyond 94%, stated confidence often means nothing more, so the curve's slope is freer there.

    >>> from monitor.calibration.likelihood import SIZE
    >>> information = 100 * np.eye(SIZE)[None]
    >>> evidence, corrections = Families().fit(information, information @ np.full(SIZE, 0.5), centre=0)
    >>> int(evidence.argmax()), corrections[0, 1, :3].round(2).tolist()  # a wrong level
    (1, [0.5, 0.5, 0.5])
    """

    at_first: tuple[float, ...] = (0.5, 0.1, 0.12, 0.03, 0.25)
    after_a_change: tuple[float, ...] = (0.2, 0.22, 0.22, 0.1, 0.26)
    level_sd: float = 0.45
    slope_sd: float = 0.3
    temperature_mean: float = -0.25
    weakened_mean: float = -0.7
    wiggle_sd: float = 0.35
    wiggle_logits: float = 1.2
    sure_logit: float = 2.75
    sure_sd: float = 0.6

    def lines(self, centre: float) -> Floats:
        """All families but the last: a mean and two terms that have standard normal weights, each as (level, slope)."""
        weakened = [(-centre * slope, slope) for slope in (self.weakened_mean, self.slope_sd)]
        return np.array(
            [
                [(0, 0), (0, 0), (0, 0)],
                [(0, 0), (self.level_sd, 0), (0, 0)],
                [(0, self.temperature_mean), (0, self.slope_sd), (0, 0)],
                [*weakened, (self.level_sd / 2, 0)],
            ]
        )

    @cached_property
    def curve_covariance(self) -> Floats:
        distance = np.abs(INNER_KNOTS[:, None] - INNER_KNOTS) * np.sqrt(3) / self.wiggle_logits
        tails = np.maximum(np.array([INNER_KNOTS, -INNER_KNOTS]) - self.sure_logit, 0)
        terms = np.vstack((LINE * [[self.level_sd], [self.slope_sd]], self.sure_sd * tails))
        covariance: Floats = terms.T @ terms + self.wiggle_sd**2 * (1 + distance) * np.exp(-distance)
        return covariance

    @cached_property
    def _curve_precision(self) -> tuple[Array, float]:
        """With its log determinant."""
        return np.linalg.inv(self.curve_covariance), -float(np.linalg.slogdet(self.curve_covariance)[1])

    def fit(self, information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
        """For each quadratic and family: the log evidence against "calibrated", and the posterior mean correction.

        For a prior of precision P about 0, the mean is `m = (information + P)⁻¹ scores`, and the log evidence is
        `(scores·m + log det P - log det (information + P)) / 2`. `centre` is the mean raw logit.
        """
        line_evidence, lines = self._fit_lines(information, scores, centre)
        prior_precision, prior_log_det = self._curve_precision
        precision = information + prior_precision
        curves = np.linalg.solve(precision, scores[:, :, None]).mT
        curve_evidence = (np.vecdot(curves[:, 0], scores) + prior_log_det - np.linalg.slogdet(precision)[1]) / 2
        return np.concatenate((line_evidence, curve_evidence[:, None]), axis=1), np.concatenate((lines, curves), axis=1)

    def _fit_lines(self, information: Floats, scores: Floats, centre: float) -> tuple[Floats, Floats]:
        """The same, for the two weights of each family of lines."""
        terms = self.lines(centre)
        along_line = (information.reshape(len(scores), -1) @ _LINE_PRODUCTS.T).reshape(-1, 1, 2, 2)
        products = terms @ along_line @ terms.mT  # (quadratics, families, 3, 3)
        pulls = (terms @ (scores @ LINE.T)[:, None, :, None])[..., 0]
        precision = products[..., 1:, 1:] + np.eye(2)
        pull = pulls[..., 1:] - products[..., 0, 1:]
        weights = np.linalg.solve(precision, pull[..., None])
        gain = np.vecdot(weights[..., 0], pull) - products[..., 0, 0] - np.linalg.slogdet(precision)[1]
        return pulls[..., 0] + gain / 2, (terms[:, 0] + (weights * terms[:, 1:]).sum(axis=-2)) @ LINE
