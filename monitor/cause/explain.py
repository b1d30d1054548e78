"""Why an incident happened: a prompt edit, a model change, selection, or none of them.

A change is blamed only if "the shift is in the forecasts made since" fits better than a drift from outside that began
at any other time. The more often a stream changes, the less a coincidence in time is worth.
"""

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Ints, Mask
from monitor.cause import advice
from monitor.cause.attribution import Attribution
from monitor.cause.changes import VERSIONED, ChangeLog, Handover
from monitor.cause.selection import coverage_break
from monitor.drift.ripeness import Ripeness
from monitor.instants import to_epoch_ms
from monitor.report.document import Cause, Incident
from monitor.stats.comparison import Comparison
from monitor.stats.correlation import repetition
from monitor.sums.history import EXECUTED, History
from monitor.sums.periods import Period
from monitor.sums.slices import Part, Slices

CAUSE_OF: dict[Part, Cause] = {"model": "model_change", "prompt": "prompt_edit", "segment": "selection"}
MAX_CHANGES = 5
_Finding = tuple[Cause, str]  # with its advice


class Rules(NamedTuple):
    """How blame is given. Odds are against a drift from outside that began in any one step."""

    near_steps: int = 14  # the least doubt about an onset, which is otherwise twice the time that the page took
    far_steps: int = 180  # the most, which bounds the work
    baseline_steps: int = 90  # before the earliest possible onset, or as many as the doubt
    follow_up_steps: int = 60  # after the page; later pairs may hold another drift
    lone_odds: float = 350.0  # of a lone change. They fall with the square of the changes of its kind in `rival_steps`
    routine_odds: float = 3.0  # to no less than this
    rival_steps: int = 120
    same_time_log_odds: float = 1.0  # two changes whose support is this close cannot be told apart
    most_within: float = 0.5  # of the shift is left within groups, if their mix is the cause


def explain(
    history: History, incident: Incident, ripeness: Ripeness, earlier: Sequence[Incident] = (), **rules: Any
) -> None:
    """Set the incident's cause, advice and changes. The stream's `earlier` incidents are kept out of the baseline.

    Keywords replace the defaults of `Rules`.
    """
    change_log = ChangeLog(history)
    if any(name not in change_log.labels[c.what].names for c in incident.changes for name in (c.before, c.after)):
        return  # those versions have since been folded away to make room, and the evidence with them
    inquiry = _Inquiry(change_log, incident, ripeness, earlier, Rules(**rules))
    incident.cause, incident.advice = inquiry.finding()
    incident.changes = sorted(inquiry.changes, key=lambda change: change.at)


