"""One stream of a pool: whether its pairs are fit to learn from, and whether the pool's table is good for it."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec import Struct

from monitor.stats.logistic import NOTHING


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
    harm: float = 0.0  # a CUSUM of the opposite
    exempt: bool = False


@dataclass(frozen=True)
class MemberRules:
    """Keeps each member's recent sums, of which a share `kept` is left after each step, and decides by them.

    least_coverage: below it, the forecasts that get outcomes may be unlike the rest.
    notable_gap: the share of missing outcomes from which it is asked which class they are.
    improbable_run: outcomes of a class that were due and did not come. By chance that is one run in 20,000.
    harm_limit: nats of log loss against raw forecasts, beyond which a stream is served raw.
    forgiven: nats a step, so that a stream comes back once the table makes no difference to it.

    >>> rules, member = MemberRules(), Member()
    >>> rules.admit(member, n=10, positives=6, p=6, squared_p=4, emitted=10, missing=0, weight=1)
    True
    >>> rules.admit(member, n=30, positives=30, p=18, squared_p=12, emitted=30, missing=0, weight=1)  # 12 were due
    False
    """

    kept: float = 0.9
    least_coverage: float = 0.5
    notable_gap: float = 0.05
    improbable_run: float = 10.0
    harm_limit: float = 4.0
    forgiven: float = 0.03

    def admit(
        self,
        member: Member,
        n: float,
        positives: float,
        p: float,
        squared_p: float,
        emitted: float,
        missing: float,
        weight: float,
    ) -> bool:
        """Take a step's sums, and say whether it may be learned from.

        `missing` is the positives forecast among those with no outcome, and `weight` the information in one pair.
        """
        kept = self.kept
        member.p = kept * member.p + p
        member.squared_p = kept * member.squared_p + squared_p
        member.surplus = kept * member.surplus + positives - p
        member.missing_positives = kept * member.missing_positives + missing
        member.resolved = kept * member.resolved + n
        member.emitted = kept * member.emitted + emitted
        if n <= NOTHING:
            return False
        ones, zeros = weight * positives, weight * (n - positives)
        side = 0 if min(ones, zeros) > NOTHING else 1 if ones > zeros else -1
        if side and side * member.run >= 0:
            member.run += side * weight * n
        else:
            member.positives = kept * member.positives + max(member.run, 0) + ones
            member.negatives = kept * member.negatives + max(-member.run, 0) + zeros
            member.run = 0.0
        return not (self.has_low_coverage(member) or self._has_one_class(member)) and self.missing_class(member) is None

    def has_low_coverage(self, member: Member) -> bool:
        return member.resolved < self.least_coverage * member.emitted

    def missing_class(self, member: Member) -> int | None:
        """The class that the missing outcomes seem to be of, where that accounts for most of the miscalibration.

        Missing positives had higher forecasts than the rest, and missing negatives lower. A random gap has neither.
        """
        missing = member.emitted - member.resolved
        if missing <= self.notable_gap * member.emitted or member.resolved <= NOTHING:
            return None
        mean = member.p / member.resolved
        variance = member.squared_p / member.resolved - mean**2
        lean = member.missing_positives / missing - mean
        outcome = int(lean > 0)
        leans_enough = abs(lean) * (mean if outcome else 1 - mean) > variance / 2 > NOTHING * mean**2
        explains = abs(member.surplus + outcome * missing - member.missing_positives) < abs(member.surplus) / 2
        return outcome if leans_enough and explains else None

    def _has_one_class(self, member: Member) -> bool:
        if not member.positives or not member.negatives:
            return bool(member.run)
        missing = member.negatives if member.run > 0 else member.positives
        return abs(member.run) * missing / (member.positives + member.negatives) > self.improbable_run

    def score(self, member: Member, gain: float) -> None:
        """Take the log loss that the pool's candidate saved on a step, against raw forecasts."""
        member.gain = self.kept * member.gain + gain
        member.harm = min(max(0.0, member.harm - gain - self.forgiven * member.exempt), 2 * self.harm_limit)

    def update_exemptions(self, members: Collection[Member]) -> None:
        """Exempt those that the table harms, if it helps others. If it helps nobody, it is only out of date."""
        helps_some = any(each.gain > 0 and each.harm < self.harm_limit and not each.exempt for each in members)
        for member in members:
            member.exempt = member.harm > 0 if member.exempt else helps_some and member.harm > self.harm_limit
        if all(member.exempt for member in members):
            for member in members:
                member.exempt = False
