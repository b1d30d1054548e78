"""The default method: average over when calibration last changed, and over how."""

from dataclasses import dataclass, field
from itertools import pairwise
from math import log

import numpy as np
from msgspec import Struct
from msgspec import field as stored

from monitor.arrays import Floats
from monitor.calibration.families import CALIBRATED, FAMILIES, Families
from monitor.calibration.likelihood import (
    INNER_KNOTS,
    SIZE,
    TERMS,
    about_raw,
    level_and_tilt,
    quadratics,
    terms_of,
    without_shocks,
)
from monitor.calibration.pairs import Pairs
from monitor.calibration.shocks import Shocks
from monitor.calibration.table import KNOTS, LEAST_SLOPE, Curve
from monitor.stats.isotonic import isotonic


class AdaptiveState(Struct, tag="adaptive", array_like=True):
    # One row for each period, oldest first. All end at the last refit.
    starts: list[int] = []
    information: Floats = stored(default_factory=lambda: np.zeros((0, SIZE, SIZE)))
    scores: Floats = stored(default_factory=lambda: np.zeros((0, SIZE)))
    log_odds: Floats = stored(default_factory=lambda: np.zeros((0, FAMILIES)))  # belief, less the log evidence
    # One row for each step since the last refit.
    steps: list[int] = []
    terms: Floats = stored(default_factory=lambda: np.zeros((0, TERMS)))
    # What the last refit left.
    recent: Floats = stored(default_factory=lambda: np.zeros((0, 2, 2)))  # `level_and_tilt` of the newest steps
    shocks: Floats = stored(default_factory=lambda: np.zeros(2))  # the variance that they add to the level and the tilt
    allowed_for: Floats = stored(default_factory=lambda: np.zeros(2))  # the most that those have been
    doubt: float = 1.0  # about the variance of the candidate's level, in logits
    logits: Floats = stored(default_factory=KNOTS.copy)
    candidate: Curve | None = None
    fitted_on: tuple[int, int] = (0, 0)  # steps [start, stop)

    @property
    def shock_variance(self) -> float:
        return float(self.shocks[0])