class _Inquiry:
    def __init__(
        self, change_log: ChangeLog, incident: Incident, ripeness: Ripeness, earlier: Sequence[Incident], rules: Rules
    ) -> None:
        self.log = change_log
        self.rules = rules
        history = change_log.history
        onset, paged = (to_epoch_ms(at) // history.step_ms for at in (incident.onset, incident.paged_at))
        ripe_stop = (onset if ripeness.newest is None else max(onset, ripeness.newest)) + 1
        doubt = min(max(rules.near_steps, 2 * (paged - onset)), rules.far_steps)
        start = onset - doubt - max(rules.baseline_steps, doubt)
        for other in earlier:
            if other.number < incident.number and other.cleared_at:
                since = other.onset if other.ended_by == "accept" else other.cleared_at
                start = max(start, min(to_epoch_ms(since) // history.step_ms, onset - rules.near_steps // 2))
        period = Period(start, min(ripe_stop, paged + rules.follow_up_steps))
        self.rows = Slices(history, period)
        self.onsets = Period(max(onset - doubt, start + 1), min(paged + 1, ripe_stop, onset + doubt))

        shift = Comparison(*self.rows.decile_sums(self.rows.step >= onset, 2).sum(axis=1, keepdims=True))
        self.fit = Attribution(self.rows, shift, self.onsets, repetition(history, *period)) if shift.size[0] else None
        self.log_odds = self._weigh_changes(self.fit, start) if self.fit else {}
        suspects = sorted((h for h, odds in self.log_odds.items() if odds > 0), key=lambda h: -self.log_odds[h])
        near = [h for h in change_log.handovers if abs(h.step - onset) <= doubt // 2 and h.step <= paged]
        near.sort(key=lambda handover: abs(handover.step - onset))
        self.named = list(dict.fromkeys(suspects + near))[:MAX_CHANGES]  # the likeliest first
        self.changes = change_log.described(self.named, ripe_stop)

    def _groups(self, part: Part) -> tuple[Ints, int]:
        """Each row's model, prompt or segment, and how many there are."""
        labels = self.log.labels[part]
        return labels.of_variant[self.rows.variant], len(labels.names)

    def _weigh_changes(self, fit: Attribution, start: int) -> dict[Handover, float]:
        log_odds: dict[Handover, float] = {}
        for what in VERSIONED:
            nearby = [h for h in self.log.handovers if h.what == what and start <= h.step < self.onsets.stop]
            begun = sum(not handover.completes for handover in nearby)
            rivals = max(1, begun * min(1, self.rules.rival_steps / (self.onsets.stop - start)))
            prior = log(max(self.rules.lone_odds / rivals**2, self.rules.routine_odds))
            log_odds |= {h: prior + fit.log_support(self._exposed(h)) for h in nearby if h.step >= self.onsets.start}
        return log_odds

    def _exposed(self, handover: Handover) -> Mask:
        """The new version's rows and those of its heirs: a later edit keeps the fault, and a rollback does not."""
        versions, count = self._groups(handover.what)
        spared = {handover.before}
        is_heir = np.arange(count) == handover.after
        for other in self.log.handovers:
            if other.what == handover.what:
                if other < handover:
                    spared |= {other.before, other.after}
                elif is_heir[other.before] and other.after not in spared:
                    is_heir[other.after] = True
        return np.asarray(is_heir[versions] & (self.rows.step >= handover.step))

    def finding(self) -> _Finding:
        fit = self.fit
        if fit and (found := self._changed_population(fit) or self._change(fit) or self._traffic(fit)):
            return found
        versioned = any(self.log.labels[what].named.any() for what in VERSIONED)
        segments = self.log.labels["segment"]
        worst = fit.confined_to(*self._groups("segment")) if fit else None
        segment = segments.names[worst] if worst is not None and segments.named[worst] else None
        return "unexplained", advice.unexplained(next(iter(self.changes), None), versioned, segment)

    def _mix(self, fit: Attribution, part: Part) -> tuple[int, _Finding] | None:
        """Where a changed mix of models, prompts or segments accounts for the shift: the one that gained most."""
        groups = self._groups(part)
        if fit.share_within(*groups) > self.rules.most_within:
            return None
        before, after = fit.shares(*groups)
        gained = int((after - before).argmax())
        name = self.log.labels[part].names[gained]
        return gained, (CAUSE_OF[part], advice.after_traffic_moved(part, name, before[gained], after[gained]))

    def _changed_population(self, fit: Attribution) -> _Finding | None:
        executed = (self.rows.execution == EXECUTED).astype(np.int64)
        if fit.share_within(executed, 2) <= self.rules.most_within:
            return "selection", advice.after_execution_moved(*fit.shares(executed, 2)[:, 1])
        mix = self._mix(fit, "segment")
        return mix[1] if mix else None

    def _change(self, fit: Attribution) -> _Finding | None:
        best = max(self.log_odds.values(), default=-np.inf)
        coverage = coverage_break(self.rows, self.onsets)
        if coverage and log(self.rules.lone_odds) + fit.log_support(self.rows.step >= coverage.step) > max(best, 0):
            return "selection", advice.after_coverage_moved(coverage)
        if best <= 0:
            return None
        blamed = self.named[0]
        alongside = None
        for other, change in zip(self.named, self.changes, strict=True):
            if other.what != blamed.what and self.log_odds.get(other, -np.inf) > best - self.rules.same_time_log_odds:
                alongside = change
        latest = next(handover for handover in reversed(self.log.handovers) if handover.what == blamed.what)
        undone = self.log.described([latest], None)[0] if latest.after == blamed.before else None
        return CAUSE_OF[blamed.what], advice.after_change(self.changes[0], alongside, undone)

    def _traffic(self, fit: Attribution) -> _Finding | None:
        """Traffic that moved to a version which was in use well before the onset, as when a canary is widened."""
        for what in VERSIONED:
            mix = self._mix(fit, what)
            established = self._groups(what)[0][self.rows.step <= fit.onset - self.rules.near_steps]
            if mix and self.log.labels[what].named[mix[0]] and mix[0] in established:
                return mix[1]
        return None
