"""Why an incident happened: a prompt edit, a model change, selection, or none of them.

A change is blamed only if "the shift is in the forecasts made since" fits better than a drift from outside that began
at any other time. The more often a stream changes, the less a coincidence in time is worth.
"""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from monitor.arrays import Ints, Mask
from monitor.cause import advice
from monitor.cause.attribution import Attribution
from monitor.cause.changes import VERSIONED, Handover, described, handovers_of
from monitor.cause.selection import coverage_break
from monitor.drift.ripeness import Ripeness
from monitor.instants import to_epoch_ms
from monitor.report.cause import Cause, Change
from monitor.report.drift import Incident
from monitor.stats.comparison import Comparison
from monitor.stats.correlation import repetition
from monitor.sums.history import EXECUTED, History
from monitor.sums.periods import Period
from monitor.sums.slices import Part, Slices, labels_of

CAUSE_OF: dict[Part, Cause] = {"model": "model_change", "prompt": "prompt_edit", "segment": "selection"}
MIN_DOUBT_STEPS, MAX_DOUBT_STEPS = 21, 180  # how long before its estimated onset a drift may have begun
BASELINE_STEPS = 90  # before the earliest possible onset
FOLLOW_UP_STEPS = 60  # after the page; later pairs say little about how it began
# Prior odds of a lone change against a drift from outside in any one step. Each other change of its kind is a rival and
# a sign that such changes are routine, so the odds fall with the square of their number in RIVAL_STEPS, to a floor.
LONE_CHANGE_ODDS, ROUTINE_CHANGE_ODDS = 250.0, 3.0
RIVAL_STEPS = 120
SAME_TIME_LOG_ODDS = 1.0  # two changes whose support is this close cannot be told apart
MIX_Z = 2.5
# A changed mix is the cause if under half of the shift is left within groups. A page tends to come with a run of bad
# luck, so up to three quarters may be left where that remainder is too weak to have paged by itself.
MAX_LEFT, MAX_LEFT_BY_LUCK, LUCK_Z = 0.5, 0.75, 3.5
MIN_SHARE_MOVED = 0.05
ESTABLISHED_STEPS = 14  # in use for this long before the onset, a version that gains traffic is a changed mix
CONFINED_Z = 3.0
NEAR_STEPS = 7
MAX_CHANGES = 5


class _Finding(NamedTuple):
    cause: Cause
    advice: str


def explain(history: History, incident: Incident, ripeness: Ripeness, earlier: Sequence[Incident] = ()) -> None:
    """Set the incident's cause, advice and changes. The stream's `earlier` incidents are kept out of the baseline."""
    labels = labels_of(history)
    if any(name not in labels[c.what].names for c in incident.changes for name in (c.before, c.after)):
        return  # those versions have since been folded away to make room, and the evidence with them
    inquiry = _Inquiry(history, incident, ripeness, earlier)
    incident.cause, incident.advice = inquiry.finding()
    incident.changes = sorted(inquiry.changes, key=lambda change: change.at)


