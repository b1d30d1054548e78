"""One stream's incidents: when each opens, what it is, and when it ends.

Verdicts are a function of the ripe steps' sums. When those change they are worked out again from the earliest changed
step, around the incidents already published, which are never retracted.
"""

import math
from datetime import datetime

from msgspec import Struct

from monitor.drift.assessment import Assessment, assess
from monitor.drift.decile_rule import DecileRule
from monitor.drift.detector import Alarm, Detector
from monitor.drift.looks import BUSY_PAIRS, Looks, slot_counts
from monitor.drift.recovery import RecoveryTest
from monitor.drift.ripeness import Ripener, Ripeness
from monitor.drift.running import DAWN, REACH, RunningSums
from monitor.drift.sequential import SequentialRule
from monitor.drift.shift import describe
from monitor.instants import to_datetime
from monitor.report.document import Ending, Incident
from monitor.report.wording import plural
from monitor.settings import Settings
from monitor.sums.history import SLOTS_PER_STEP, History
from monitor.sums.periods import WINDOW_STEPS, Period


def detectors_for(settings: Settings, ripener: Ripener) -> list[Detector]:
    """The detectors of each `drift.rule`. The earliest alarm of any of them pages."""
    if settings.drift.rule == "deciles":
        return [DecileRule(settings.drift.z)]
    return [SequentialRule(), Looks(ripener.is_short)]


class Excursion(Struct, kw_only=True):
    """A run of steps that were not normal. It has no incident where the change was a repair, or a bare `accept`."""

    onset: int
    paged: int
    incident: Incident | None = None
    resumed: int | None = None  # the first step that belongs to the baseline again
    ended: int | None = None  # the step at which that was known
    is_fresh_start: bool = False  # steps from before the excursion have left the baseline


class TrackerState(Struct, kw_only=True):
    excursions: list[Excursion] = []  # in order of time
    judged_until: int | None = None  # steps before this one have had their verdict
    changed_from: int | None = None  # the earliest of them with outcomes that came after it


