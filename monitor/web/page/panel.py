"""What is drawn for one stream: the periods on offer, and a timeline that shows each of them."""

from datetime import datetime
from typing import NamedTuple

from monitor.report.document import Report, Summary
from monitor.stats.scores import summarise_all
from monitor.sums.periods import BASELINE_LAG_STEPS, WINDOW_STEPS, Period
from monitor.sums.series import Series
from monitor.web.page.periods import Past
from monitor.web.page.reliability import Diagram, reliability
from monitor.web.page.timeline import Timeline

ENOUGH_PAIRS = 1000  # a stream whose window holds fewer opens on its whole incident, or its whole history
CONTEXT_STEPS = 180  # shown before an incident or a chosen period


class View(NamedTuple):
    name: str
    period: Period
    scores: dict[str, Summary]
    diagram: Diagram | None


class Panel:
    def __init__(self, report: Report, name: str, history: Series) -> None:
        self.name = name
        self.stream = report.streams[name]
        self.past = Past(self.stream, history)
        self.has_times = all(notice.code != "no_times" for notice in (*report.warnings, *self.stream.warnings))
        self.named = self.past.named_periods() if self.has_times else {}
        self.views: list[View] = []
        self.timelines: dict[Period, tuple[Timeline, list[int]]] = {}  # each with the views that it serves

    def show_usual(self) -> None:
        """Open on what the verdict is about."""
        if not self.named:
            whole = self.past.whole
            view = View("All time", whole, {"all": self.stream.overall}, reliability(self.past.history, whole))
            self._add(view, whole)
            return
        incident, window = self.stream.open_incident, self.named.get("Latest window")
        is_busy = window is not None and self.past.pairs_in(window) >= ENOUGH_PAIRS
        name = "Latest window" if is_busy else "All time"
        during = self.named.get(f"Incident {incident.number}") if incident else None
        if incident and during and (during.length < WINDOW_STEPS or not is_busy):
            name = f"Incident {incident.number}"
        self._add(self._view(name, self.named[name]), self._around(during) if during else self.past.whole)

    def show_period(self, start: datetime | None, end: datetime | None) -> None:
        period, _ = self.past.compared(start, end)
        name = next((name for name, named in self.named.items() if named == period), "")
        self._add(self._view(name, period), self._around(period) if period.length else self.past.whole)

    def offer_others(self, most_calendar_periods: int) -> None:
        """Draw every period that can be chosen, for a file that has no server to ask."""
        if not self.named:
            return
        usual = next(iter(self.timelines), self.past.whole)
        for name, period in (self.named | self.past.calendar_periods(most_calendar_periods)).items():
            if name != self.views[0].name:
                self._add(self._view(name, period), usual if period.within(usual) == period else self.past.whole)

    def _view(self, name: str, period: Period) -> View:
        history, overall = self.past.history, self.stream.overall
        summary, baseline = summarise_all([(history, period), (history, history.rolled_up.widened(period.baseline))])
        if summary.n == overall.n:
            scores = {"all": overall}  # an audit's is exact
        else:
            scores = {"period": summary, **({"baseline": baseline} if summary.n and baseline.n else {}), "all": overall}
        return View(name, period, scores, reliability(history, period))

    def _around(self, period: Period) -> Period:
        before, after = max(CONTEXT_STEPS, 2 * period.length), max(BASELINE_LAG_STEPS, period.length)
        stop = self.past.whole.stop if period.stop + after >= self.past.ripe.stop else period.stop + after
        return Period(period.start - before, stop).within(self.past.whole)

    def _add(self, view: View, shown: Period) -> None:
        """Add a view, beside the timeline of the steps `shown`."""
        if self.has_times and shown.length:
            if shown not in self.timelines:
                self.timelines[shown] = Timeline(self.past, shown), []
            self.timelines[shown][1].append(len(self.views))
        self.views.append(view)
