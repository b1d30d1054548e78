"""The default method: average over when calibration last changed, and over how.

Each hypothesis is "since some step, the fault has been of one family" and is weighted by how well it predicted each
step before seeing it (online change-point detection: Adams and MacKay, 2007). "Calibrated" is one of the families,
so a calibrated stream is left alone. A step enters as a quadratic log likelihood, so a period is a sum of steps.
"""

import numpy as np
from msgspec import Struct, field

from monitor.arrays import Floats
from monitor.calibration.families import AFTER_A_CHANGE, AT_FIRST, INNER_KNOTS, fit_families
from monitor.calibration.pairs import Pairs
from monitor.calibration.shocks import Shocks
from monitor.calibration.table import KNOTS, Curve
from monitor.stats.isotonic import isotonic
from monitor.sums.bins import sigmoid

CHANGE_CHANCE = 1 / 400  # at each step, beforehand
PERIODS = 8  # starting points kept
_LONGEST_GAP = 30  # steps of silence beyond which a change gets no likelier
_MOST_INFORMATION = 4000  # of a step, about 20,000 even bets: more would measure that step's quirks, not the pool
_YOUNG_STEPS = 60  # until then, the size of shocks is still being found out
_GATE_SHOCK_SHARE = 0.25  # the candidate has allowed for shocks in full already, so its test need not do so again
_TRAFFIC_KEPT = 0.95
_MERGE_POWER = 0.25  # how far belief, rather than even spacing, decides which starting points are kept
_PRIOR_PAIRS = 20.0  # how many pairs in a bin outweigh the candidate, in choosing where to measure curvature
_FARTHEST_PULL = 8.0  # logits: one wrong "certain" forecast asks for no more than this
_LEAST_SLOPE = 0.01  # of the table in logits, so that it keeps the order of forecasts
# Beyond the last inner knot the table keeps slope 1, as rare events need. It flattens as that knot is pulled in from
# the first of these many logits to the second: then "certain" is wrong too often for more nines to mean anything.
_TAIL_PULLS = (1.5, 3.5)

_SIZE = len(INNER_KNOTS)
_PLACES, _ONES = np.arange(_SIZE, dtype=np.float64), np.ones(_SIZE)