class IncidentTracker:
    def __init__(self, settings: Settings, saved: TrackerState | None = None) -> None:
        self._settings = settings
        self._state = saved or TrackerState()
        self.ripener = Ripener(settings.join)
        self._detectors = detectors_for(settings, self.ripener)
        self._sums: RunningSums | None = None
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
        return self._sums.nbytes if self._sums else 0

    def saved(self) -> TrackerState:
        return self._state

    def update(self, history: History, now_ms: int, changed_from: int | None) -> list[Incident]:
        """Judge what has ripened or changed. Returns the incidents that opened or ended."""
        now_step = now_ms // history.step_ms
        if changed_from is None and now_step == self._ripened_in:
            return []
        state = self._state
        first = self._first_to_judge(history, changed_from)
        self._ripened_in = now_step
        self.ripeness = self.ripener.update(history, now_ms)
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
            excursion.resumed = max(excursion.onset + 1, judged - WINDOW_STEPS)
            excursion.ended = max(excursion.paged, judged - 1)
            excursion.is_fresh_start = True
            return [_end(excursion.incident, to_datetime(now_ms), "accept")] if excursion.incident else []
        present = history.newest_forecast_ms // history.step_ms
        is_repeated = excursions and (excursions[-1].ended or 0) >= judged - 1 and excursions[-1].is_fresh_start
        if not is_repeated:
            fresh_start = Excursion(onset=judged, paged=judged, resumed=present, ended=present, is_fresh_start=True)
            excursions.append(fresh_start)
        return []

    def assess(self, history: History, now_ms: int) -> Assessment:
        judged = self._state.judged_until
        sums = RunningSums(history) if judged is None else self._read(history, self._state.excursions, judged, judged)
        counts = min(filter(None, (detector.lacks(sums) for detector in self._detectors)))
        things = zip(counts, ("more ripe step", "more pair"), strict=True)
        lacks = " and ".join(plural(count, thing) for count, thing in things if count > 0) or None
        return assess(history, now_ms, self.ripeness, self._settings, self._open_excursion() is not None, lacks)

    def _first_to_judge(self, history: History, changed_from: int | None) -> int | None:
        state = self._state
        if changed_from is None or state.judged_until is None or changed_from >= state.judged_until:
            return state.judged_until
        earliest = changed_from if state.changed_from is None else min(changed_from, state.changed_from)
        earliest = max(earliest, history.rolled_up.until)
        if self._sums and not self._sums.has_grown(earliest, state.judged_until):
            state.changed_from = earliest
            return state.judged_until
        state.changed_from = None
        self._sums = None
        self.ripener.relearn_wait()
        return earliest

    def _open_excursion(self) -> Excursion | None:
        return next((excursion for excursion in self._state.excursions[-1:] if excursion.ended is None), None)

    def _read(self, history: History, excursions: list[Excursion], first: int, stop: int) -> RunningSums:
        """Sums for judging steps [first, stop) after these excursions. The last ones are reused where they serve."""
        left_out = [Period(DAWN, history.rolled_up.until)]
        earliest_onset = DAWN
        for each in excursions:
            if each.resumed is None or each.ended is None:
                first = each.onset
            else:
                left_out.append(Period(DAWN if each.is_fresh_start else each.onset, each.resumed))
                earliest_onset = each.ended + 1
        sums = self._sums
        if not sums or sums.left_out != left_out or first < sums.first or sums.row(first) > 1.5 * REACH:
            sums = self._sums = RunningSums(history, first, left_out, earliest_onset)
        return sums.read_until(stop)

    def _judge(self, history: History, now_ms: int, position: int, stop: int) -> None:
        """Go through steps [position, stop), one stretch between known excursions at a time."""
        excursions = self._state.excursions
        while position < stop:
            begun = sum(excursion.onset <= position for excursion in excursions)
            last = excursions[begun - 1] if begun else None
            if last and last.ended is not None and position <= last.ended:
                position = last.ended + 1
                continue
            until = min([stop, *(later.onset for later in excursions[begun:])])
            sums = self._read(history, excursions[:begun], position, until)
            if last and last.ended is None:
                if self._follow(last, sums, position, until, now_ms):
                    continue
                if begun < len(excursions):  # a backfill has found the drift that was already published
                    del excursions[begun - 1]
            elif excursion := self._find_excursion(sums, position, until, now_ms):
                excursions.insert(begun, excursion)
                position = excursion.paged
                continue
            position = until

    def _follow(self, excursion: Excursion, sums: RunningSums, first: int, stop: int, now_ms: int) -> bool:
        """Measure an open incident afresh. Returns whether steps [first, stop) show it to be over, and then ends it."""
        incident = excursion.incident
        onset = sums.row(excursion.onset)
        if not incident or not onset:  # a rename has merged its baseline away, so only `accept` can end it
            return False
        after_page = sums.row(excursion.paged + 1)
        recovery = RecoveryTest().find(sums, onset, after_page, max(first, excursion.paged + 1), stop)
        drifted_until = recovery.drifted_until if recovery else sums.row(stop)
        if recovery or drifted_until > after_page:
            # Only part of the onset's step may have drifted, so it is left out where there are others.
            drifted = sums.between(min(onset + 1, drifted_until - 1), drifted_until)
            incident.kind, incident.size_points = describe(sums.baseline(onset), drifted, sums.logits)
        if recovery:
            excursion.resumed = int(sums.steps[recovery.first_row])
            excursion.ended = int(sums.steps[recovery.row])
            excursion.is_fresh_start = not recovery.is_complete
            _end(incident, self._known_at(sums, excursion.ended + 1, now_ms), "recovery")
        return recovery is not None

    def _look_ahead(self, history: History, now_ms: int, first: int) -> None:
        """Judge the ripe slots of the first step that is not settled, if the stream is busy."""
        clock_slot = math.floor(self.ripener.clock * SLOTS_PER_STEP)
        excursions = self._state.excursions
        if self._looked_at == (first, clock_slot) or any(e.ended is None or e.onset >= first for e in excursions[-1:]):
            return
        self._looked_at = first, clock_slot
        steps, totals = history.by_step(first - 1)
        if len(steps) < 2 or totals["n"][:2].max() < BUSY_PAIRS:
            return
        step = int(steps[1])
        n, positives, _, emitted = slot_counts(history, step * SLOTS_PER_STEP, SLOTS_PER_STEP)
        slots = min(self.ripener.ripe_slots(step, n, emitted, positives), SLOTS_PER_STEP - 1)
        if slots > 0 and n[:slots].any():
            sums = self._read(history, excursions, first, first)
            if excursion := self._find_excursion(sums, first, (step * SLOTS_PER_STEP + slots) / SLOTS_PER_STEP, now_ms):
                excursions.append(excursion)

    def _find_excursion(self, sums: RunningSums, first: int, until: float, now_ms: int) -> Excursion | None:
        """The one that the detectors' earliest alarm begins."""
        alarm: Alarm | None = None
        for detector in self._detectors:
            alarm = detector.find_alarm(sums, first, alarm.until if alarm else until) or alarm
        if not alarm:
            return None
        onset, paged = math.floor(alarm.onset), math.ceil(alarm.until) - 1
        if alarm.is_repair:
            return Excursion(onset=onset, paged=paged, resumed=onset + 1, ended=paged, is_fresh_start=True)
        incident = Incident(
            number=0,
            paged_at=self._known_at(sums, alarm.until, now_ms),
            onset=to_datetime(round(alarm.onset * sums.series.step_ms)),
            kind=alarm.kind,
            size_points=alarm.size_points,
        )
        return Excursion(onset=onset, paged=paged, incident=incident)

    def _known_at(self, sums: RunningSums, until: float, now_ms: int) -> datetime:
        """When the forecasts made before `until` were ripe. It is the data's time, so a replay gives the same."""
        wait = math.floor(self.ripener.wait.steps or 0)
        return to_datetime(min(now_ms, round((until + wait) * sums.series.step_ms)))


def _end(incident: Incident, at: datetime, why: Ending) -> Incident:
    incident.cleared_at = max(at, incident.paged_at)
    incident.ended_by = why
    return incident