class _Inquiry:
    def __init__(self, history: History, incident: Incident, ripeness: Ripeness, earlier: Sequence[Incident]) -> None:
        self.labels = labels_of(history)
        onset, self.paged = (to_epoch_ms(at) // history.step_ms for at in (incident.onset, incident.paged_at))
        ripe_stop = (onset if ripeness.newest is None else max(onset, ripeness.newest)) + 1
        doubt = min(max(MIN_DOUBT_STEPS, 2 * (self.paged - onset)), MAX_DOUBT_STEPS)
        start = onset - doubt - max(BASELINE_STEPS, doubt)
        for other in earlier:
            if other.number < incident.number and other.cleared_at:
                since = other.onset if other.ended_by == "accept" else other.cleared_at
                start = max(start, min(to_epoch_ms(since) // history.step_ms, onset - NEAR_STEPS))
        period = Period(start, min(ripe_stop, self.paged + FOLLOW_UP_STEPS))
        self.rows = rows = Slices(history, period)
        self.first, self.last = max(onset - doubt, start + 1), min(self.paged, ripe_stop - 1, onset + doubt)

        before, after = rows.decile_sums(rows.step >= onset, 2).sum(axis=1, keepdims=True)
        shift = Comparison(before, after)
        self.fit = (
            Attribution(rows, shift, self.first, self.last, repetition(history, *period)) if shift.size[0] else None
        )
        self.handovers = handovers_of(history, self.labels)
        self.log_odds = self._weigh_changes(self.fit, start) if self.fit else {}
        near = [
            handover
            for handover in self.handovers
            if abs(handover.step - onset) <= max(NEAR_STEPS, doubt // 2) and handover.step <= self.paged
        ]
        suspects = sorted((h for h, odds in self.log_odds.items() if odds > 0), key=lambda h: -self.log_odds[h])
        near.sort(key=lambda handover: abs(handover.step - onset))
        self.named = list(dict.fromkeys(suspects + near))[:MAX_CHANGES]  # the likeliest first
        self.changes = described(history, self.labels, self.named, ripe_stop)
        self.history = history

    def _groups(self, part: Part) -> Ints:
        return self.labels[part].of_variant[self.rows.variant]

    def _weigh_changes(self, fit: Attribution, start: int) -> dict[Handover, float]:
        log_odds = {}
        for what in VERSIONED:
            nearby = [h for h in self.handovers if h.what == what and start <= h.step <= self.last]
            begun = sum(not handover.completes for handover in nearby)
            rivals = max(1, begun * RIVAL_STEPS / max(RIVAL_STEPS, self.last - start))
            prior = log(max(LONE_CHANGE_ODDS / rivals**2, ROUTINE_CHANGE_ODDS))
            versions = self._groups(what)
            for handover in nearby:
                if handover.step >= self.first:
                    log_odds[handover] = prior + fit.log_support(self._exposed(handover, versions))
        return log_odds

    def _exposed(self, handover: Handover, versions: Ints) -> Mask:
        """The new version's rows and those of its heirs: a later edit keeps the fault, and a rollback does not."""
        spared, heirs = {handover.before}, np.zeros(len(self.labels[handover.what].names), np.bool_)
        heirs[handover.after] = True
        for other in self.handovers:
            if other.what == handover.what:
                if other < handover:
                    spared |= {other.before, other.after}
                elif heirs[other.before] and other.after not in spared:
                    heirs[other.after] = True
        return heirs[versions] & (self.rows.step >= handover.step)

    def finding(self) -> _Finding:
        found = self.fit and (self._changed_population(self.fit) or self._change(self.fit) or self._traffic(self.fit))
        if found:
            return found
        versioned = any(self.labels[what].named.any() for what in VERSIONED)
        segment = self._confined_to(self.fit) if self.fit else None
        return _Finding("unexplained", advice.unexplained(next(iter(self.changes), None), versioned, segment))

    def _mix(self, fit: Attribution, groups: Ints, width: int) -> tuple[int, float, float] | None:
        """Where a changed mix of these groups accounts for the shift: the one that gained most, and its shares."""
        split = fit.within(groups, width) if width > 1 else None
        if not split or split.mix_z < MIX_Z:
            return None
        if split.within > (MAX_LEFT_BY_LUCK if split.within_z < LUCK_Z else MAX_LEFT) * split.overall:
            return None
        before, after = fit.shares(groups, width)
        gained = int((after - before).argmax())
        return (gained, before[gained], after[gained]) if after[gained] - before[gained] >= MIN_SHARE_MOVED else None

    def _changed_population(self, fit: Attribution) -> _Finding | None:
        executed = (self.rows.execution == EXECUTED).astype(np.int64)
        if self._mix(fit, executed, 2):
            return _Finding("selection", advice.after_execution_moved(*fit.shares(executed, 2)[:, 1]))
        names = self.labels["segment"].names
        if mix := self._mix(fit, self._groups("segment"), len(names)):
            return _Finding("selection", advice.after_traffic_moved("segment", names[mix[0]], *mix[1:]))
        return None

    def _change(self, fit: Attribution) -> _Finding | None:
        best = max(self.log_odds.values(), default=-np.inf)
        if coverage := coverage_break(self.rows, self.first, self.last):
            log_odds = log(LONE_CHANGE_ODDS) + fit.log_support(self.rows.step >= coverage.step)
            if log_odds > max(best, 0):
                return _Finding("selection", advice.after_coverage_moved(coverage))
        if best <= 0:
            return None
        blamed, alongside = self.named[0], None
        for handover, change in zip(self.named, self.changes, strict=True):
            if handover.what != blamed.what and self.log_odds.get(handover, -np.inf) > best - SAME_TIME_LOG_ODDS:
                alongside = change
        return _Finding(CAUSE_OF[blamed.what], advice.after_change(self.changes[0], alongside, self._undoing(blamed)))

    def _undoing(self, blamed: Handover) -> Change | None:
        latest = next(handover for handover in reversed(self.handovers) if handover.what == blamed.what)
        return described(self.history, self.labels, [latest], None)[0] if latest.after == blamed.before else None

    def _traffic(self, fit: Attribution) -> _Finding | None:
        """Traffic that moved between versions which were both in use already, as when a canary is widened."""
        for what in VERSIONED:
            labels, versions = self.labels[what], self._groups(what)
            mix = self._mix(fit, versions, len(labels.names))
            if mix and labels.named[mix[0]] and self.rows.step[versions == mix[0]][0] <= fit.onset - ESTABLISHED_STEPS:
                return _Finding(CAUSE_OF[what], advice.after_traffic_moved(what, labels.names[mix[0]], *mix[1:]))
        return None

    def _confined_to(self, fit: Attribution) -> str | None:
        """The one segment that moved, where the others did not."""
        labels, segments = self.labels["segment"], self._groups("segment")
        split = fit.within(segments, len(labels.names))
        if not split:
            return None
        worst = int((split.by_group / split.errors).argmax())
        apart = fit.within((segments == worst).astype(np.int64), 2)
        if not apart or not labels.named[worst]:
            return None
        rest, own = apart.by_group
        confined = rest < own / 3 and own - rest > CONFINED_Z * np.hypot(*apart.errors)
        return labels.names[worst] if confined else None