@dataclass
class Adaptive:
    """Bayesian online change-point detection (Adams and MacKay, 2007) over families of faults.

    Each hypothesis is "since some step, the fault has been of one family". Its weight is its prior, times how well the
    steps before its start were predicted, times the evidence of the steps since. The candidate is the weighted mean of
    the hypotheses' corrections. "Calibrated" is one of the families, so a calibrated stream is left alone.

    A refit is costly, so steps wait until they would move the candidate: until their chi-square in level and tilt,
    times their *sway*, reaches `refit_move`. The sway is their information times the candidate's variance, plus the
    chance of a change among them. The wait also ends at a step that alone overcomes the odds against a change, and
    after `longest_wait` steps.

    prior_pairs: see `terms_of`.
    change_chance: of a change at each step, beforehand.
    periods: how many starting points are kept.
    young_steps: until then the size of shocks is still being found out, and the steps before are discounted for it.
    tail_pulls: the table has slope 1 beyond its last inner knot, as rare events need. It flattens as that knot is
    pulled in from the first of these many logits to the second, for then "certain" is too often wrong.

    >>> from monitor.sums.bins import bin_of
    >>> sums = np.tile([[1000.0], [700.0], [900.0], [1000.0]], 30)  # forecasts of 0.9 come true 7 times in 10
    >>> learner, pairs = Adaptive(), Pairs.of_sums(np.arange(30), np.full(30, bin_of(np.array(0.9))), sums)
    >>> while pairs:
    ...     pairs = pairs[learner.learn(pairs) :]
    >>> round(learner.state.candidate.table()(0.9), 2)
    0.7
    """

    state: AdaptiveState = field(default_factory=AdaptiveState)
    families: Families = Families()
    shocks: Shocks = Shocks()
    prior_pairs: float = 5.0
    change_chance: float = 1 / 500
    periods: int = 5
    refit_move: float = 0.25
    longest_wait: int = 32
    young_steps: int = 60
    tail_pulls: tuple[float, float] = (1.5, 3.5)

    def may_promote(self, step: int) -> bool:
        return True

    def learn(self, pairs: Pairs) -> int:
        state = self.state
        waiting = len(state.steps)
        pairs = pairs[: self.longest_wait - waiting]
        terms = np.concatenate((state.terms, terms_of(pairs, state.logits, self.prior_pairs)))
        along = level_and_tilt(terms)
        along /= 1 + along[:, 1:] * state.shocks
        running = along.cumsum(axis=0)
        sway = running[:, 1, 0] * state.doubt + self.change_chance * np.arange(1, len(terms) + 1)
        has_moved = _chi_square(running) * sway >= (self.refit_move if state.candidate else 0)
        has_moved |= _chi_square(along) > -2 * log(self.change_chance)
        has_moved[self.longest_wait - 1 :] = True
        has_moved[:waiting] = False
        size = int(has_moved.argmax()) + 1 if has_moved.any() else len(terms)
        state.steps = state.steps + pairs.steps[: size - waiting].tolist()
        state.terms = terms[:size]
        if has_moved[size - 1]:
            # A change may have come with the first of these steps, or with the one from which they are most surprising.
            later = [int(_chi_square(running[size - 1] - running[: size - 1]).argmax()) + 1] if size > 1 else []
            self._refit([0, *later])
        return size - waiting

    def _refit(self, firsts: list[int]) -> None:
        """Add the waiting steps to every period, and begin a new period at each of these places among them."""
        state = self.state
        terms = about_raw(state.terms, state.logits)
        self._measure_shocks(terms)
        lengths = np.array([[stop - start] for start, stop in pairwise([*firsts, len(terms)])])
        information, scores = without_shocks(*quadratics(np.add.reduceat(terms, firsts)), state.shocks / lengths)

        stop = state.steps[-1] + 1
        prior = np.multiply(self.families.after_a_change, self.change_chance * len(terms) / len(firsts))
        log_odds = np.log(np.array([prior if state.starts else self.families.at_first] * len(firsts)))
        if len(firsts) > 1:  # the steps before the later start were predicted about as well as the candidate did it
            correction = state.logits[1:-1] - INNER_KNOTS
            log_odds[1] += (scores[0] - information[0] @ correction / 2) @ correction
            information[0] += information[1]
            scores[0] += scores[1]
        state.starts = state.starts + [state.steps[first] for first in firsts]
        state.information = np.concatenate((state.information + information[0], information))
        state.scores = np.concatenate((state.scores + scores[0], scores))
        state.log_odds = np.concatenate((state.log_odds, log_odds))
        state.steps = []
        state.terms = state.terms[:0]
        self._weigh(stop)

    def _measure_shocks(self, terms: Floats) -> None:
        state = self.state
        state.recent = np.concatenate((state.recent, level_and_tilt(terms)))[-self.shocks.steps :]
        state.shocks = self.shocks.variance(state.recent[:, 0] / state.recent[:, 1], state.recent[:, 1])
        more = np.maximum(state.shocks - state.allowed_for, 0)
        if state.starts and len(state.recent) < self.young_steps and more.any():
            ages = np.clip(state.fitted_on[1] - np.array(state.starts), 1, len(state.recent))
            state.information, state.scores = without_shocks(state.information, state.scores, more / ages[:, None])
        state.allowed_for = state.allowed_for + more

    def _weigh(self, stop: int) -> None:
        """Weigh the hypotheses, set the candidate, and keep only the periods that matter most."""
        state = self.state
        traffic = np.abs(state.information.sum(axis=(0, 1))) + 1e-12  # by knot
        traffic /= traffic.sum()
        evidence, corrections = self.families.fit(state.information, state.scores, float(traffic @ INNER_KNOTS))
        log_belief = state.log_odds + evidence
        log_belief -= np.logaddexp.reduce(log_belief, axis=None)
        belief = np.exp(log_belief)
        by_period = belief.sum(axis=1)
        state.logits = self._monotone(INNER_KNOTS + belief.ravel() @ corrections.reshape(-1, SIZE), traffic)
        state.candidate = Curve.of_logits(state.logits)
        state.fitted_on = state.starts[int(by_period.argmax())], stop
        precisions = state.information.sum(axis=(1, 2)) + self.families.level_sd**-2
        state.doubt = float((by_period - belief[:, CALIBRATED]) @ (1 / precisions))

        kept = self._merge_periods(
            [log(max(stop - start, 1)) for start in state.starts], by_period.tolist(), log_belief
        )
        state.starts = [state.starts[period] for period in kept]
        state.information = state.information.take(kept, 0)
        state.scores = state.scores.take(kept, 0)
        state.log_odds = (log_belief - evidence).take(kept, 0)

    def _monotone(self, logits: Floats, traffic: Floats) -> Floats:
        """Logits at all KNOTS that rise, from those at the inner ones."""
        rise = LEAST_SLOPE * INNER_KNOTS
        level = logits - rise
        if (level[1:] < level[:-1]).any():
            weights = traffic + 1e-6  # knots that no forecast comes near give way
            logits = isotonic(level * weights, weights) + rise
        pulls = logits[0] - INNER_KNOTS[0], INNER_KNOTS[-1] - logits[-1]
        low, high = (KNOTS[-1] - KNOTS[-2]) * np.interp(pulls, self.tail_pulls, (1, LEAST_SLOPE))
        return np.concatenate(([logits[0] - low], logits, [logits[-1] + high]))

    def _merge_periods(self, log_ages: list[float], beliefs: list[float], log_belief: Floats) -> list[int]:
        """The periods to keep. Of two neighbours that are alike and little believed, one takes the other's belief."""
        kept = list(range(len(beliefs)))

        def cost(neighbours: tuple[int, int]) -> float:
            older, newer = neighbours
            return (log_ages[older] - log_ages[newer]) * min(beliefs[older], beliefs[newer])

        while len(kept) > self.periods:
            dropped, heir = sorted(min(pairwise(kept), key=cost), key=beliefs.__getitem__)
            log_belief[heir] = np.logaddexp(log_belief[heir], log_belief[dropped])
            beliefs[heir] += beliefs[dropped]
            kept.remove(dropped)
        return kept


def _chi_square(along: Floats) -> Floats:
    """Of each row of `level_and_tilt`."""
    squares: Floats = (along[:, 0] ** 2 / (along[:, 1] + 1e-12)).sum(axis=1)
    return squares