class Adaptive(Struct, tag="adaptive", array_like=True):
    # One row for each period, oldest first; all end at the newest step.
    starts: list[int] = []
    information: Floats = field(default_factory=lambda: np.zeros((0, _SIZE, _SIZE)))
    scores: Floats = field(default_factory=lambda: np.zeros((0, _SIZE)))
    log_odds: Floats = field(default_factory=lambda: np.zeros((0, len(AT_FIRST))))  # belief, less the log evidence
    traffic: Floats = field(default_factory=lambda: np.zeros(_SIZE))
    logits: Floats = field(default_factory=KNOTS.copy)
    shocks: Shocks = field(default_factory=Shocks)
    steps: int = 0
    allowed_for: Floats = field(default_factory=lambda: np.zeros(2))  # the largest shock variances while young
    shock_variance: float = 0.0  # for the gate
    candidate: Curve | None = None
    fitted_on: tuple[int, int] = (0, 0)  # steps [start, stop)

    def trial_is_over(self, step: int) -> bool:
        return True

    def learn(self, step: int, pairs: Pairs) -> None:
        hats = np.maximum(0, 1 - np.abs(np.interp(pairs.logit, INNER_KNOTS, _PLACES)[:, None] - _PLACES))
        self.traffic = _TRAFFIC_KEPT * self.traffic + pairs.n @ hats
        centre = float(self.traffic @ INNER_KNOTS / self.traffic.sum())
        information, scores = self._without_shocks(*self._likelihood(pairs, hats))

        chance = CHANGE_CHANCE * min(step + 1 - self.fitted_on[1], _LONGEST_GAP)
        newborn = np.log(chance * AFTER_A_CHANGE if self.starts else AT_FIRST)
        self.starts = [*self.starts, step]
        self.information = np.concatenate((self.information + information, information[None]))
        self.scores = np.concatenate((self.scores + scores, scores[None]))
        log_odds = np.concatenate((self.log_odds, newborn[None]))

        evidence, corrections = fit_families(self.information, self.scores, centre)
        log_belief = log_odds + evidence
        log_belief -= np.logaddexp.reduce(log_belief, axis=None)
        belief = np.exp(log_belief)
        self.logits = self._monotone(INNER_KNOTS + belief.ravel() @ corrections.reshape(-1, _SIZE))
        self.candidate = Curve.of_logits(self.logits)
        by_period = belief.sum(axis=1)
        self.fitted_on = self.starts[int(by_period.argmax())], step + 1
        self._keep_few(step, log_belief, evidence, by_period)

    def _likelihood(self, pairs: Pairs, hats: Floats) -> tuple[Floats, Floats]:
        """The step's log likelihood, with its true gradient at the candidate and its mean curvature from there."""
        logits = np.interp(pairs.logit, KNOTS, self.logits)
        q = sigmoid(logits)
        residuals = pairs.positives - pairs.n * q
        seen = (q + residuals / (pairs.n + _PRIOR_PAIRS)).clip(1e-15, 1 - 1e-15)
        distance = np.log(seen / (1 - seen)) - logits
        per_pair = np.divide(seen - q, distance, out=q * (1 - q), where=np.abs(distance) > 1e-4)
        effective_weight = min(pairs.effective_weight, _MOST_INFORMATION / float(pairs.n @ per_pair))
        curvature = effective_weight * np.maximum(pairs.n * per_pair, np.abs(residuals) / _FARTHEST_PULL)
        information = (hats.T * curvature) @ hats
        return information, effective_weight * residuals @ hats + information @ (self.logits[1:-1] - INNER_KNOTS)

    def _without_shocks(self, information: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Integrate out a shock to the step's level and one to its tilt, which are orthogonal."""
        by_knot = information.sum(axis=0)
        directions = np.array([_ONES, INNER_KNOTS - by_knot @ INNER_KNOTS / by_knot.sum()])
        overlap = directions @ information
        curvature, pull = (overlap * directions).sum(axis=1) + 1e-6, directions @ scores
        variances = self.shocks.observe(pull / curvature, 1 / curvature)
        self.shock_variance = _GATE_SHOCK_SHARE * float(variances[0])
        self.steps += 1
        if self.steps < _YOUNG_STEPS:
            self._trust_less(directions, variances)
        explained = overlap.T * (variances / (1 + variances * curvature))
        return information - explained @ overlap, scores - explained @ pull

    def _trust_less(self, directions: Floats, variances: Floats) -> None:
        """Shocks have turned out larger than the first steps allowed for: give each period the difference too."""
        lengths = np.minimum(self.fitted_on[1] - np.array(self.starts), self.steps)
        for direction, more in zip(directions, np.maximum(variances - self.allowed_for, 0), strict=True):
            overlap = self.information @ direction
            explained = overlap * (more / (lengths + more * overlap @ direction))[:, None]
            self.scores = self.scores - explained * (self.scores @ direction)[:, None]
            self.information = self.information - explained[:, :, None] * overlap[:, None]
        self.allowed_for = np.maximum(variances, self.allowed_for)

    def _monotone(self, logits: Floats) -> Floats:
        rise = _LEAST_SLOPE * INNER_KNOTS
        level = logits - rise
        if (level[1:] < level[:-1]).any():
            weights = self.traffic / self.traffic.sum() + 1e-6  # knots that no forecast comes near give way
            logits = isotonic(level * weights, weights) + rise
        reach = KNOTS[-1] - KNOTS[-2]
        low, high = reach * np.interp(
            (logits[0] - INNER_KNOTS[0], INNER_KNOTS[-1] - logits[-1]), _TAIL_PULLS, (1, _LEAST_SLOPE)
        )
        return np.concatenate(([logits[0] - low], logits, [logits[-1] + high]))

    def _keep_few(self, step: int, log_belief: Floats, evidence: Floats, by_period: Floats) -> None:
        """Merge the two neighbouring periods that are most alike and least believed."""
        self.log_odds = log_belief - evidence
        if len(self.starts) <= PERIODS:
            return
        log_age = np.log(step + 1 - np.array(self.starts))
        cost = (log_age[:-1] - log_age[1:]) * np.minimum(by_period[:-1], by_period[1:]) ** _MERGE_POWER
        older = int(cost.argmin())
        kept, dropped = (older, older + 1) if by_period[older] >= by_period[older + 1] else (older + 1, older)
        self.log_odds[kept] = np.logaddexp(log_belief[kept], log_belief[dropped]) - evidence[kept]
        rest = [period for period in range(len(self.starts)) if period != dropped]
        self.starts = [self.starts[period] for period in rest]
        rows = np.array(rest)
        self.information, self.scores = self.information.take(rows, 0), self.scores.take(rows, 0)
        self.log_odds = self.log_odds.take(rows, 0)
