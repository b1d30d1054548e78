"""One stream's incidents: when each opens, what it is, and when it ends.

Verdicts are a function of the ripe steps' sums. When those change they are worked out again from the earliest changed
step, around the incidents already published, which are never retracted.
"""

import math
from datetime import datetime

import numpy as np
from msgspec import Struct

from monitor.drift import looks
from monitor.drift.alarms import Alarm, Alarms, Excursion
from monitor.drift.assessment import Assessment, assess
from monitor.drift.ripeness import Ripener, Ripeness
from monitor.instants import to_datetime
from monitor.report.drift import Incident
from monitor.settings import Settings
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import WINDOW_STEPS

LATE_SHARE = 0.02  # steps are judged again once late outcomes have added this share to one of them


class TrackerState(Struct, kw_only=True):
    excursions: list[Excursion] = []  # in order of time
    judged_until: int | None = None  # steps before this one have had their verdict
    changed_from: int | None = None  # the earliest of them with outcomes that came after it


class IncidentTracker:
    def __init__(self, settings: Settings, saved: TrackerState | None = None) -> None:
        self._settings = settings
        self._state = saved or TrackerState()
        self.ripener = Ripener(settings.join)
        self._alarms = Alarms(settings.drift, self.ripener.is_short)
        self._looked_at: tuple[int, int] | None = None
        self._ripened_in: int | None = None  # the step of the clock when ripeness was last worked out
        self.ripeness = Ripeness()

    @property
    def incidents(self) -> list[Incident]:
        return [excursion.incident for excursion in self._state.excursions if excursion.incident]

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.cleared_at is None]

    def step_in_question(self, no_earlier_than: int) -> int:
        """The step whose baseline the next verdict needs: an open incident's onset, or the first not yet judged."""
        if excursion := self._open_excursion():
            return excursion.onset
        return max(self._state.judged_until or 0, no_earlier_than)

    @property
    def accepts(self) -> int:
        """How many times an operator has set a new baseline."""
        # A repair has no incident either, but it lasts longer than a step.
        bare = sum(not each.incident and each.onset == each.paged for each in self._state.excursions)
        return bare + sum(incident.ended_by == "accept" for incident in self.incidents)

    @property
    def nbytes(self) -> int:
        """Of the running sums, which are held but not saved."""
        return self._alarms.series.nbytes

    def saved(self) -> TrackerState:
        return self._state

    def update(self, history: History, now_ms: int, changed_from: int | None) -> list[Incident]:
        """Judge what has ripened or changed. Returns the incidents that opened or ended."""
        now_step = now_ms // history.step_ms
        if changed_from is None and now_step == self._ripened_in:
            return []
        state, first = self._state, self._first_to_judge(history, changed_from)
        self._ripened_in, self.ripeness = now_step, self.ripener.update(history, now_ms)
        if (settled := self.ripeness.settled) is None:
            state.judged_until = first
            return []

        was_open = self.open_incidents
        first = int(history.by_step()[0][0]) if first is None else first
        self._judge(history, now_ms, first, settled + 1)
        state.judged_until = max(first, settled + 1)
        if state.judged_until == settled + 1:
            self._look_ahead(history, now_ms, settled + 1)

        found = [incident for incident in self.incidents if not incident.number]
        for incident in found:
            incident.number = 1 + max(other.number for other in self.incidents)
            incident.paged = incident.cleared_at is None
        return [incident for incident in was_open if incident.cleared_at] + found

    def accept(self, history: History, now_ms: int) -> list[Incident]:
        """Take the present behaviour as the baseline. Returns the incident that this ended, if any."""
        excursions, judged = self._state.excursions, self._state.judged_until
        if judged is None or history.newest_forecast_ms is None:
            return []
        if excursion := self._open_excursion():
            excursion.resumed, excursion.ended = (
                max(excursion.onset + 1, judged - WINDOW_STEPS),
                max(excursion.paged, judged - 1),
            )
            excursion.is_fresh_start = True
            return [self._end(excursion.incident, to_datetime(now_ms), by_accept=True)] if excursion.incident else []
        present = history.newest_forecast_ms // history.step_ms
        is_repeated = excursions and (excursions[-1].ended or 0) >= judged - 1 and excursions[-1].is_fresh_start
        if not is_repeated:
            excursions.append(
                Excursion(onset=judged, paged=judged, resumed=present, ended=present, is_fresh_start=True)
            )
        return []

    def assess(self, history: History, now_ms: int) -> Assessment:
        judged = self._state.judged_until
        if judged is not None:
            self._alarms.load(history, self._state.excursions, judged, judged)
        lacks = self._alarms.lacks(history)
        return assess(history, now_ms, self.ripeness, self._settings, self._open_excursion() is not None, lacks)

    def _first_to_judge(self, history: History, changed_from: int | None) -> int | None:
        state = self._state
        if changed_from is None or state.judged_until is None or changed_from >= state.judged_until:
            return state.judged_until
        earliest = changed_from if state.changed_from is None else min(changed_from, state.changed_from)
        earliest = max(earliest, history.rolled_up.until)
        if not self._alarms.has_grown(history, earliest, state.judged_until, LATE_SHARE):
            state.changed_from = earliest
            return state.judged_until
        state.changed_from = None
        self._alarms.forget_from(earliest)
        self.ripener.relearn_wait()
        return earliest

    def _open_excursion(self) -> Excursion | None:
        return next((excursion for excursion in self._state.excursions[-1:] if excursion.ended is None), None)

    def _judge(self, history: History, now_ms: int, position: int, stop: int) -> None:
        excursions = self._state.excursions
        while position < stop:
            begun = sum(excursion.onset <= position for excursion in excursions)
            last = excursions[begun - 1] if begun else None
            if last and last.ended is not None and position <= last.ended:
                position = last.ended + 1
                continue
            is_bounded = begun < len(excursions) and excursions[begun].onset <= stop
            until = excursions[begun].onset if is_bounded else stop
            self._alarms.load(history, excursions[:begun], position, until)
            if last and last.ended is None:
                if self._alarms.find_recovery(history, last, position):
                    assert last.incident and last.ended is not None
                    self._end(last.incident, self._known_at(history, last.ended + 1, now_ms), by_accept=False)
                    continue
                if begun < len(excursions):  # a backfill has found the drift that was already published
                    del excursions[begun - 1]
            elif alarm := self._alarms.find_alarm(history, position):
                excursions.insert(begun, excursion := self._excursion_of(history, alarm, now_ms))
                position = excursion.paged
                continue
            position = until

    def _look_ahead(self, history: History, now_ms: int, first: int) -> None:
        """Look at the ripe slots of the first step that is not settled."""
        clock_slot = math.floor(self.ripener.clock * SLOTS_PER_STEP)
        if self._looked_at == (first, clock_slot) or self._settings.drift.rule != "sequential":
            return
        self._looked_at = first, clock_slot
        steps, sums = history.by_step(first - 1)
        excursions = self._state.excursions
        if len(steps) < 2 or sums["n"][:2].max() < looks.BUSY_PAIRS or self._open_excursion():
            return
        if excursions and excursions[-1].onset >= first:
            return
        step = int(steps[1])
        n, positives, _, emitted = looks.slot_counts(history, step * SLOTS_PER_STEP, SLOTS_PER_STEP)
        slots = min(self.ripener.ripe_slots(step, n, emitted, positives), SLOTS_PER_STEP - 1)
        if slots > 0 and np.any(n[:slots]):
            self._alarms.load(history, excursions, first, first)
            if alarm := self._alarms.look_ahead(history, step, slots):
                excursions.append(self._excursion_of(history, alarm, now_ms))

    def _excursion_of(self, history: History, alarm: Alarm, now_ms: int) -> Excursion:
        onset, paged = math.floor(alarm.onset), math.ceil(alarm.until) - 1
        if alarm.is_repair:
            return Excursion(onset=onset, paged=paged, resumed=onset + 1, ended=paged, is_fresh_start=True)
        incident = Incident(
            number=0,
            paged_at=self._known_at(history, alarm.until, now_ms),
            onset=to_datetime(round(alarm.onset * history.step_ms)),
            kind=alarm.kind,
            size_points=alarm.size_points,
        )
        return Excursion(onset=onset, paged=paged, incident=incident)

    def _known_at(self, history: History, until: float, now_ms: int) -> datetime:
        """When the forecasts made before `until` were ripe. It is the data's time, so a replay gives the same."""
        wait = math.floor(self.ripener.wait_steps or 0)
        return to_datetime(min(now_ms, round((until + wait) * history.step_ms)))

    @staticmethod
    def _end(incident: Incident, at: datetime, *, by_accept: bool) -> Incident:
        incident.cleared_at, incident.ended_by = max(at, incident.paged_at), "accept" if by_accept else "recovery"
        return incident
