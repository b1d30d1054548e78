"""What a pool should be served, step by step: score the candidate, promote it if it has earned that, then learn."""

from msgspec import Struct, field, structs

from monitor.arrays import Floats
from monitor.calibration.adaptive import Adaptive
from monitor.calibration.classic import FIRST_WEEK_SHARE, WEEK_STEPS, Classic
from monitor.calibration.gate import FIRST_LEAD, NEXT_LEAD, USEFUL_MOVE, Gate, blend
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import IDENTITY, KNOTS, Curve, Table

LARGEST_MOVE = 0.05  # root mean square, in probability, of one adaptive promotion
_RAW = Curve.of_logits(KNOTS)  # the identity, but for never giving exactly 0 or 1


class Choice(Struct, array_like=True):
    """A table that passed the gate, and the trial that it passed."""

    curve: Curve
    fitted_on: tuple[int, int]
    briers: Floats
    trial: Floats


class Refit(Struct, array_like=True):
    learner: Adaptive | Classic
    gate: Gate = field(default_factory=Gate)
    incumbent: Curve = Curve()
    choice: Choice | None = None  # the newest, until it is published
    unblended: Choice | None = None  # a classic table in its first week
    unblended_at: int = 0

    def advance(self, step: int, pairs: Pairs, candidate: Table | None, promote: bool, take_effect: bool) -> None:
        """`candidate` is the learner's. Without `take_effect`, a choice is only a proposal and the incumbent stays."""
        if candidate:
            self.gate.score(pairs, self.incumbent.table(), candidate, self.learner.shock_variance)
        if promote and self.unblended and step >= self.unblended_at:
            self.choice, self.incumbent, self.unblended = self.unblended, self.unblended.curve, None
        if promote and candidate and self.learner.trial_is_over(step):
            self._consider(step, candidate, take_effect)
        self.learner.learn(step, pairs)

    def _consider(self, step: int, candidate: Table, take_effect: bool) -> None:
        gate, curve, incumbent = self.gate, self.learner.candidate, self.incumbent.table()
        if curve is None or not gate.is_ahead(FIRST_LEAD if self.incumbent in (Curve(), _RAW) else NEXT_LEAD):
            return
        points, logits = gate.distance(incumbent, candidate)
        if logits < USEFUL_MOVE:
            return
        gate.lead, briers = 0.0, gate.briers
        if not gate.beats_raw:
            if gate.distance(IDENTITY, candidate)[0] > points / 2:
                return
            # The candidate is well on its way back to raw forecasts, and they did better still.
            curve, briers, points = _RAW, briers[[0, 1, 0]], gate.distance(incumbent, IDENTITY)[0]
        self.choice = whole = Choice(curve, self.learner.fitted_on, briers, gate.trial)
        if not take_effect:
            return
        share = LARGEST_MOVE / points
        if isinstance(self.learner, Classic):
            share, self.unblended, self.unblended_at = FIRST_WEEK_SHARE, whole, step + WEEK_STEPS
        self.incumbent = blend(incumbent, curve, share)
        self.choice = structs.replace(whole, curve=self.incumbent)

    def serve(self, curve: Curve) -> None:
        """Somebody else has decided what is served: candidates must now beat that."""
        self.incumbent, self.choice, self.unblended, self.gate.lead = curve, None, None, 0.0


def new_refit(method: str, incumbent: Curve) -> Refit:
    return Refit(Adaptive() if method == "adaptive" else Classic(isotonic=method == "isotonic"), incumbent=incumbent)
