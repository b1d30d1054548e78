"""One stream of a pool: whether its pairs are fit to learn from, and whether the pool's table is good for it."""

from msgspec import Struct

from monitor.stats.logistic import NOTHING

LEAST_COVERAGE = 0.5  # below it, the forecasts that get outcomes may be unlike the rest
IMPROBABLE_RUN = 10.0  # outcomes of a class that were due and did not come: by chance, one run in 20,000
HARM_LIMIT = 4.0  # nats of log loss against raw forecasts, beyond which a stream is served raw
_FORGIVEN = 0.03  # nats a step, so that a stream comes back once the table makes no difference to it
_NOTABLE_GAP = 0.05  # the share of missing outcomes from which it is asked which class they are
_COVERAGE_KEPT, _RATE_KEPT, _GAIN_KEPT = 0.9, 0.98, 0.8  # at each step


class Member(Struct, array_like=True):
    learned: int | None = None  # the newest step read
    pairs: float = 0.0  # up to that step, when it was read
    resolved: float = 0.0  # of recent steps
    emitted: float = 0.0
    p: float = 0.0  # sums over the resolved
    squared_p: float = 0.0
    surplus: float = 0.0  # positives beyond those forecast
    missing_positives: float = 0.0  # forecast among those that got no outcome
    positives: float = 0.0  # of the steps before the present run of one class
    negatives: float = 0.0
    run: float = 0.0  # pairs since the other class was last seen: above 0 for positives, below 0 for negatives
    gain: float = 0.0  # recent log loss saved by the pool's candidate
    harm: float = 0.0  # a CUSUM of the opposite, between 0 and twice HARM_LIMIT
    exempt: bool = False

    @property
    def has_low_coverage(self) -> bool:
        return self.resolved < LEAST_COVERAGE * self.emitted

    @property
    def missing_class(self) -> int | None:
        """The class that the missing outcomes seem to be of, where that accounts for most of the miscalibration.

        Missing positives had higher forecasts than the rest, and missing negatives lower. A random gap has neither.
        """
        missing = self.emitted - self.resolved
        if missing <= _NOTABLE_GAP * self.emitted or self.resolved <= NOTHING:
            return None
        mean = self.p / self.resolved
        variance, lean = self.squared_p / self.resolved - mean**2, self.missing_positives / missing - mean
        outcome = int(lean > 0)
        leans_enough = abs(lean) * (mean if outcome else 1 - mean) > variance / 2 > NOTHING * mean**2
        explains = abs(self.surplus + outcome * missing - self.missing_positives) < abs(self.surplus) / 2
        return outcome if leans_enough and explains else None

    @property
    def is_surely_off(self) -> bool:
        return self.surplus**2 > 2 * self.resolved  # about four errors, given how the sums are discounted

    @property
    def has_one_class(self) -> bool:
        if not self.positives or not self.negatives:
            return bool(self.run)
        missing = self.negatives if self.run > 0 else self.positives
        return abs(self.run) * missing / (self.positives + self.negatives) > IMPROBABLE_RUN

    def admit(
        self, n: float, positives: float, p: float, squared_p: float, emitted: float, missing: float, weight: float
    ) -> bool:
        """Take a step's sums, and say whether it may be learned from.

        `missing` is the positives forecast among those with no outcome, and `weight` the information in one pair.
        """
        self.p = _COVERAGE_KEPT * self.p + p
        self.squared_p = _COVERAGE_KEPT * self.squared_p + squared_p
        self.surplus = _COVERAGE_KEPT * self.surplus + positives - p
        self.missing_positives = _COVERAGE_KEPT * self.missing_positives + missing
        self.resolved = _COVERAGE_KEPT * self.resolved + n
        self.emitted = _COVERAGE_KEPT * self.emitted + emitted
        if n <= NOTHING:
            return False
        ones, zeros = weight * positives, weight * (n - positives)
        side = 0 if min(ones, zeros) > NOTHING else 1 if ones > zeros else -1
        if side and side * self.run >= 0:
            self.run += side * weight * n
        else:
            self.positives = _RATE_KEPT * self.positives + max(self.run, 0) + ones
            self.negatives = _RATE_KEPT * self.negatives + max(-self.run, 0) + zeros
            self.run = 0.0
        return not (self.has_low_coverage or self.has_one_class) and self.missing_class is None

    def score(self, gain: float) -> None:
        """Take the log loss that the pool's candidate saved on a step, against raw forecasts."""
        self.gain = _GAIN_KEPT * self.gain + gain
        self.harm = min(max(0.0, self.harm - gain - _FORGIVEN * self.exempt), 2 * HARM_LIMIT)


def update_exemptions(members: list[Member]) -> None:
    """A table that helps nobody is only out of date, which learning mends. One that helps some exempts others."""
    helps_some = any(member.gain > 0 and member.harm < HARM_LIMIT and not member.exempt for member in members)
    for member in members:
        member.exempt = member.harm > 0 if member.exempt else helps_some and member.harm > HARM_LIMIT
    if all(member.exempt for member in members):
        for member in members:
            member.exempt = False
