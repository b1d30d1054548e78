"""What a pool should be served: score the candidate on new steps, promote it if it has earned that, and learn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from msgspec import Struct, structs
from msgspec import field as stored

from monitor.arrays import Floats
from monitor.calibration.adaptive import Adaptive, AdaptiveState
from monitor.calibration.classic import WEEK_STEPS, Classic, ClassicState
from monitor.calibration.gate import Gate, GateState
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import IDENTITY, KNOTS, Curve, blend

_RAW = Curve.of_logits(KNOTS)  # the identity, but for never giving exactly 0 or 1


LearnerState = AdaptiveState | ClassicState
_LEARNERS: dict[type, Callable[[Any], "Learner"]] = {AdaptiveState: Adaptive, ClassicState: Classic}
_NEW_STATES: dict[str, Callable[[], LearnerState]] = {  # by `calibration.method`
    "adaptive": AdaptiveState,
    "isotonic": partial(ClassicState, isotonic=True),
    "platt": partial(ClassicState, isotonic=False),
    "none": partial(ClassicState, isotonic=False),  # it is never taught
}


class Learner(Protocol):
    @property
    def state(self) -> LearnerState:
        """What is stored, with the `candidate`, the steps that it was `fitted_on` and the `shock_variance`."""

    def learn(self, pairs: Pairs) -> int:
        """Take steps, up to and including the first that leads to a refit. Returns how many it took.

        A refit sets a new `candidate`. The result must not depend on how the steps are divided among calls.
        """

    def may_promote(self, step: int) -> bool:
        """Whether the candidate's trial is long enough after this step."""


class Choice(Struct, array_like=True):
    """A table that passed the gate, and the trial that it passed."""

    curve: Curve
    fitted_on: tuple[int, int]
    briers: Floats
    trial: Floats


class RefitState(Struct, array_like=True):
    learner: LearnerState
    gate: GateState = stored(default_factory=GateState)
    incumbent: Curve = Curve()
    choice: Choice | None = None  # the newest, until it is published
    unblended: Choice | None = None  # a classic table in its first week
    unblended_at: int = 0
    is_refused: bool = False  # the candidate was ahead, and not worth serving

    @classmethod
    def new(cls, method: str, incumbent: Curve) -> "RefitState":
        return cls(_NEW_STATES[method](), incumbent=incumbent)


@dataclass
class Refit:
    """A learner behind a gate.

    first_lead, next_lead: the nats by which candidates must lead to replace raw forecasts, and another table.
    useful_move: the smallest change worth a version, in logits. It is about half a point of probability.
    largest_move: the most that one adaptive promotion changes, in probability. Both are root mean squares.
    first_week_share: of a new classic table, which is blended with the old one.
    """

    state: RefitState
    first_lead: float = 2.5
    next_lead: float = 0.1
    useful_move: float = 0.02
    largest_move: float = 0.05
    first_week_share: float = 0.7
    learner: Learner = field(init=False)

    def __post_init__(self) -> None:
        self.learner = _LEARNERS[type(self.state.learner)](self.state.learner)
        self.gate = Gate(self.state.gate)

    def advance(self, pairs: Pairs, promote: bool, take_effect: bool) -> int:
        """Take steps, up to and including the first that leads to a refit or a choice. Returns how many it took.

        Without `take_effect`, a choice is only a proposal and the incumbent stays.
        """
        state, learned = self.state, self.learner.state
        candidate, fitted_on = learned.candidate, learned.fitted_on
        if candidate is None:
            return self.learner.learn(pairs)
        trials = self.gate.score(pairs, state.incumbent.table(), candidate.table())
        needed = self.first_lead if state.incumbent in (Curve(), _RAW) else self.next_lead
        contenders = enumerate(trials if promote and not state.is_refused else (), 1)
        ahead = (n for n, trial in contenders if trial.is_ahead(needed))
        decisive = next((n for n in ahead if self.learner.may_promote(int(pairs.steps[n - 1]))), None)

        taken = self.learner.learn(pairs[:decisive])
        self.gate.count(pairs[:taken], trials[taken - 1])
        step = int(pairs.steps[taken - 1])
        if promote and state.unblended and step >= state.unblended_at:
            state.choice = state.unblended
            state.incumbent = state.unblended.curve
            state.unblended = None
        if taken == decisive:
            state.is_refused = not self._choose(candidate, fitted_on, step, take_effect)
        state.is_refused &= learned.candidate is candidate
        return taken

    def _choose(self, curve: Curve, fitted_on: tuple[int, int], step: int, take_effect: bool) -> bool:
        """Make a choice of a candidate that is ahead, unless it changes too little or raw forecasts did better."""
        state, incumbent = self.state, self.state.incumbent.table()
        points, logits = self.gate.distance(incumbent, curve.table())
        if logits < self.useful_move:
            return False
        state.gate.lead = 0.0
        briers = state.gate.briers
        if briers[2] >= briers[0]:
            if self.gate.distance(IDENTITY, curve.table())[0] > points / 2:
                return False
            # The candidate is well on its way back to raw forecasts, and they did better still.
            curve = _RAW
            briers = briers[[0, 1, 0]]
            points = self.gate.distance(incumbent, IDENTITY)[0]
        state.choice = whole = Choice(curve, fitted_on, briers, state.gate.trial)
        if take_effect:
            share = self.largest_move / points
            if isinstance(self.learner, Classic):
                share = self.first_week_share
                state.unblended = whole
                state.unblended_at = step + WEEK_STEPS
            state.incumbent = blend(incumbent, curve, share)
            state.choice = structs.replace(whole, curve=state.incumbent)
        return True

    def serve(self, curve: Curve) -> None:
        """Somebody else has decided what is served: candidates must now beat that."""
        state = self.state
        state.incumbent = curve
        state.choice = state.unblended = None
        state.is_refused = False
        state.gate.lead = 0.0
